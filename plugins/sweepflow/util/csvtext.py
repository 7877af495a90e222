"""Splits CSV, as programs and spreadsheets write it, into lines of cells."""

import csv
import io
from collections.abc import Callable

_DELIMITERS = "\t;|,"
# How much of a file is tried with each of them.
_SAMPLE = 100_000
# As a spreadsheet labels its last row. In lower case, `total` may well be a value.
TOTALS = ("Total", "Total:", "TOTAL", "Grand Total")

# A line's number and its cells.
Line = tuple[int, list[str]]


def split_lines(text: str, delimiter: str, before: int = 0) -> list[Line]:
    """Return the lines, less comments and empty rows. `before` lines have been read already."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [(before + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [line for line in lines if any(line[1]) and not line[1][0].startswith(("# ", "#{", "sep="))]


def delimiter_of(text: str, table: Callable[[str, str], list[Line]]) -> str:
    """Return the delimiter that splits the header, and the other lines as much.

    `table` gives a text's lines from its header on, for a delimiter.
    """
    start = (len(text) > _SAMPLE and text[:_SAMPLE].rpartition("\n")[0]) or text

    def fit(delimiter: str) -> tuple[bool, int]:
        lines = table(start, delimiter)
        width = len(lines[0][1]) if lines else 0
        return width > 1, sum(len(cells) == width for _, cells in lines)

    return max(_DELIMITERS, key=fit)
