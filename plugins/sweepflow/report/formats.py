"""Reports and comparisons as CSV, Markdown and LaTeX. In each, what a user or a job wrote stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from sweepflow.metrics.numbers import number_in
from sweepflow.report import trial_cells
from sweepflow.report.cells import Shown, TextTable, footnotes, ids, printable, text_tables
from sweepflow.report.data import comparison_records
from sweepflow.report.model import Comparison, Report, Row, Statistic
from sweepflow.search.summary import TrialSummary

_TRIAL = ("state", "score", "step", "gpu_hours", "reason")
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "→": r"$\rightarrow$",
}


def as_csv(shown: Shown) -> str:
    """Return one table for all entries, at full precision."""
    lines = _report_lines(shown) if isinstance(shown, Report) else _comparison_lines(shown)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, line) for line in lines)
    return text.getvalue()


def _report_lines(report: Report) -> Iterator[Iterable[object]]:
    axes = list(dict.fromkeys(axis for table in report.tables for axis in table.axes))
    metrics = list(dict.fromkeys(name for table in report.tables for name in table.metrics))
    figures = [f"{name}_{part}" for name in metrics for part in ("mean", "std", "n")]
    trials = {job: row.trial for search in report.searches for row in search.rows for job in row.trial.jobs}
    more = [*(["stale"] if report.include_stale else []), *(f"trial_{key}" for key in _TRIAL if trials)]
    yield ["entry", *axes, "n", *figures, "best", "left_out", *more]
    for table in report.tables:
        for row in table.rows:
            labels = (row.labels.get(axis, "") for axis in axes)
            numbers = (each for name in metrics for each in _figures(row.metrics.get(name)))
            out = " ".join(ids(result for result in row.results if result.kind != "done"))
            stale = [" ".join(row.stale)] if report.include_stale else []
            trial = _trial(row, trials) if trials else []
            yield [table.name, *labels, row.n, *numbers, str(row.best).lower(), out, *stale, *trial]


def _trial(row: Row, trials: Mapping[str, TrialSummary]) -> list[object]:
    """Return the figures of a row's trial. With `--over`, a row may have several, and so has none."""
    trial = trials.get(row.results[0].job.id)
    is_one = all(trials.get(result.job.id) is trial for result in row.results)
    return [getattr(trial, key) if trial and is_one else None for key in _TRIAL]


def _comparison_lines(comparison: Comparison) -> Iterator[Iterable[object]]:
    records = comparison_records(comparison, as_typed=True)
    if records:
        # Tables may differ in their axes, which all come before the figures.
        figures = list(records[0])[list(records[0]).index("metric") :]
        columns = [
            *dict.fromkeys(key for record in records for key in record if key not in figures),
            *figures,
        ]
        yield columns
        yield from (map(record.get, columns) for record in records)


def _figures(statistic: Statistic | None) -> tuple[object, ...]:
    return (None, None, 0) if statistic is None else (statistic.mean, statistic.std, statistic.n)


def _csv_cell(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    return _no_formula(value) if isinstance(value, str) else value


def _no_formula(text: str) -> str:
    """Spreadsheets run a cell that starts with one of these, unless it is a plain number."""
    text = printable(text)
    is_number = number_in(text) is not None and "(" not in text
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text


def _tables(shown: Shown) -> Iterator[TextTable]:
    yield from text_tables(shown)
    trials = map(trial_cells.table_of, shown.searches if isinstance(shown, Report) else ())
    yield from (table for table in trials if table.rows)


def as_markdown(shown: Shown) -> str:
    blocks = [block for table in _tables(shown) for block in (_markdown(table.caption), _pipes(table))]
    notes = "\n".join(f"- {_markdown(line)}" for line in footnotes(shown))
    return "\n\n".join(filter(None, [*blocks, notes])) + "\n"


def _pipes(table: TextTable) -> str:
    cells = _styled(table, lambda cell: _markdown(cell.strip()), "**{}**")
    header, *rows = (f"| {' | '.join(line)} |" for line in cells)
    rule = "|---" * table.names + "|--:" * (len(table.header) - table.names) + "|"
    return "\n".join([header, rule, *rows])


def _styled(table: TextTable, escape: Callable[[str], str], bold: str) -> Iterator[list[str]]:
    """Yield the header and the rows, escaped, with the bold cells in that format."""
    for row, line in enumerate([table.header, *table.rows], -1):
        texts = enumerate(map(escape, line))
        yield [bold.format(text) if text and (row, column) in table.bold else text for column, text in texts]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def as_latex(shown: Shown) -> str:
    """Return tables for `\\input`, which need the booktabs package."""
    blocks = [_tabular(table) for table in _tables(shown)]
    return "\n".join([*blocks, *(f"% {_latex(line)}" for line in footnotes(shown))]) + "\n"


def _tabular(table: TextTable) -> str:
    header, *rows = (" & ".join(line) + r" \\" for line in _styled(table, _latex, r"\textbf{{{}}}"))
    return "\n".join(
        [
            f"% {_latex(table.caption)}",
            r"\begin{tabular}{" + "l" * table.names + "r" * (len(table.header) - table.names) + "}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(sign, sign) for sign in text)
    # A hyphen is no minus sign.
    return re.sub(r"(?<![^ }])-(?=\d)", "$-$", escaped)
