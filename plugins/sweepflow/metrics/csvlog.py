"""Metrics in CSV: a column for each, or a row for each under `metric,value`."""

import csv
import re
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest

from msgspec import field

from sweepflow.metrics import names
from sweepflow.metrics.numbers import is_blank, number_in
from sweepflow.metrics.parser import Parser, text_of
from sweepflow.metrics.readings import Unreadable
from sweepflow.metrics.rows import Rows
from sweepflow.util.csvtext import TOTALS, Line, delimiter_of, split_lines

# Decimal mark -> a number with its thousands marked.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,'_\s])\d{3}((?P=mark)\d{3})*(\.\d+)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.'\s])\d{3}((?P=mark)\d{3})*(,\d+)?"),
}
_PLAIN = re.compile(r"-?[0-9]++(\.[0-9]++)?(e[+-]?[0-9]++)?").fullmatch


class CsvParser(Parser):
    """Reads CSV as programs and spreadsheets write it. The first piece settles its delimiter and header."""

    delimiter: str = ""
    header: list[str] = field(default_factory=list)
    lines_read: int = 0
    # The decimal marks of the columns that can be read in one way only.
    marks: set[str] = field(default_factory=set)
    # The columns that have held numbers, and the first text of the others, with its line.
    numeric: set[str] = field(default_factory=set)
    first_text: dict[str, tuple[int, str]] = field(default_factory=dict)

    def complete(self, data: bytes) -> int:
        """A row whose quoted cell goes on in the next line waits, unless it is too long to be one."""
        end = cut = super().complete(data)
        quotes = data.count(b'"', 0, end)
        while quotes % 2:
            start = data.rfind(b"\n", 0, data.rfind(b'"', 0, cut)) + 1
            quotes -= data.count(b'"', start, cut)
            cut = start
        return cut if end - cut <= csv.field_size_limit() else end

    def feed(self, data: bytes, rows: Rows, *, growing: bool) -> None:
        text = text_of(data)
        if growing and self.whole:
            text = text[: text.rfind("\n") + 1]
        lines = self.lines(text)
        numbers, texts = self._columns(lines, dict(enumerate(self.header)))
        for number, _ in lines:
            rows.add(
                {name: cells[number] for name, cells in numbers.items() if number in cells},
                {name: cells[number] for name, cells in texts.items() if number in cells},
            )

    def numbers(self, lines: list[Line], places: Mapping[str, int]) -> dict[str, dict[int, float]]:
        """Return these columns, which must hold numbers, each with its filled cells by line."""
        numbers, texts = self._columns(lines, {place: name for name, place in places.items()})
        for name in texts:
            line, cell = self.first_text[name]
            raise Unreadable(f"line {line}: {name} is {cell[:40]}, which is not a number")
        return numbers

    def lines(self, text: str) -> list[Line]:
        """Return the next piece's rows of data."""
        try:
            lines = split_lines(text, self.delimiter, self.lines_read) if self.header else self._begin(text)
        except csv.Error as error:
            raise Unreadable(f"it is not CSV ({error})") from None
        self.lines_read += text.count("\n")
        lines = [line for line in lines if line[1] != self.header]
        for number, cells in lines:
            if any(cells[len(self.header) :]) or len(cells) < len(self.header):
                raise Unreadable(
                    f"line {number} has {len(cells)} cells, and the header has {len(self.header)}"
                )
        if lines and lines[-1][1][0] in TOTALS:
            lines.pop()
        return lines

    def _begin(self, text: str) -> list[Line]:
        """Find the delimiter and the header, and return the lines below it."""
        self.delimiter = delimiter_of(text, _table)
        if not (lines := _table(text, self.delimiter, self.lines_read)):
            return []
        (number, self.header), *rest = lines
        if _is_data(self.header, rest[0][1] if rest else []):
            raise Unreadable(
                f"it has no header: line {number} holds numbers where the names of the columns belong"
            )
        if twice := [name for name, times in Counter(self.header).items() if name and times > 1]:
            raise Unreadable(f"line {number} names two columns {twice[0]}")
        return rest

    def _columns(
        self, lines: list[Line], header: Mapping[int, str]
    ) -> tuple[dict[str, dict[int, float]], dict[str, dict[int, str]]]:
        """Return the columns of numbers and those of text, each with its cells by line."""
        filled = {
            name: {number: cells[place] for number, cells in lines if not is_blank(cells[place])}
            for place, name in header.items()
        }
        read = {name: _spellings(cells) for name, cells in filled.items()}
        fits = {name: [m for m in ".," if len(read[name][m]) == len(cells)] for name, cells in filled.items()}
        self.marks |= {marks[0] for name, marks in fits.items() if len(marks) == 1 and not _is_aside(name)}
        numbers, texts = {}, {}
        for name, cells in filled.items():
            marks = list(self.marks) if len(fits[name]) == 2 and len(self.marks) == 1 else fits[name]
            comma = next((line for line, cell in cells.items() if "," in cell), None)
            if len(marks) == 2 and comma and not _is_aside(name) and names.counter_rank(name) is None:
                raise Unreadable(
                    f"line {comma}: {name} is {cells[comma]}, which has two readings; write no comma"
                )
            found = max((read[name][mark] for mark in marks or ".,"), key=len)
            if self._is_numeric(name, cells, found):
                numbers[name] = found
            else:
                texts[name] = cells
        return numbers, texts

    def _is_numeric(self, name: str, cells: dict[int, str], numbers: dict[int, float]) -> bool:
        """Text among a metric's numbers is a mistake. An id or a label may look like a number by chance."""
        if numbers:
            self.numeric.add(name)
        if len(numbers) < len(cells):
            self.first_text.setdefault(name, next((n, cell) for n, cell in cells.items() if n not in numbers))
        if name in self.numeric and name in self.first_text and not _is_aside(name):
            line, cell = self.first_text[name]
            raise Unreadable(f"line {line}: {name} is {cell[:40]}, which is not a number")
        return name not in self.first_text


def _is_aside(name: str) -> bool:
    return names.is_setting(name) or names.is_numeric_label(name)


def _table(text: str, delimiter: str, before: int = 0) -> list[Line]:
    """Return the lines from the header on. Titles above it are left out."""
    lines = split_lines(text, delimiter, before)
    first = next((place for place, line in enumerate(lines) if any(map(_is_number, line[1]))), len(lines))
    widths = [sum(not is_blank(cell) for cell in cells) for _, cells in lines[:first]]
    widest = max(widths, default=0)
    return lines[widths.index(widest) if widest > 1 else max(first - 1, 0) :]


def _is_number(cell: str) -> bool:
    return number_in(cell.replace(",", ".")) is not None


def _is_data(header: list[str], below: list[str]) -> bool:
    """Return whether a first line is a row of data. In `model,1,5,10` the numbers are names."""
    pairs = [(name, cell) for name, cell in zip_longest(header, below, fillvalue="") if name]
    if not any(_is_number(name) for name, _ in pairs):
        return False
    names_numbers = any(
        not _is_number(name) and not is_blank(name) and _is_number(cell) for name, cell in pairs
    )
    counts = all(
        name.isdigit() and _is_number(cell) and not cell.isdigit() for name, cell in pairs if _is_number(name)
    )
    return not names_numbers and not (counts and not all(_is_number(name) for name, _ in pairs))


def _spellings(cells: dict[int, str]) -> dict[str, dict[int, float]]:
    """Return, for each decimal mark, those of the cells that are numbers with it."""
    if not all(map(_PLAIN, cells.values())):
        return {mark: _spelled(cells, mark) for mark in ".,"}
    numbers = {line: float(cell) for line, cell in cells.items()}
    # One cell such as 0.5 shows that the point is no thousands mark.
    sure = any("." in cell and not _GROUPED[","].fullmatch(cell) for cell in cells.values())
    return {".": numbers, ",": {} if sure else _spelled(cells, ",")}


def _spelled(cells: dict[int, str], decimal: str) -> dict[int, float]:
    found = {}
    for line, cell in cells.items():
        if grouped := _GROUPED[decimal].fullmatch(cell):
            cell = cell.replace(grouped["mark"], "")
        elif decimal == "," and "." in cell:
            continue
        if (value := number_in(cell.replace(decimal, "."))) is not None:
            found[line] = value
    return found
