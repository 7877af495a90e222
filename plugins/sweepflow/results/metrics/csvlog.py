"""Metrics in CSV: a column for each, or a row for each under `metric,value`."""

import csv
import io
import re
from collections.abc import Iterator

from sweepflow.results.metrics.readings import (
    Readings,
    Row,
    Unreadable,
    is_blank,
    is_bookkeeping,
    number_in,
    readings_of,
)

_DELIMITERS = "\t;|,"
_NAME_COLUMNS = ("metric", "name", "key", "tag")
# One comma before three digits is a decimal comma to some and a thousands mark to others.
_TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

# A line's number and its cells.
_Line = tuple[int, list[str]]


def read_csv(text: str, *, growing: bool) -> Readings:
    if growing:
        text = text.rpartition("\n")[0]
    try:
        lines = max((_table(text, delimiter) for delimiter in _DELIMITERS), key=_fit)
    except csv.Error as error:
        raise Unreadable(f"it is not CSV ({error})") from None
    if not lines:
        return Readings()
    (number, header), *rest = lines
    if all(number_in(cell) is not None for cell in header if cell):
        raise Unreadable(f"line {number} holds numbers where the names of the columns belong")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise Unreadable(f"line {number} names two columns {twice[0]}")
    return readings_of(_rows(header, [line for line in rest if line[1] != header]))


def _table(text: str, delimiter: str) -> list[_Line]:
    """From the header on: titles above it, comments and empty rows are left out."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    lines = [line for line in lines if any(line[1]) and not line[1][0].startswith(("# ", "sep="))]
    first = next((place for place, line in enumerate(lines) if _holds_numbers(line[1])), len(lines))
    widths = [sum(map(bool, cells)) for _, cells in lines[:first]]
    return lines[max(range(first), key=lambda place: (widths[place], place), default=0) :]


def _holds_numbers(cells: list[str]) -> bool:
    return any(number_in(cell.replace(",", ".")) is not None for cell in cells)


def _fit(lines: list[_Line]) -> tuple[bool, int]:
    """The true delimiter splits the header, and the other lines as much."""
    width = len(lines[0][1]) if lines else 0
    return width > 1, sum(len(cells) == width for _, cells in lines)


def _rows(header: list[str], lines: list[_Line]) -> Iterator[Row]:
    for number, cells in lines:
        if any(cells[len(header) :]) or len(cells) < len(header):
            raise Unreadable(f"line {number} has {len(cells)} cells, and the header has {len(header)}")
    lowered = [name.lower() for name in header]
    label = next((lowered.index(name) for name in _NAME_COLUMNS if name in lowered), None)
    columns = {name: _column(name, [(n, cells[i]) for n, cells in lines]) for i, name in enumerate(header)}
    for number, cells in lines:
        row = {name: values[number] for name, values in columns.items() if number in values}
        if label is not None and "value" in lowered and (name := header[lowered.index("value")]) in row:
            row[cells[label]] = row.pop(name)
        yield row


def _column(name: str, cells: list[tuple[int, str]]) -> dict[int, float]:
    """By line. A column of text is no metric; text among numbers is a mistake."""
    filled = {line: cell for line, cell in cells if not is_blank(cell)}
    commas = [(line, cell) for line, cell in filled.items() if "," in cell]
    if commas and all(_TWO_READINGS.fullmatch(cell) for _, cell in commas) and not is_bookkeeping(name):
        line, cell = commas[0]
        raise Unreadable(f"line {line}: {name} is {cell}, which has two readings; use a decimal point alone")
    comma = "" if is_bookkeeping(name) and all(_TWO_READINGS.fullmatch(c) for _, c in commas) else "."
    read = {line: number_in(cell) for line, cell in filled.items()}
    read |= {line: number_in(cell.replace(",", comma)) for line, cell in commas if read[line] is None}
    numbers = {line: value for line, value in read.items() if value is not None}
    if numbers and len(numbers) < len(filled):
        line = next(line for line in filled if line not in numbers)
        raise Unreadable(f"line {line}: {name} is {filled[line][:40]}, which is not a number")
    return numbers
