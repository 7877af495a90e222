"""The points of a matrix, and finding them by their values without a scan."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweepflow.plan import Distribution
from sweepflow.spec.parse.values import as_text, is_bool, is_number, scalar, shown

# The axis that numbers the slots of a TPE sample, from 0.
TRIAL = "trial"


@dataclass(frozen=True, slots=True)
class SearchSpace:
    """The axes of a TPE sample, whose values are chosen when a trial starts."""

    chosen: Mapping[str, Distribution]
    seed: int
    # For each axis, values as they were typed: all its choices, or one value from its range.
    typed: Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Point:
    """One combination of axis values."""

    # The plain axes, and the keys of the bound mappings.
    axes: dict[str, Any]
    # The bound mappings themselves.
    wholes: dict[str, dict[Any, Any]]
    index: dict[str, int]
    # Set for a slot of a TPE sample. Its axes are not among `axes`, where `trial` stands for them.
    space: SearchSpace | None = None

    @property
    def trial(self) -> int | None:
        return self.axes[TRIAL] if self.space else None

    @property
    def chosen(self) -> dict[str, Any]:
        """An example of a value for each axis that TPE chooses."""
        return {axis: values[0] for axis, values in self.space.typed.items()} if self.space else {}

    def chooses(self, name: str) -> bool:
        """Return whether the name stands for a value that TPE chooses."""
        return bool(self.space) and name not in self.index and name in with_bound_keys(self.chosen)

    def reader(self, name: str) -> Callable[["Point"], Any] | None:
        """Return a function that gets `lr`, `opt` or `opt.lr` from points with this one's axes."""
        if name in self.axes:
            return lambda point: point.axes[name]
        if name in self.wholes:
            return lambda point: point.wholes[name]
        axis, _, key = name.partition(".")
        if key in self.wholes.get(axis, ()):
            return lambda point: point.wholes[axis].get(key)
        return None

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name}: {shown(value)}" for name, value in self.axes.items()) + "}"


NO_AXES = Point({}, {}, {})


def with_bound_keys(axes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the axes, and the keys of those that are mappings, which go by their own names too."""
    inner = {
        as_text(key): item
        for value in axes.values()
        if isinstance(value, dict)
        for key, item in value.items()
    }
    return inner | dict(axes)


def identity(value: Any) -> str:
    """Return a text that is equal for values that print the same, whatever the order of their keys."""
    if isinstance(value, dict):
        return as_text(dict(sorted(value.items(), key=lambda pair: as_text(pair[0]))))
    return as_text(value)


def labels(axes: Mapping[str, Any]) -> dict[str, str]:
    """Return each axis value as it was typed."""
    return {str(axis): str(as_text(value)) for axis, value in axes.items()}


def _meaning(value: Any) -> Any:
    """Return what is equal between `1e-5` and `0.00001`."""
    if isinstance(value, list):
        return tuple(map(_meaning, value))
    if isinstance(value, dict):
        return frozenset((as_text(key), _meaning(item)) for key, item in value.items())
    value = scalar(value) if isinstance(value, str) and is_number(scalar(value)) else value
    return (bool, bool(value)) if is_bool(value) else value


class _Column:
    """One axis of a group of points."""

    def __init__(self, values: list[Any]) -> None:
        self.texts = [identity(value) for value in values]
        distinct = dict(zip(self.texts, values, strict=True))
        self._exact = distinct.keys()
        self._alike: dict[Any, list[str]] = {}
        for text, value in distinct.items():
            self._alike.setdefault(_meaning(value), []).append(text)

    def spellings(self, value: Any) -> list[str]:
        """Return the same spelling if the axis has it, so `3.10` never finds `3.1`; else any equal value."""
        text = identity(value)
        return [text] if text in self._exact else self._alike.get(_meaning(value), [])


class Group:
    """Points that have the same axes."""

    def __init__(self, points: list[Point], positions: list[int]) -> None:
        self.sample = points[0]
        self._points = points
        self._positions = positions
        self._columns: dict[str, _Column | None] = {}
        self._tables: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}

    def _column(self, name: str) -> _Column | None:
        if name not in self._columns:
            read = self.sample.reader(name)
            self._columns[name] = _Column([read(point) for point in self._points]) if read else None
        return self._columns[name]

    def find(self, wanted: Mapping[str, Iterable[Any]]) -> list[int]:
        """Return the positions of the points that have, on each named axis, one of the values given."""
        if not wanted:
            return self._positions
        columns, choices = [], []
        for name, values in wanted.items():
            if (column := self._column(name)) is None:
                return []
            columns.append(column.texts)
            choices.append({text for value in values for text in column.spellings(value)})
        names = tuple(wanted)
        if (table := self._tables.get(names)) is None:
            table = self._tables[names] = {}
            for position, key in zip(self._positions, zip(*columns, strict=True), strict=True):
                table.setdefault(key, []).append(position)
        keys: Iterable[tuple[str, ...]] = itertools.product(*choices)
        if math.prod(map(len, choices)) > len(table):
            keys = [key for key in table if all(map(set.__contains__, choices, key))]
        return [position for key in keys for position in table.get(key, ())]


def grouped(points: Sequence[Point]) -> list[Group]:
    """Group the points by the axes that they have."""
    positions: dict[tuple[tuple[str, ...], ...], list[int]] = {}
    for position, point in enumerate(points):
        positions.setdefault((tuple(point.axes), tuple(point.wholes)), []).append(position)
    return [Group([points[i] for i in found], found) for found in positions.values()]


def axis_names(groups: Iterable[Group]) -> list[str]:
    return list(
        dict.fromkeys(name for group in groups for name in (*group.sample.axes, *group.sample.wholes))
    )


def pattern(written: Mapping[Any, Any], groups: list[Group]) -> dict[str, list[Any]]:
    """Read an `exclude` entry or a `where`. A list is a choice of values, or one value that is a list."""
    return {
        name: [value, *value] if isinstance(value, list) else [value]
        for name, value in _dotted(written, groups)
    }


def _dotted(written: Mapping[Any, Any], groups: list[Group]) -> Iterator[tuple[str, Any]]:
    for key, value in written.items():
        name = as_text(key)
        if isinstance(value, dict) and value and any(name in group.sample.wholes for group in groups):
            yield from ((f"{name}.{as_text(inner)}", item) for inner, item in value.items())
        else:
            yield name, value
