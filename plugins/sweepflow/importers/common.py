"""What the importers share: reading another tool's file, noting what is lost, and writing YAML."""

import re
import textwrap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from sweepflow.spec.expr.scope import RESERVED
from sweepflow.spec.matrix.points import identity
from sweepflow.spec.parse.document import parse_mapping, read_text
from sweepflow.spec.parse.dump import quoted
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import Map, Place, as_text, scalar, shown
from sweepflow.spec.schema import convert
from sweepflow.util.words import closest

_WIDTH = 110
_WORD = re.compile(r"(?!(?i:yes|no|on|off)\Z)(?:-(?=\S)|[\w/.$])[\w./+=@-]*", re.ASCII).fullmatch
_LINE = re.compile(r"(?!.*(?:: | #|[:\s]\Z))[\w/.$][ -~]*", re.ASCII).fullmatch
# Under these, each entry gets a line of its own however short it is.
_SPREAD = ("jobs", "matrix", "args", "let", "point", "axes", "zip")

_MOST_COMPARED = 200
_CONSTANTS = ("true", "false", "none", "True", "False", "None")
_NOT_NAMES = RESERVED | {*_CONSTANTS, "not", "and", "or", "if", "else", "in", "is"}


class Code(str):
    """Text in the experiment's own language. In any other text, `${{` is escaped."""


def as_experiment(top: dict[str, Any]) -> str:
    """Return the mapping as the YAML text of an experiment."""
    sections = [
        "\n".join(_entry(key, value, "")) for key, value in top.items() if value not in (None, {}, [])
    ]
    spaced = (f"\n{text}\n" if "\n" in text else text for text in sections)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(spaced)).strip("\n") + "\n"


def _entry(key: Any, value: Any, indent: str, spread: bool = False) -> Iterator[str]:
    head = f"{indent}{_flow(key)}:"
    if (
        isinstance(value, Code)
        and value.endswith("\n")
        and value.replace("\n", "").replace("\t", "").isprintable()
    ):
        yield f"{head} |2" if value[0].isspace() else f"{head} |"
        yield textwrap.indent(value.rstrip("\n"), indent + "  ")
        return
    line = f"{head} {_inline(value)}"
    spread = (spread or key in _SPREAD) and isinstance(value, dict)
    rows = isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value)
    if not isinstance(value, dict | list) or not value or (len(line) <= _WIDTH and not spread and not rows):
        yield line
        return
    yield head
    if isinstance(value, list):
        for item in value:
            yield from _item(item, indent + "  ")
    else:
        for name, item in value.items():
            yield from _entry(name, item, indent + "  ", spread=key == "jobs")


def _item(value: Any, indent: str) -> Iterator[str]:
    line = f"{indent}- {_inline(value)}"
    if len(line) <= _WIDTH or not isinstance(value, dict):
        yield line
        return
    first, *rest = (text for key, item in value.items() for text in _entry(key, item, indent + "  "))
    yield from (f"{indent}- {first.lstrip()}", *rest)


def _inline(value: Any) -> str:
    if isinstance(value, str) and _LINE(text := _escaped(value)) and " " in text:
        return text
    return _flow(value)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return as_text(value)
    text = _escaped(value)
    return text if _WORD(text) and isinstance(scalar(text), str) else quoted(text)


def _escaped(text: str) -> str:
    return text if isinstance(text, Code) else literal(text)


def literal(text: str) -> str:
    """Escape `${{` in text."""
    return text.replace("${{", "${{ '${{' }}")


@dataclass(frozen=True)
class ImportOptions:
    """The file and the options of `sweepflow import`."""

    file: Path
    gpus: int | None = None
    nodes: int | None = None
    count: int | None = None
    checkout: Path | None = None
    configs: tuple[Path, ...] = ()
    # Each as typed: KEY=VALUE.
    overrides: tuple[str, ...] = ()


class _Word(str):
    """An unquoted yes, no, on or off."""

    place: Place


@dataclass
class ImportNotes:
    """Reads another tool's files, and collects their problems and what the import leaves out."""

    problems: Problems
    # Each once, in order.
    notes: dict[str, None] = field(default_factory=dict)

    def file(self, path: Path, *, old_booleans: bool = True) -> Map:
        """Read a file as these tools do: as YAML 1.1, where an unquoted `no` is false."""
        text = read_text(path, str(path), Path.read_bytes, Place(str(path), None))
        words: list[_Word] = []

        def on_word(text: str, place: Place) -> _Word:
            words.append(word := _Word(text))
            word.place = place
            return word

        top = parse_mapping(text, str(path), self.problems, on_word if old_booleans else None)
        if words:
            self._settle_words(top)
        return top

    def _settle_words(self, node: Any) -> None:
        """Turn yes, no, on and off into booleans, except in a list with other words, as in [no, epoch]."""
        keys = list(node) if isinstance(node, dict) else range(len(node))
        among_words = isinstance(node, list) and any(type(item) is str for item in node)
        for key in keys:
            if isinstance(item := node[key], dict | list):
                self._settle_words(item)
            elif isinstance(item, _Word):
                node[key] = str(item) if among_words else convert.boolean(item)
                if not among_words:
                    meaning = as_text(node[key])
                    self.note(f"{item.place}: {item} is read as {meaning}; put it in quotes to keep the word")

    def note(self, text: str) -> None:
        self.notes[text] = None

    def note_others(self, mapping: dict[Any, Any], known: Collection[str], prefix: str = "") -> None:
        refuse_slips(mapping, known)
        for key, value in mapping.items():
            if key not in known and value is not None:
                self.note(f"'{prefix}{as_text(key)}' has no counterpart, and is left out")


def refuse_slips(mapping: dict[Any, Any], known: Collection[str]) -> None:
    """Refuse an unknown key that looks like a typo.

    The other tool has more keys than we know, so only one that is very like ours counts as a slip.
    """
    for key in islice((key for key in mapping if key not in known), _MOST_COMPARED):
        name = as_text(key)
        if near := closest(name, known, cutoff=0.82):
            with about(mapping, key):
                raise Mistake(f"unknown key '{name}'", f"did you mean '{near}'?")


def distinct(values: list[Any], name: str, reading: ImportNotes) -> list[Any]:
    """Return the values without repeats, which would be two jobs in one folder."""
    found: dict[str, Any] = {}
    for value in values:
        if (key := identity(value)) in found:
            reading.note(f"'{name}' lists {shown(value)} twice, which runs once")
        found[key] = value
    return list(found.values())


@contextmanager
def about(holder: dict[Any, Any], key: Any) -> Iterator[None]:
    """Give a mistake made in the block the line of this key."""
    try:
        yield
    except Mistake as mistake:
        if isinstance(holder, Map) and key in holder:
            mistake.at(holder.places[key])
        raise


def field_of(holder: dict[Any, Any], key: str, read: Callable[[Any], Any]) -> Any:
    """Return the key's value, converted; None where it is not set."""
    with about(holder, key):
        return None if holder.get(key) is None else convert.named(key, read, holder[key])


def section(holder: dict[Any, Any], key: str) -> dict[Any, Any]:
    return field_of(holder, key, convert.mapping) or {}


def is_name(text: str) -> bool:
    return text.isidentifier() and text.isascii() and text not in _NOT_NAMES


def axis(name: str) -> str:
    """Return the expression that reads an axis."""
    return name if is_name(name) else f"axes[{name!r}]"


def expression(source: str) -> Code:
    return Code(f"${{{{ {source} }}}}")
