"""Converts frozen dataclasses to JSON values and back.

Fields at their default are left out and unknown keys are ignored, so adding a field needs no migration.
The text is left to `json`: msgspec's own parser refuses the NaN and the lone surrogates that records hold.
"""

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_PLAIN = (str, int, float, bool, type(None))


def encode(value: Any) -> Any:
    """Return the JSON value, without fields at their default. msgspec would keep those of a dataclass."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    kind: type = type(value)
    return {
        name: encode(item) for name, default in _defaults(kind) if (item := getattr(value, name)) != default
    }


def decode(kind: type[T], data: Any) -> T:
    """Return `data` as a `kind`. Raises ValueError, which names the field, where a type is wrong."""
    try:
        return msgspec.convert(data, kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def prepare(*kinds: type) -> None:
    """Work out now how to decode these, so that forked processes need not each do so."""
    for kind in kinds:
        msgspec.json.Decoder(kind)


@cache
def _defaults(kind: type) -> tuple[tuple[str, object], ...]:
    return tuple(
        (f.name, f.default if f.default_factory is dataclasses.MISSING else f.default_factory())
        for f in dataclasses.fields(kind)
    )
