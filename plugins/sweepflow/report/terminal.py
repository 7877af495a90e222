"""Reports and comparisons as plain text that fits a screen."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from rich.cells import cell_len

from sweepflow.report import cells, trial_cells
from sweepflow.report.cells import Shown, TextTable
from sweepflow.report.model import Comparison
from sweepflow.util.words import some

_GAP = "  "


def as_text(shown: Shown, width: int) -> str:
    """Return the tables and their notes. A table that is too wide is turned sideways, or split."""
    notes = [f"Left out, {why}: {some(jobs, 12)}" for why, jobs in cells.left_out(shown)]
    notes += map(cells.printable, shown.notes)
    return "\n\n".join("\n".join(lines) for lines in (*_tables(shown, width), notes) if lines) + "\n"


def _tables(shown: Shown, width: int) -> Iterator[list[str]]:
    if isinstance(shown, Comparison):
        for each in shown.tables:
            metrics = cells.main_metrics(each.baseline, each.metrics)
            text = cells.joined(shown.experiments[0], each, metrics)
            yield [text.caption, *_blocks(text, width), *_more(each.metrics, metrics)]
        return
    for text in map(trial_cells.table_of, shown.searches):
        yield [*wrap(text.caption, width), *(_blocks(text, width) if text.rows else ())]
    for table in (table for table in shown.tables if table.metrics):
        metrics = cells.main_metrics(table, table.metrics)
        text = cells.upright(table, metrics)
        forms = [_blocks(form, width) for form in (text, cells.sideways(text))]
        # The form with the fewest blocks, and upright if that has no more.
        yield [text.caption, *min(forms, key=lambda lines: lines.count("")), *_more(table.metrics, metrics)]


def _more(metrics: Sequence[str], shown: Sequence[str]) -> list[str]:
    rest = cells.not_shown(metrics, shown)
    return [f"{rest}. Choose with --metric NAME or a glob; --metric '*' shows all."] if rest else []


def _blocks(table: TextTable, width: int) -> list[str]:
    """Return the table's lines, in as many blocks as the width demands. Each block names the rows."""
    lines = [table.header, *table.rows]
    marks = ["", *("* best" if place in table.best else "" for place in range(len(table.rows)))]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(table.header))]
    fixed = sum(each + len(_GAP) for each in widths[: table.names]) + max(map(len, marks))
    blocks: list[list[int]] = [[]]
    for column in range(table.names, len(widths)):
        if blocks[-1] and fixed + sum(widths[each] + len(_GAP) for each in (*blocks[-1], column)) > width:
            blocks.append([])
        blocks[-1].append(column)

    def padded(line: Sequence[str], column: int) -> str:
        room = " " * (widths[column] - cell_len(line[column]))
        return line[column] + room if column < table.names else room + line[column]

    text: list[str] = []
    for block in blocks:
        for line, mark in zip(lines, marks, strict=True):
            text.append(_GAP.join([*(padded(line, c) for c in (*range(table.names), *block)), mark]).rstrip())
        text.append("")
    return text[:-1]
