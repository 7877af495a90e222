"""Metrics in JSON: one object, a list of them, one a line, or a Hugging Face trainer's state."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweepflow.results.metrics.jsontext import values_in
from sweepflow.results.metrics.readings import Readings, Row, number_in, readings_of

# A longer key is data, such as a prompt. Each value beneath it would get a copy.
_LONGEST_NAME = 200
# What a trainer logs about itself, rather than about the model.
_MACHINERY = re.compile(r".*(runtime|_per_second|_time)|total_flos|learning_rate|grad_norm|num_\w*tokens\w*")


def read_json(text: str, *, growing: bool) -> Readings:
    warnings: list[str] = []
    values = list(values_in(text, growing, warnings))
    is_state = len(values) == 1 and isinstance(values[0], dict)
    rows = _rows(values)
    if is_state and isinstance(history := values[0].get("log_history"), list):
        rows = ({k: v for k, v in row.items() if not _MACHINERY.fullmatch(k)} for row in _rows(history))
    return replace(readings_of(rows), warnings=tuple(warnings))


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
    place = 0
    while lists := {name: values for name, values in lists.items() if place < len(values)}:
        yield _numbers({name: values[place] for name, values in lists.items()})
        place += 1
    yield _numbers(leaves)


def _leaves(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if len(prefix) + len(key) > _LONGEST_NAME:
            continue
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _numbers(values: dict[str, Any]) -> Row:
    read = {name: number_in(value) if isinstance(value, str) else value for name, value in values.items()}
    return {name: value for name, value in read.items() if isinstance(value, float)}
