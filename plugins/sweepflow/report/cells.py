"""The words and numbers of reports and comparisons, the same in every form."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweepflow.metrics.numbers import number_in
from sweepflow.report.model import Comparison, Difference, JoinedTable, Report, Result, Row, Table
from sweepflow.util.words import count, some

NOTHING = "–"
TESTS = {"paired": "paired", "welch": "Welch's", None: NOTHING}
# A screen shows this many of a table's metrics, unless they were asked for.
MOST_METRICS = 12
_URGENCY = ("failed", "stale", "missing", "pruned")

Shown = Report | Comparison


@dataclass(frozen=True, slots=True)
class TextTable:
    """A table with every cell in words."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # How many columns name the row. The others hold figures.
    names: int
    # The cells to set in bold, as (row, column).
    bold: frozenset[tuple[int, int]] = frozenset()
    # The best rows, for forms that have no bold.
    best: frozenset[int] = frozenset()
    # A sentence for each row, in forms that have room for it.
    remarks: Sequence[str] = ()

    @property
    def name_width(self) -> int:
        """How many characters the longest name of a row has."""
        return max((sum(map(len, row[: self.names])) for row in self.rows), default=0)


def printable(text: str) -> str:
    """Return the text without line breaks and terminal escapes, which would break a table."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def ids(results: Iterable[Result]) -> list[str]:
    return [result.job.id for result in results]


def varying(table: Table) -> list[str]:
    """Return the axes that have more than one value."""
    return [axis for axis in table.axes if len({row.labels.get(axis) for row in table.all_rows}) > 1]


def setting_of(table: Table, row: Row) -> str:
    """Return what tells a row from the others of its table."""
    return " ".join(f"{axis}={row.labels.get(axis, NOTHING)}" for axis in varying(table)) or table.name


def name_of(table: Table, row: Row, axes: Iterable[str]) -> str:
    """Return a row's values of these axes, in their short forms."""
    return " · ".join(table.short_labels[a][row.labels[a]] if a in row.labels else NOTHING for a in axes)


def named(values: Mapping[str, str]) -> str:
    """Return the values of axes for a place with no heading, where a bare number needs its axis."""
    return " · ".join(text if number_in(text) is None else f"{axis}={text}" for axis, text in values.items())


def leader(report: Report) -> str:
    """Return the winning row of the first table that has one, in a few words."""
    for table in report.tables:
        for row in (row for row in table.rows if row.best and len(table.all_rows) > 1):
            metric = table.deciding or ""
            figure = cell(row, metric, style_of(table, metric))
            name = named({axis: name_of(table, row, [axis]) for axis in varying(table)})
            words = f"{name}: {metric} {figure}"
            close = table.lead and table.lead.by.test and not table.lead.by.significant
            return words + (" (stale)" if row.stale else "") + (", too close to call" if close else "")
    return ""


def style_of(table: Table, metric: str, *others: Table) -> str:
    """Return one format for a column, so that its points line up: about four digits of its least mean."""
    found = [
        row.metrics[metric] for each in (table, *others) for row in each.all_rows if metric in row.metrics
    ]
    whole = all(not each.std and (each.not_finite or each.mean.is_integer()) for each in found)
    return style_for([each.mean for each in found], whole=whole)


def style_for(values: Iterable[float], *, whole: bool = False) -> str:
    """Return the format of a column with these values."""
    sizes = [abs(each) for each in values if math.isfinite(each) and each] or [1.0]
    if min(sizes) < 1e-4 or max(sizes) >= 1e9:
        return ".3e"
    if whole:
        return ".0f"
    return f".{min(max(3 - math.floor(math.log10(min(sizes))), 0), 4 + (min(sizes) < 0.01) * 2)}f"


def cell(row: Row, metric: str, style: str) -> str:
    statistic = row.metrics.get(metric)
    if statistic is None:
        return NOTHING
    if statistic.not_finite:
        return "NaN"
    spread = "" if statistic.std is None else f" ± {statistic.std:{style}}"
    return f"{statistic.mean:{style}}{spread}" + (f" (n={statistic.n})" if statistic.n != row.n else "")


def signed(number: float | None, style: str) -> str:
    """Return a difference. One that is too small for its column's digits still shows."""
    if number is None:
        return "NaN"
    text = f"{number:+{style}}"
    return f"{number:+.1e}" if number and not float(text) else text


def interval(by: Difference, style: str) -> str:
    return NOTHING if by.low is None else f"[{signed(by.low, style)}, {signed(by.high, style)}]"


def p_value(p: float | None) -> str:
    """Return a p-value, with enough digits to show on which side of 0.05 it lies."""
    if p is None:
        return NOTHING
    return "<0.001" if p < 0.001 else f"{p:.5f}" if f"{p:.3f}" == "0.050" else f"{p:.3f}"


def main_metrics(table: Table, among: Sequence[str], most: int = MOST_METRICS) -> list[str]:
    """Return the metrics that a screen has room for. Those with a goal come before the others."""
    if table.asked or len(among) <= most:
        return list(among)
    return list(dict.fromkeys([*(name for name in table.goals if name in among), *among]))[:most]


def upright(table: Table, metrics: Sequence[str]) -> TextTable:
    """Return the table with a column for each metric."""
    styles = {name: style_of(table, name) for name in metrics}
    header = [printable(name) for name in (*table.axes, "n", *metrics)]
    listed = [row for row in table.rows if row.n or not table.searched]
    rows = [
        [
            *(printable(row.labels.get(axis, NOTHING)) for axis in table.axes),
            _count(row),
            *(cell(row, name, style) for name, style in styles.items()),
        ]
        for row in listed
    ]
    best = [place for place, row in enumerate(listed) if row.best]
    bold = frozenset((place, column) for place in best for column in range(len(header)))
    marked = frozenset(best if len(table.all_rows) > 1 else ())
    return TextTable(_caption(table), header, rows, len(table.axes), bold, marked)


def sideways(text: TextTable) -> TextTable:
    """Return an upright table with a line for each metric."""
    header, *rows = [list(line) for line in zip(text.header, *text.rows, strict=True)]
    if text.best:
        rows.append(["", *("* best" if place in text.best else "" for place in range(len(text.rows)))])
    bold = frozenset((column - 1, row + 1) for row, column in text.bold if column)
    return TextTable(text.caption, header, rows, 1, bold)


def joined(baseline: str, table: JoinedTable, metrics: Sequence[str]) -> TextTable:
    """Return a comparison's table, with a line for each metric and setting."""
    header = [
        "metric",
        *table.axes,
        "n",
        baseline,
        table.experiment,
        "difference",
        "95% interval",
        "p",
        "test",
    ]
    rows, clear = [], []
    for name in metrics:
        style = style_of(table.baseline, name, table.other)
        for row in (row for row in table.rows if name in row.metrics):
            by, sides = row.metrics[name], (row.baseline, row.other)
            names = [printable(each) for each in (name, *(row.labels.get(a, NOTHING) for a in table.axes))]
            means = [
                " vs ".join(dict.fromkeys(map(_count, sides))),
                *(cell(side, name, style) for side in sides),
            ]
            tested = [signed(by.difference, style), interval(by, style), p_value(by.p), TESTS[by.test]]
            rows.append([*names, *means, *tested])
            clear.append(by.significant)
    parts = [f"{table.experiment} minus {baseline}", *_method(table.other)]
    caption = printable(f"{table.other.name}: {'; '.join(parts)}")
    bold = frozenset((place, len(header) - 4) for place, each in enumerate(clear) if each)
    return TextTable(caption, header, rows, 1 + len(table.axes), bold)


def text_tables(shown: Shown) -> Iterator[TextTable]:
    """Yield each table with all of its metrics, turned sideways where they are many."""
    if isinstance(shown, Comparison):
        yield from (joined(shown.experiments[0], table, table.metrics) for table in shown.tables)
        return
    for table in (table for table in shown.tables if table.metrics):
        text = upright(table, table.metrics)
        yield sideways(text) if len(table.metrics) > max(MOST_METRICS, len(table.rows)) else text


def left_out(shown: Shown) -> list[tuple[str, list[str]]]:
    """Return each reason with its jobs or rows, the ones that need attention first."""
    groups: dict[str, list[str]] = {}
    sides = {"": shown.left_out} if isinstance(shown, Report) else shown.left_out
    for experiment, results in sides.items():
        for result in sorted(results, key=lambda each: _URGENCY.index(each.kind)):
            why = result.kind + (f" in {experiment}" if experiment else "")
            # Each pruned trial has a reason of its own.
            why += "" if result.kind == "pruned" else f" ({result.reason})"
            groups.setdefault(printable(why), []).append(result.job.id)
    for each in shown.unmatched if isinstance(shown, Comparison) else ():
        setting = " ".join([each.entry, *(f"{axis}={label}" for axis, label in each.row.labels.items())])
        why = f"in {each.experiment} with no partner in {each.against}"
        groups.setdefault(why, []).append(printable(setting))
    return list(groups.items())


def footnotes(shown: Shown) -> list[str]:
    lines = [f"Left out, {why}: {', '.join(jobs)}" for why, jobs in left_out(shown)]
    return [*lines, *map(printable, shown.notes)]


def not_shown(metrics: Sequence[str], shown: Sequence[str]) -> str:
    """Return the metrics that a screen had no room for, in a few words, or "" if there are none."""
    rest = [name for name in metrics if name not in shown]
    return printable(f"{count(len(rest), 'more metric')}: {some(rest, 5)}") if rest else ""


def _count(row: Row) -> str:
    text = str(row.n) if row.n == len(row.results) else f"{row.n} of {len(row.results)}"
    stale = len(row.stale)
    return text if not stale else f"{text} (stale)" if stale == row.n else f"{text} ({stale} stale)"


def _by(metric: str, goal: str) -> str:
    return f"{'highest' if goal == 'max' else 'lowest'} {metric}"


def _method(table: Table) -> Iterator[str]:
    if table.repeats:
        yield f"mean ± sample deviation over {', '.join(table.repeats)}"
    if table.step_by:
        yield f"each job at the step of its {_by(*table.step_by)}"


def _caption(table: Table) -> str:
    parts = [*(["full runs only"] if table.searched else []), *_method(table)]
    if len(table.all_rows) > 1 and any(row.best for row in table.rows):
        shown, every = (
            sum(bool(row.n) or not table.searched for row in rows) for rows in (table.rows, table.all_rows)
        )
        rank = "best" if table.rows == table.all_rows else f"top {shown} of {every}"
        parts.append(f"{rank} by {_by(*next(iter(table.goals.items())))}")
    return printable(": ".join(filter(None, [table.name, "; ".join(parts)])))
