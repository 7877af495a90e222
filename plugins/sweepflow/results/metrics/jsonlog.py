"""Metrics in JSON: one object, a list of them, one a line, or a Hugging Face trainer's state."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sweepflow.results.metrics.readings import Readings, Row, Unreadable, number_in, readings_of

_SPACE = re.compile(r"\s*")
# What a trainer logs about itself, rather than about the model.
_MACHINERY = re.compile(r".*(runtime|_per_second|_time)|total_flos|learning_rate|grad_norm|num_\w*tokens\w*")


def read_json(text: str, *, growing: bool) -> Readings:
    values = list(_values(text, growing))
    if len(values) == 1 and isinstance(values[0], dict) and isinstance(values[0].get("log_history"), list):
        return readings_of(
            {name: value for name, value in row.items() if not _MACHINERY.fullmatch(name)}
            for row in _rows(values[0]["log_history"])
        )
    return readings_of(_rows(values))


def _values(text: str, growing: bool) -> Iterator[Any]:
    """Only a job that still runs may have half a line at the end."""
    decoder, at = json.JSONDecoder(object_pairs_hook=_once_each, parse_int=float), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            if growing and "\n" not in text[space.end() :]:
                return
            raise Unreadable(f"line {error.lineno} is not whole JSON ({error.msg})") from None
        yield value


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key.strip(), value) is not value and found[key.strip()] != value:
            raise Unreadable(f"it gives {key} twice, with different values")
    return found


def _rows(values: list[Any]) -> Iterator[Row]:
    for value in values:
        if isinstance(value, list):
            yield from _rows(value)
        elif isinstance(value, dict):
            yield from _rows_in(value)


def _rows_in(mapping: dict[str, Any]) -> Iterator[Row]:
    """Lists are histories, as Keras writes them. The plain values come last, so they are the final ones."""
    leaves = dict(_leaves(mapping, ""))
    lists = {name: value for name, value in leaves.items() if isinstance(value, list)}
    for values in lists.values():
        yield from _rows([each for each in values if isinstance(each, dict)])
    for place in range(max(map(len, lists.values()), default=0)):
        yield _numbers({name: values[place] for name, values in lists.items() if place < len(values)})
    yield _numbers(leaves)


def _leaves(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _numbers(values: dict[str, Any]) -> Row:
    read = {name: number_in(value) if isinstance(value, str) else value for name, value in values.items()}
    return {name: value for name, value in read.items() if isinstance(value, float)}
