"""Each kind of value that a key takes. A mistake's message here continues the name of the key."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sweepflow.errors import UsageError
from sweepflow.spec.parse.problems import Mistake, suggest
from sweepflow.spec.parse.values import as_text, is_bool, is_number, is_unset, scalar, shown

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_AMOUNT = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
STOP_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "URG", "XCPU")
# As for `sbatch --time`: days-hours, then minutes and seconds.
_CLOCK = re.compile(r"(\d{1,6})-(\d{1,6})(?::(\d{1,6})(?::(\d{1,6}))?)?").fullmatch
_DURATION_FIX = "write it like 45s, 90m, 1h30m, 1:30:00 or 2-00:00:00"


def boolean(value: Any) -> bool:
    if is_bool(value) or (is_number(value) and value in (0, 1)):
        return bool(value)
    if isinstance(value, str) and value.strip().lower() in _BOOLEANS:
        return _BOOLEANS[value.strip().lower()]
    raise Mistake(f"must be true or false, not {shown(value)}", "write true or false")


def condition(value: Any) -> bool:
    """Return whether an `if` holds: as in Python, except that the word `no` means no."""
    return _BOOLEANS.get(value.strip().lower(), bool(value)) if isinstance(value, str) else bool(value)


def refuse_decimal_comma(value: Any) -> None:
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+,\d+(?:[eE][-+]?\d+|\s*[a-zA-Z]*)", value.strip()):
        fix = f"write {value.replace(',', '.')}"
        if re.search(r"(?<!^0),\d{3}\b", value):
            fix += f", or {value.replace(',', '')} if the comma separates thousands"
        raise Mistake(f"is {shown(value)}, a number with a decimal comma", fix)


def number(value: Any) -> float:
    refuse_decimal_comma(value)
    found = scalar(value.strip()) if isinstance(value, str) else value
    if not is_number(found) or abs(found) > 1e15 or math.isnan(found):
        raise Mistake(f"must be a number, not {shown(value)}", "write a number, such as 2")
    return float(found)


def count(value: Any) -> int:
    found = number(value)
    if found < 0 or not found.is_integer():
        raise Mistake(f"must be a whole number from 0 up, not {shown(value)}", "write one, such as 2")
    return int(found)


def positive_count(value: Any) -> int:
    if not (found := count(value)):
        raise Mistake("must be at least 1", "write 1 or more, or leave it out")
    return found


def ratio(value: Any) -> float:
    """Return a number, which may also be written as 25% or 1/4."""
    if not isinstance(value, str):
        return number(value)
    if parts := re.fullmatch(r"\s*(\d{1,6}) ?/ ?([1-9]\d{0,5})\s*", value, re.ASCII):
        return int(parts[1]) / int(parts[2])
    return number(value[:-1]) / 100 if value.endswith("%") else number(value)


def fraction(value: Any) -> float:
    if not 0 <= (found := ratio(value)) <= 1:
        raise Mistake(f"must lie between 0 and 1, not at {shown(value)}", "write 0.5 for half of the job")
    return found


def seconds(value: Any) -> float:
    """Return a duration in seconds. It must name its unit. Keys and flags share this grammar."""
    refuse_decimal_comma(value)
    text = as_text(value).strip().lower()
    if text == "0":
        return 0.0
    if is_number(scalar(text)):
        raise Mistake(
            f"needs a unit: {text} could be seconds, minutes or hours", f"write {text}s, {text}m or {text}h"
        )
    if short := re.fullmatch(r"(\d+):(\d\d?)", text):
        minutes = f"{int(short[1][-9:])}m" + (f"{int(short[2])}s" if int(short[2]) else "")
        raise Mistake(f"is ambiguous: {text} could be minutes or hours", f"write {minutes} or {text}:00")
    if clock := _CLOCK(text if "-" in text else f"0-{text}"):
        return float(
            sum(int(n or 0) * unit for n, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
        )
    if len(text) < 100 and re.fullmatch(rf"(?:{_AMOUNT}\s*[a-z]+\s*)+", text):
        parts = re.findall(rf"{_AMOUNT}\s*([a-z]+)", text)
        if all(unit in _SECONDS for _, unit in parts):
            return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    raise Mistake(f"must be a duration, not {shown(value)}", _DURATION_FIX)


def positive_seconds(value: Any) -> float:
    if not (found := seconds(value)):
        raise Mistake("must be longer than 0", "leave it out for no limit")
    return found


def hours(value: Any) -> float:
    """Return the hours of a plain number, or of a duration."""
    if not is_number(scalar(as_text(value).strip())):
        return seconds(value) / 3600
    if (found := number(value)) < 0:
        raise Mistake(f"cannot be negative, and is {shown(value)}", "write hours, or a duration such as 90m")
    return found


def duration_seconds(text: str) -> float:
    """Return the seconds of a duration typed on the command line, or raise `UsageError`."""
    try:
        return seconds(text)
    except Mistake as mistake:
        raise UsageError(f"the time {mistake.message}", mistake.fix) from None


def size(value: Any) -> int:
    """Return the bytes of a size such as 200MB or 1.5GiB."""
    refuse_decimal_comma(value)
    text = as_text(value).strip().lower()
    if text == "0":
        return 0
    found = len(text) < 40 and re.fullmatch(rf"{_AMOUNT}\s*(?:b|([kmgt])(i?)b?)", text)
    if not found:
        raise Mistake(f"must be a size with a unit, not {shown(value)}", "write it like 200MB or 1.5GiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


def text(value: Any) -> str:
    if isinstance(value, list | dict) or value is None:
        raise Mistake(
            f"must be text, not {shown(value)}", "write one value, in quotes if it holds ': ' or brackets"
        )
    return str(as_text(value))


def stop_signal(value: Any) -> str:
    """Return the signal's name in capitals, without "SIG". Numbers are refused: they differ by machine."""
    name = text(value).strip().upper().removeprefix("SIG")
    if name not in STOP_SIGNALS:
        fix = f"name a signal that a program can catch: {', '.join(STOP_SIGNALS)}"
        raise Mistake(f"cannot be {shown(value)}", fix)
    return name


def mapping(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise Mistake(
            f"must be a mapping, not {shown(value)}", "write 'name: value', with a space after the colon"
        )
    return value


@dataclass(frozen=True, slots=True)
class OneOf:
    """Accepts one of some words, in any case."""

    words: tuple[str, ...]

    def __call__(self, value: Any) -> str:
        if (word := text(value).lower()) not in self.words:
            raise Mistake(f"cannot be {shown(value)}", suggest(word, self.words))
        return word


def choice(*words: str) -> OneOf:
    return OneOf(words)


def flat(value: Any) -> Iterator[Any]:
    """Yield the items of a list at any depth. Anything else is a list of one, and null is none."""
    if isinstance(value, list):
        for item in value:
            yield from flat(item)
    elif not is_unset(value):
        yield value


def fields(value: dict[Any, Any], known: Collection[str]) -> dict[str, Any]:
    """Return the keys that are set in a small mapping, all of which must be known."""
    for key in value:
        if key not in known:
            raise Mistake(f"has an unknown key {shown(key)}", suggest(as_text(key), known))
    return {key: item for key, item in value.items() if not is_unset(item)}


def named(key: str, convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert, with the key's name in front of the message of a mistake."""
    try:
        return convert(value)
    except Mistake as mistake:
        mistake.message = f"'{key}' {mistake.message}"
        raise
