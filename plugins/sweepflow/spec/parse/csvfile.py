"""Parses a table of points: a header that names the axes, and a row for each point."""

import csv
import re
from typing import Any

from sweepflow.spec.parse import limits
from sweepflow.spec.parse.decoding import check_text
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import COMMA_NUMBER, Place, is_number, scalar, shown
from sweepflow.util.csvtext import TOTALS, Line, delimiter_of, split_lines
from sweepflow.util.text import decode_text

_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:([,.'\s])[0-9]{3})(?:\1[0-9]{3})*(?:[.,][0-9]+)?").fullmatch
# How a spreadsheet is told to leave `007` alone.
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([-+.0-9][^']*)""").fullmatch
_FAILED_FORMULA = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|#+)").fullmatch


def parse(data: bytes, file: str, problems: Problems) -> list[dict[str, Any]]:
    """Return the rows by axis. Cells are read like unquoted YAML, so an empty one is null."""
    limits.SIZE.check(len(data), "the file has", Place(file, None))
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise Mistake("this is a workbook, not CSV", "save it as CSV UTF-8", Place(file, None))
    text, is_unicode = decode_text(data)
    check_text(text, Place(file, None))
    if not is_unicode:
        problems.warn(
            Place(file, None), "this is not UTF-8, and is read as Windows-1252", "save it as CSV UTF-8"
        )
    if text.count("\n") > limits.ITEMS.value:
        rows = len(re.findall(r"(?m)^[\s,;|]*+[^\s,;|]", text)) - 1
        limits.ITEMS.check(rows, "the table has", Place(file, None))
    try:
        delimiter = delimiter_of(text, _table)
        lines = _table(text, delimiter)
    except csv.Error as error:
        raise Mistake(f"this is not CSV: {error}", "check its quotes", Place(file, None)) from None
    if len(lines) < 2:
        raise Mistake("the table has no points", "write a header, and a row for each point", Place(file, 1))
    header, *rest = lines
    body = [line for line in rest if line[1] != header[1]]
    if body and body[-1][1][0] in TOTALS:
        problems.warn(Place(file, body.pop()[0]), "this row of totals is left out", "remove it")
    columns = _columns(header, body, file)
    commas = [cell for _, cells in body for cell in cells if COMMA_NUMBER(cell)]
    decimal_comma = delimiter != "," and any(not _GROUPED(cell) for cell in commas)
    seen: dict[tuple[str, ...], int] = {}
    points = []
    for number, cells in body:
        place, row = Place(file, number), [*cells, *[""] * len(header[1])]
        if (first := seen.setdefault(tuple(row[at] for at in columns.values()), number)) != number:
            raise Mistake(
                f"this row repeats line {first}", "remove one; two equal jobs would share a folder", place
            )
        points.append({name: _value(row[at], decimal_comma, place) for name, at in columns.items()})
    _warn_of_text_among_numbers(points, body, columns, file, problems)
    return points


def _warn_of_text_among_numbers(
    points: list[dict[str, Any]], body: list[Line], columns: dict[str, int], file: str, problems: Problems
) -> None:
    """Warn of what is probably a number in another notation, or a unit. A word such as `auto` is neither."""
    for name, at in columns.items():
        if 2 * sum(is_number(point[name]) for point in points) <= len(points):
            continue
        for point, (number, cells) in zip(points, body, strict=True):
            cell = cells[at]
            if not isinstance(point[name], str) or _KEPT_AS_TEXT(cell):
                continue
            if not cell.isalpha() or (point is points[0] and not any(map(is_number, point.values()))):
                fix = f'write a plain number, or ="{cell}" for the text; remove a row of units'
                problems.warn(Place(file, number), f"{shown(cell)} is text, among the numbers of {name}", fix)
                break


def _table(text: str, delimiter: str) -> list[Line]:
    """Return the lines from the header on. A title above it fills fewer cells."""
    lines = split_lines(text, delimiter)
    widths = [sum(map(bool, cells)) for _, cells in lines]
    widest = max(widths, default=0)
    least = max(widest - 1, min(widest, 2))
    first = next(
        (at for at, width in enumerate(widths) if width >= least or _is_indexed(lines[at : at + 2])), 0
    )
    return lines[first:]


def _is_indexed(lines: list[Line]) -> bool:
    """Return whether the first column is the one in which pandas and R number their rows."""
    return len(lines) > 1 and not lines[0][1][0] and lines[1][1][0].isdecimal()


def _columns(header: Line, body: list[Line], file: str) -> dict[str, int]:
    """Return each axis's column."""
    number, names = header
    columns: dict[str, int] = {}
    for at, name in enumerate(names):
        if is_number(scalar(name.replace(",", "."))):
            message = f"this line holds the number {name}, where the names of the axes belong"
            raise Mistake(message, "add a header, such as model,lr", Place(file, number))
        if "\n" in name or (name and columns.setdefault(name, at) != at):
            fault = "runs over two lines" if "\n" in name else "is given twice"
            raise Mistake(f"the column {shown(name)} {fault}", "rename it", Place(file, number))
    named = {*columns.values(), *([0] if _is_indexed([header, *body[:1]]) else [])}
    for line, cells in body:
        if stray := [cell for at, cell in enumerate(cells) if cell and at not in named]:
            fix = f"name its column on line {number}, or put a value that holds the delimiter in quotes"
            raise Mistake(f"{shown(stray[0])} is in a column with no name", fix, Place(file, line))
        if len(cells) <= max(columns.values()):
            message = f"this row has {len(cells)} of the header's {max(columns.values()) + 1} cells"
            raise Mistake(
                message, "add the missing ones, even if empty, or remove the row", Place(file, line)
            )
    return columns


def _value(cell: str, decimal_comma: bool, place: Place) -> Any:
    if kept := _KEPT_AS_TEXT(cell):
        return kept[1] or kept[2] or ""
    if _FAILED_FORMULA(cell):
        raise Mistake(f"{cell} is a spreadsheet's error, not a value", "correct the cell", place)
    if decimal_comma and COMMA_NUMBER(cell):
        return scalar(cell.replace(",", "."))
    value = scalar(cell)
    if decimal_comma and _GROUPED(cell):
        raise Mistake(
            f"{cell} seems to have its thousands marked", "write the number without that mark", place
        )
    if isinstance(value, str) and (COMMA_NUMBER(cell) or _GROUPED(cell)):
        fix = f'write a number with a decimal point and no mark for thousands, or ="{cell}" for the text'
        raise Mistake(f"{cell} has more than one reading", fix, place)
    return bool(value) if cell in ("TRUE", "FALSE") else value
