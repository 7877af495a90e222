"""Keeps what an expression makes plain, and within the size limit."""

import re
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Sized, ValuesView
from typing import Any

from jinja2 import StrictUndefined, Undefined

from sweepflow.spec import limits
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import NOTHING, Map, Seq, Split, as_text

# Methods and filters whose result is as large as a number that they are given.
_PADDING = {"ljust", "rjust", "center", "zfill", "expandtabs", "indent", "batch", "slice", "round"}
GROWING = _PADDING | {"replace", "join", "format", "format_map", "translate", "wordwrap"}


def settle(value: Any) -> Any:
    """An expression's result as plain data within the size limit."""
    if isinstance(value, str):
        if not value.isascii():
            # Fails on half of a surrogate pair, as '%c' can make, which no program could be given.
            value.encode(errors="surrogateescape")
        if len(value) > 1000:
            limits.SIZE.check(len(value), "the result has")
        return value
    if value is None or isinstance(value, int | float | Map | Seq | Split):
        return value
    return _Weigher().take(value)


class _Weigher:
    def __init__(self) -> None:
        self.weight = 0
        self._most = limits.SIZE.value

    def take(self, value: Any) -> Any:
        self.weight += limits.VALUE_WEIGHT + (len(value) if isinstance(value, str) else 0)
        if self.weight > self._most:
            raise limits.SIZE.exceeded(self.weight, "the result has at least")
        if value is None or isinstance(value, str | int | float | Split):
            return settle(value)
        if isinstance(value, Undefined):
            return NOTHING if not isinstance(value, StrictUndefined) else value._fail_with_undefined_error()
        if isinstance(value, Mapping):
            return {self._key(key): self.take(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range | Iterator | KeysView | ValuesView | ItemsView):
            return [item for item in map(self.take, value) if item is not NOTHING]
        if callable(value):
            raise Mistake("this is a method, not a value", "call it, with ()")
        raise Mistake(
            f"a {type(value).__name__} cannot be used as a value", "make it a number, a text or a list"
        )

    def _key(self, key: Any) -> Any:
        return as_text(self.take(key)) if isinstance(key, tuple) else self.take(key)


def collected(items: Iterable[Any]) -> list[Any]:
    """Each result of `map` may be within the limit while all of them together are far beyond it."""
    found, total, most = [], 0, limits.SIZE.value
    for item in items:
        total += limits.VALUE_WEIGHT + (len(item) if isinstance(item, str | list) else 0)
        if total > most:
            raise limits.SIZE.exceeded(total, "the result has at least")
        found.append(item)
    return found


def weight(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    weigher = _Weigher()
    weigher.take(value)
    return weigher.weight


def check_growth(name: str, subject: Any, args: list[Any]) -> None:
    """Refuse a result that would be too large before it is made."""
    numbers = [abs(arg) for arg in args if isinstance(arg, int)]
    longest = max((weight(arg) for arg in args if isinstance(arg, str | dict)), default=0)
    length = len(subject) if isinstance(subject, Sized) else 1
    if name in _PADDING:
        times = (
            subject.count("\n") + subject.count("\t") + 1 if isinstance(subject, str) else limits.VALUE_WEIGHT
        )
        size = max([longest, *numbers]) * (1000 if name == "round" else times)
    elif name in ("format", "format_map"):
        layout = str(subject)
        specs = " ".join(re.findall(r"%[^a-zA-Z%]*|:[^{}]*\}", layout))
        widths = [int(digits[:19]) for digits in re.findall(r"\d+", specs)]
        starred = numbers if re.search(r"%\.?\*|:[^{}]*\{", layout) else []
        size = sum(widths) + max([longest, *starred]) * (layout.count("%") + layout.count("{"))
    elif name == "replace" and args:
        size = str(subject).count(str(args[0])) * longest
    elif name == "join" and isinstance(subject, str) and args and isinstance(args[0], Sized):
        size = length * len(args[0])
    else:
        size = length * longest
    limits.SIZE.check(size, "the result would have")
