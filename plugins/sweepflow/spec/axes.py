"""The ways along one axis of a matrix, and the point that a way along each axis leads to."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sweepflow.spec import convert, limits, sampling
from sweepflow.spec.points import Point, identity
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import NOTHING, as_text, shown


class Choice(NamedTuple):
    axis: str
    value: Any
    position: int
    # For a bound mapping: the position of each key's value.
    keys: dict[Any, int] | None = None


# One step along an axis. A `zip` takes several axes along at once.
Option = tuple[Choice, ...]


def options(name: str, value: Any) -> list[Option]:
    if name == "zip":
        return _zipped(value)
    if sampling.is_sample(name, value):
        rows = convert.named(name, sampling.rows, value)
        return [tuple(single(axis, item, i) for axis, item in row.items()) for i, row in enumerate(rows)]
    values = value if isinstance(value, list) else [] if value is NOTHING else [value]
    limits.JOBS.check(sum(map(_width, values)), "the plan would have at least")
    _refuse_repeats(name, values)
    scalars = _key_positions(values)
    found: list[Option] = []
    for i, item in enumerate(values):
        found += _bound(name, item, i, scalars) if isinstance(item, dict) else [(Choice(name, item, i),)]
    return found


def _width(value: Any) -> int:
    return math.prod(len(v) for v in value.values() if isinstance(v, list)) if isinstance(value, dict) else 1


class Sharing:
    """Which names more than one axis of a grid claims. A bound key among them keeps only its dotted name."""

    def __init__(self) -> None:
        self._claims: set[tuple[str, str | None]] = set()

    def add(self, options: Iterable[Option]) -> None:
        for option in options:
            for choice in option:
                self._claims.add((choice.axis, None))
                self._claims.update((as_text(key), choice.axis) for key in choice.keys or ())

    @property
    def shared(self) -> frozenset[str]:
        return frozenset(name for name, n in Counter(name for name, _ in self._claims).items() if n > 1)


def point_of(row: Option, shared: frozenset[str]) -> Point:
    point = Point({}, {}, {})
    for axis, value, position, keys in row:
        if axis in point.index:
            raise Mistake(
                f"the axis '{axis}' is given twice, once under 'zip' or 'sample'", "keep one of them"
            )
        point.index[axis] = position
        if keys is None:
            point.axes[axis] = value
            continue
        point.wholes[axis] = value
        for key, item in value.items():
            name = f"{axis}.{as_text(key)}" if as_text(key) in shared else as_text(key)
            point.axes[name], point.index[name] = item, keys[key]
    return point


def _refuse_repeats(name: str, values: list[Any]) -> None:
    seen = set()
    for value in values:
        if (text := identity(value)) in seen:
            fix = "remove one; two equal jobs would share a folder"
            raise Mistake(f"the axis '{name}' has the value {shown(value)} twice", fix)
        seen.add(text)


def _key_positions(values: list[Any]) -> dict[Any, dict[str, int]]:
    """For each key that is never a list, its distinct values in order: that is its `index`."""
    mappings = [value for value in values if isinstance(value, dict)]
    listed = {key for mapping in mappings for key, item in mapping.items() if isinstance(item, list)}
    positions: dict[Any, dict[str, int]] = {}
    for mapping in mappings:
        for key in mapping.keys() - listed:
            seen = positions.setdefault(key, {})
            seen.setdefault(identity(mapping[key]), len(seen))
    return positions


def _bound(
    axis: str, mapping: dict[Any, Any], position: int, scalars: dict[Any, dict[str, int]]
) -> list[Option]:
    columns = []
    for key, item in mapping.items():
        if isinstance(item, list):
            _refuse_repeats(f"{axis}.{as_text(key)}", item)
            columns.append(list(enumerate(item)))
        else:
            columns.append([(scalars[key][identity(item)] if key in scalars else 0, item)])
    options: list[Option] = []
    for picks in itertools.product(*columns):
        pairs = list(zip(mapping, picks, strict=True))
        value, keys = {key: item for key, (_, item) in pairs}, {key: i for key, (i, _) in pairs}
        options.append((Choice(axis, value, position, keys),))
    return options


def _zipped(value: Any) -> list[Option]:
    lists = {
        as_text(name): values if isinstance(values, list) else [values]
        for name, values in convert.named("zip", convert.mapping, value).items()
        if values is not None
    }
    if len({len(values) for values in lists.values()}) > 1:
        lengths = ", ".join(f"'{name}' has {len(values)}" for name, values in lists.items())
        raise Mistake(f"the lists under 'zip' differ in length: {lengths}", "make them equally long")
    limits.JOBS.check(max(map(len, lists.values()), default=0), "the plan would have at least")
    return [
        tuple(single(name, item, i) for name, item in zip(lists, row, strict=True))
        for i, row in enumerate(zip(*lists.values(), strict=True))
    ] or ([] if lists else [()])


def single(axis: str, value: Any, position: int) -> Choice:
    return Choice(axis, value, position, dict.fromkeys(value, position) if isinstance(value, dict) else None)
