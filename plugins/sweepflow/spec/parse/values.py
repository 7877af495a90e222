"""Values that remember how they were typed, and containers that remember where.

A stand-in is text, so that it survives being joined or formatted. NULs delimit it, since no user's text
can hold one, and its mixed case shows when a filter has tampered with it.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

_STAND_IN = re.compile(r"\0eNv ([A-Za-z_]\w*)(?:(:?-)([^\0]*))?\0")
COMMA_NUMBER = re.compile(r"[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?").fullmatch


class Place(NamedTuple):
    """A file, and a line in it."""

    file: str
    line: int | None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class Typed:
    """A number or a boolean that prints as it was typed, so that `3.10` and `007` reach a script intact."""

    text: str

    def __str__(self) -> str:
        return self.text


class Int(Typed, int):
    """An integer with its spelling."""


class Float(Typed, float):
    """A float with its spelling."""


class Bool(Typed, int):
    """`True` or `FALSE`. Python's own booleans stand for the lower-case spellings."""


class Raw(str):
    """Text that is bash or path syntax already, and must not be quoted."""


class Written(str):
    """Text with expressions in it, and the line on which it starts."""

    place: Place
    # Whether its line breaks are the file's, and not escapes.
    is_block: bool


# What `a if condition` gives when the condition fails: unset as a value, and nothing in a text.
NOTHING = Raw()


class Map(dict[Any, Any]):
    """A mapping that knows where each key is written."""

    __slots__ = ("place", "places")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[Any, Place] = {}

    def put(self, key: Any, value: Any, place: Place) -> None:
        self[key] = value
        self.places[key] = place


class Seq(list[Any]):
    """A list that knows where each item is written."""

    __slots__ = ("place", "places")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: list[Place] = []

    def put(self, value: Any, place: Place) -> None:
        self.append(value)
        self.places.append(place)


class Split(list[int]):
    """What `split_batch` gives: a list of two, which also have names."""

    _fields = ("per_device", "accumulation")

    @property
    def per_device(self) -> int:
        return self[0]

    @property
    def accumulation(self) -> int:
        return self[1]


def place_of(container: object, key: Any, default: Place) -> Place:
    """Return where an item was written. A container that an expression made has no places of its own."""
    return container.places[key] if isinstance(container, Map | Seq) else default


_DIGITS = r"(?:[0-9]{1,3}(?:_[0-9]{3})+|[0-9]+)"
_INT = re.compile(rf"[-+]?{_DIGITS}")
_BASED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "": None, "~": None, "null": None, "Null": None, "NULL": None}


def scalar(text: str) -> Any:
    """Parse an unquoted scalar by YAML 1.2's core schema: no dates, no base 60, and `no` is text."""
    if text in _WORDS:
        return _WORDS[text]
    if text in ("True", "TRUE", "False", "FALSE"):
        return _spelled(Bool(text[0] == "T"), text)
    if text[0] not in "0123456789+-." or len(text) > 100:
        return text
    if _INT.fullmatch(text):
        number = int(text)
        return number if str(number) == text.replace("_", "") else _spelled(Int(number), text)
    if _BASED.fullmatch(text):
        return _spelled(Int(text, 0), text)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return _spelled(Float(text), text)
    if _NOT_FINITE.fullmatch(text):
        return _spelled(Float(text.replace(".", "")), text)
    return text


def _spelled(value: Typed, text: str) -> Typed:
    value.text = text.replace("_", "")
    return value


def is_bool(value: object) -> bool:
    return isinstance(value, bool | Bool)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not is_bool(value)


def is_unset(value: object) -> bool:
    return value is None or value is NOTHING


def has_expression(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_expression, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Written)


def as_text(value: object) -> str:
    """Return a value as a program receives it. This is also the value's identity on an axis."""
    if isinstance(value, str):
        return value
    if isinstance(value, Typed):
        return value.text
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        # Fifteen digits drop the noise of arithmetic: 0.1 * 3 is 0.3.
        return repr(float(f"{value:.15g}"))
    return "null" if value is None else as_json(value)


def as_json(value: object) -> str:
    """Return compact JSON, with each number as typed where JSON allows that spelling."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(as_text(key))}:{as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(as_json, value)) + "]"
    if isinstance(value, str):
        # NULs mark a variable that is read later (see `Pending`), and have to stay visible.
        return '"' + "\0".join(json.dumps(part, ensure_ascii=False)[1:-1] for part in value.split("\0")) + '"'
    if is_number(value) and _JSON_NUMBER.fullmatch(text := as_text(value)):
        return text
    return json.dumps(plain(value))


def plain(value: object) -> Any:
    """Return the value in built-in types that strict JSON can hold."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int):
        return bool(value) if is_bool(value) else int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else as_text(value)
    if isinstance(value, dict):
        return {str(as_text(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def shown(value: object) -> str:
    """Return a value for a message: short, and on one line."""
    text = as_text(value).replace("\0", "").replace("\n", "\\n")
    text = text if len(text) <= 80 else text[:77] + "..."
    return f"'{text}'" if isinstance(value, str) else text


class Pending(str):
    """The stand-in for an environment variable whose value is known only at the job's start."""

    @classmethod
    def of(cls, name: str) -> "Pending":
        return cls(f"\0eNv {name}\0")

    def or_else(self, default: object, also_if_empty: bool = False) -> "Pending":
        text = "" if default is None else as_text(default)
        if "\0" in text or "-" in self:
            return self
        return Pending(f"{self[:-1]}{':-' if also_if_empty else '-'}{text}\0")


def names_in(value: object) -> list[str]:
    """Return the variables that a value passes on: as stand-ins, or written out for bash already."""
    return re.findall(r"(?:\0eNv |\$\{)(\w+)", as_text(value))


def is_damaged(text: str) -> bool:
    """Return whether the text holds only a part of a `Pending` stand-in."""
    return "\0" in text and "\0" in _STAND_IN.sub("", text)


def substitute(text: str, escape: Callable[[str], str], variable: Callable[[str, str, str], str]) -> str:
    """Escape the text, but write each stand-in as `variable(name, operator, default)`."""
    if "\0" not in text:
        return escape(text)
    parts, start = [], 0
    for found in _STAND_IN.finditer(text):
        if before := text[start : found.start()].replace("\0", ""):
            parts.append(escape(before))
        parts.append(variable(found[1], found[2] or "", found[3] or ""))
        start = found.end()
    if after := text[start:].replace("\0", ""):
        parts.append(escape(after))
    return "".join(parts)


class Placeholder(str):
    """What a plan shows for a value that a search or a service decides when the job starts."""

    # A value that it could have.
    example: Any


def placeholders(name: str, example: Any) -> Any:
    """Return `<name>`, in a list or a mapping where the example is one, so that it fits the same places."""
    if isinstance(example, dict):
        return {key: placeholders(f"{name}.{as_text(key)}", item) for key, item in example.items()}
    if isinstance(example, list):
        return [placeholders(name, example[0] if example else "")]
    made = Placeholder(f"<{name}>")
    made.example = example
    return made
