"""What the importers share: reading a foreign file, and noting what could not be carried over."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweepflow.importers.emit import Code
from sweepflow.spec import convert
from sweepflow.spec.document import read_text
from sweepflow.spec.problems import Mistake, Problems
from sweepflow.spec.scope import RESERVED
from sweepflow.spec.sources import parse_mapping
from sweepflow.spec.values import Map, Place, as_text, place_of

_CONSTANTS = ("true", "false", "none", "True", "False", "None")
_NOT_NAMES = RESERVED | {*_CONSTANTS, "not", "and", "or", "if", "else", "in", "is"}


@dataclass(frozen=True)
class Request:
    file: Path
    gpus: int | None = None
    nodes: int | None = None
    count: int | None = None
    checkout: Path | None = None
    configs: tuple[Path, ...] = ()
    # Each as typed: KEY=VALUE.
    overrides: tuple[str, ...] = ()


@dataclass
class Reading:
    problems: Problems
    notes: list[str] = field(default_factory=list)

    def file(self, path: Path, *, old_booleans: bool = True) -> Map:
        """These tools read YAML 1.1, where an unquoted `no` is false."""
        text = read_text(path, str(path), Path.read_bytes, Place(str(path), None))
        return parse_mapping(text, str(path), self.problems, _boolean if old_booleans else None)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_others(self, mapping: dict[Any, Any], known: Collection[str], prefix: str = "") -> None:
        for key, value in mapping.items():
            if key not in known and value is not None:
                self.note(f"'{prefix}{as_text(key)}' has no counterpart, and is left out")


def _boolean(word: str, _: Place) -> bool:
    return convert.boolean(word)


@contextmanager
def about(holder: dict[Any, Any], key: Any) -> Iterator[None]:
    """Give a mistake made in the block the line of this key."""
    try:
        yield
    except Mistake as mistake:
        raise (
            mistake.at(place_of(holder, key, holder.place))
            if isinstance(holder, Map) and key in holder
            else mistake
        ) from None


def field_of(holder: dict[Any, Any], key: str, read: Callable[[Any], Any]) -> Any:
    """The key's value, converted; None where it is not set."""
    with about(holder, key):
        return None if holder.get(key) is None else convert.named(key, read, holder[key])


def section(holder: dict[Any, Any], key: str) -> dict[Any, Any]:
    return field_of(holder, key, convert.mapping) or {}


def is_name(text: str) -> bool:
    return text.isidentifier() and text.isascii() and text not in _NOT_NAMES


def axis(name: str) -> str:
    """How an expression reaches an axis."""
    return name if is_name(name) else f"axes[{name!r}]"


def expression(source: str) -> Code:
    return Code(f"${{{{ {source} }}}}")
