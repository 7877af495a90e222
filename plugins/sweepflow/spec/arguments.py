"""`args`: a mapping written as a program's arguments."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sweepflow.spec import convert
from sweepflow.spec.values import Raw, as_text, is_bool, is_unset, scalar

Style = frozenset[str]

_WORD = convert.choice("plain", "equals", "hydra", "dotted", "booleans")
_HYDRA_BARE = re.compile(r"[\w/+.%*@?|:$-]+", re.ASCII).fullmatch


def style(value: Any) -> Style:
    return frozenset(map(_WORD, convert.flat(value)))


def overlay(base: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """Mappings merge by key, and anything else replaces. A null inside a mapping removes what it covers."""
    result = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(below := result.get(key), dict):
            merged = overlay(below, value)
            value = {k: v for k, v in merged.items() if not (is_unset(v) and k in value and k in below)}
        result[key] = value
    return result


def words(args: Mapping[Any, Any], style: Style) -> list[Any]:
    """The arguments, not yet quoted. A nested list of texts is one word made of those parts."""
    pairs = _dotted(args, "") if style & {"dotted", "hydra"} else args.items()
    result: list[Any] = []
    for key, value in pairs:
        if is_unset(value):
            continue
        name = as_text(key)
        if "hydra" in style:
            result.append([f"{name}=", value if isinstance(value, Raw) else _hydra(value)])
        else:
            result += _option(name if name.startswith("-") else f"--{name}", value, style)
    return result


def _option(flag: str, value: Any, style: Style) -> list[Any]:
    if isinstance(value, list):
        items = [item if isinstance(item, str) else as_text(item) for item in value if not is_unset(item)]
        return [flag, *items] if items else []
    if is_bool(value) and "booleans" not in style:
        return [flag] if value else []
    return [[f"{flag}=", as_text(value)]] if "equals" in style else [flag, as_text(value)]


def _dotted(args: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in args.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{as_text(key)}.")
        else:
            yield prefix + as_text(key), value


def _hydra(value: Any) -> str:
    """Hydra parses each value again: a bare comma would start a sweep, and a bare '007' be a number."""
    if isinstance(value, list):
        return "[" + ",".join(map(_hydra, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_text(key)}:{_hydra(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str) or (_HYDRA_BARE(value) and isinstance(scalar(value), str)):
        return as_text(value)
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (found[2] and '\\"'), value) + '"'
