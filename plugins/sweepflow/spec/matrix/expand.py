"""Expands a `matrix`, with its `exclude` and `include`, to a list of points."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweepflow.spec.expr.scope import Scope
from sweepflow.spec.expr.template import Template, compile_value, constant
from sweepflow.spec.matrix import points, sampling
from sweepflow.spec.matrix.points import NO_AXES, TRIAL, Point, SearchSpace, identity
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.document import Sources
from sweepflow.spec.parse.problems import Abandoned, Mistake, Problems, TooLarge, suggest
from sweepflow.spec.parse.values import NOTHING, Place, as_text, place_of, shown
from sweepflow.spec.schema import convert


class AxisChoice(NamedTuple):
    """One value of one axis, and its position there."""

    axis: str
    value: Any
    position: int
    # For a bound mapping: the position of each key's value.
    keys: dict[Any, int] | None = None
    # For the number of a TPE trial: what is chosen for it.
    space: SearchSpace | None = None


# One step along an axis. A `zip` takes several axes along at once.
Option = tuple[AxisChoice, ...]


def options(name: str, value: Any) -> list[Option]:
    """Return the alternatives that one key of a grid offers."""
    if name == "zip":
        return _zipped(value)
    if sampling.is_sample(name, value):
        return list(convert.named(name, _sampled, value))
    values = value if isinstance(value, list) else [] if value is NOTHING else [value]
    limits.JOBS.check(sum(map(_width, values)), "the plan would have at least")
    _refuse_repeats(name, values)
    scalars = _key_positions(values)
    found: list[Option] = []
    for i, item in enumerate(values):
        found += _bound(name, item, i, scalars) if isinstance(item, dict) else [(AxisChoice(name, item, i),)]
    return found


def _sampled(value: dict[Any, Any]) -> list[Option]:
    sample = sampling.Sample.of(value)
    if sample.method == "random":
        return _rows(sample.rows())
    space = sample.space()
    return [(AxisChoice(TRIAL, trial, trial, space=space),) for trial in range(sample.count)]


def _rows(rows: list[dict[str, Any]]) -> list[Option]:
    return [tuple(single(axis, item, i) for axis, item in row.items()) for i, row in enumerate(rows)]


def _width(value: Any) -> int:
    return math.prod(len(v) for v in value.values() if isinstance(v, list)) if isinstance(value, dict) else 1


class Sharing:
    """Finds the names that several axes claim. A bound key among them keeps only its dotted name."""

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
    """Return the point that has these values."""
    space = next((choice.space for choice in row if choice.space), None)
    point = Point({}, {}, {}, space)
    for axis, value, position, keys, _ in row:
        if axis in point.index:
            raise _given_twice(axis, space)
        point.index[axis] = position
        if keys is None:
            point.axes[axis] = value
            continue
        point.wholes[axis] = value
        for key, item in value.items():
            name = f"{axis}.{as_text(key)}" if as_text(key) in shared else as_text(key)
            point.axes[name], point.index[name] = item, keys[key]
    for axis in space.chosen if space else ():
        if axis in point.index:
            raise _given_twice(axis, space)
    return point


def _given_twice(axis: str, space: SearchSpace | None) -> Mistake:
    if space and axis == TRIAL:
        return Mistake(f"the axis '{TRIAL}' numbers the trials of 'method: tpe'", "give yours another name")
    return Mistake(
        f"the axis '{axis}' is given twice, once under 'zip', 'sample' or 'from'", "keep one of them"
    )


def _refuse_repeats(name: str, values: list[Any]) -> None:
    seen = set()
    for value in values:
        if (text := identity(value)) in seen:
            fix = "remove one; two equal jobs would share a folder"
            raise Mistake(f"the axis '{name}' has the value {shown(value)} twice", fix)
        seen.add(text)


def _key_positions(values: list[Any]) -> dict[Any, dict[str, int]]:
    """Return, for each key that is never a list, its distinct values in order: that is its `index`."""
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
        options.append((AxisChoice(axis, value, position, keys),))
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


def single(axis: str, value: Any, position: int) -> AxisChoice:
    return AxisChoice(
        axis, value, position, dict.fromkeys(value, position) if isinstance(value, dict) else None
    )


@dataclass(frozen=True, slots=True)
class Matrix:
    """A matrix as the file has it: each grid's axes, or one expression for a whole grid."""

    grids: list[dict[str, Template] | Template]
    place: Place

    @classmethod
    def of(cls, matrix: Any, place: Place, problems: Problems) -> "Matrix":
        grids: list[dict[str, Template] | Template] = []
        listed = isinstance(matrix, list)
        for i, grid in enumerate(matrix if listed else [matrix]):
            at = place_of(matrix, i, place) if listed else place
            if not isinstance(grid, dict):
                grids.append(compile_value(grid, at))
                continue
            axes = {
                as_text(k): compile_value(v, place_of(grid, k, at)) for k, v in grid.items() if v is not None
            }
            for name, axis in axes.items():
                if axis.written == []:
                    problems.warn(
                        axis.place, f"the axis '{name}' has no values, so there are no jobs", "add some"
                    )
            grids.append(axes)
        if matrix == []:
            problems.warn(place, "the matrix is empty, so there are no jobs", "add axes, or remove it")
        return cls(grids, place)

    @property
    def templates(self) -> Iterator[Template]:
        for grid in self.grids:
            yield from grid.values() if isinstance(grid, dict) else [grid]


class Expansion:
    """Expands the matrices of one plan, counting as it goes."""

    def __init__(self, sources: Sources, problems: Problems) -> None:
        self._sources = sources
        self._problems = problems
        self._count = 0
        self._most = limits.JOBS.value

    def points(
        self,
        matrix: Matrix | None,
        exclude: list[Template],
        include: list[Template],
        scope: Callable[[Point], Scope],
    ) -> list[Point]:
        found = [] if matrix or include else [NO_AXES]
        self._count += len(found)
        for written in matrix.grids if matrix else ():
            for axes in [written] if isinstance(written, dict) else _computed(written, scope(NO_AXES)):
                found += self._grid(axes, scope, matrix.place if matrix else self._problems.whole_file)
        _refuse_two_searches(found)
        if exclude:
            found = self._without(found, exclude, scope(NO_AXES))
        if include:
            added = [entry for entry, _ in _mappings("include", include, scope(NO_AXES))]
            self._admit(len(added), None)
            self._count += len(added)
            found += _included(added, found)
        self._admit(0, None)
        return found

    def _admit(self, more: int, place: Place | None) -> None:
        if self._count + more > self._most:
            raise limits.JOBS.exceeded(self._count + more, "the plan would have at least", place)

    def _grid(self, axes: dict[str, Template], scope: Callable[[Point], Scope], place: Place) -> list[Point]:
        fixed = self._fixed(axes, scope)
        if not all(fixed.values()):
            return []
        self._admit(math.prod(map(len, fixed.values())), place)
        rows: list[Option] = [()]
        sharing = Sharing()
        for name, axis in axes.items():
            shared, seen = sharing.shared, [fixed[name]] if name in fixed else []
            grown: list[Option] = []
            for row in rows:
                if name not in fixed:
                    seen.append(self._options(name, axis, scope(point_of(row, shared))))
                self._admit(len(grown) + len(seen[-1]), place)
                grown += [row + option for option in seen[-1]]
            sharing.add(itertools.chain.from_iterable(seen))
            rows = grown
        self._count += len(rows)
        shared = sharing.shared
        return [point_of(row, shared) for row in rows]

    def _fixed(self, axes: dict[str, Template], scope: Callable[[Point], Scope]) -> dict[str, list[Option]]:
        """Return the axes that use no other, which give the count, by following each one's first value."""
        fixed: dict[str, list[Option]] = {}
        row: Option = ()
        sharing, failed = Sharing(), False
        for name, axis in axes.items():
            here = scope(point_of(row, sharing.shared))
            try:
                found = self._options(name, axis, here)
            except TooLarge:
                raise
            except Mistake as mistake:
                # It may only be missing the axis that failed before it.
                if not (failed and here.varies):
                    self._problems.report(mistake)
                failed = True
                continue
            if not here.varies:
                fixed[name] = found
            if not found:
                break
            sharing.add(found)
            row += found[0]
        if failed:
            raise Abandoned
        return fixed

    def _options(self, name: str, axis: Template, scope: Scope) -> list[Option]:
        try:
            value = scope.early(name, axis)
            if name == "from" and isinstance(value, str) and value.lower().endswith((".csv", ".tsv")):
                return _rows(self._sources.table(value, axis.place))
            return options(name, value)
        except Mistake as mistake:
            raise mistake.at(axis.place, name) from None

    def _without(self, found: list[Point], exclude: list[Template], scope: Scope) -> list[Point]:
        groups = points.grouped(found)
        dropped: set[int] = set()
        for entry, place in _mappings("exclude", exclude, scope):
            wanted = points.pattern(entry, groups)
            if not wanted:
                raise Mistake(
                    "an empty entry of 'exclude' would drop every job", "name an axis and a value", place
                )
            for name in wanted:
                if any(group.sample.space and name in group.sample.space.chosen for group in groups):
                    message = f"'exclude' cannot use '{name}', which is chosen only when a trial starts"
                    raise Mistake(message, "narrow its range, or use 'method: random'", place)
            matches = [position for group in groups for position in group.find(wanted)]
            dropped.update(matches)
            if not matches and found:
                odd = [name for name in wanted if not any(group.sample.reader(name) for group in groups)]
                fix = "check its values, or remove it"
                fix = (
                    f"there is no axis '{odd[0]}'; {suggest(odd[0], points.axis_names(groups))}"
                    if odd
                    else fix
                )
                self._problems.warn(place, f"this entry of 'exclude' matches no job: {shown(entry)}", fix)
        return [point for position, point in enumerate(found) if position not in dropped]


def _refuse_two_searches(found: list[Point]) -> None:
    spaces = list({id(point.space): point.space for point in found if point.space}.values())
    if any(space != spaces[0] for space in spaces):
        message = "the samples with 'method: tpe' differ within one entry, which has one search"
        raise Mistake(message, "give each its own entry under 'jobs'")


def _computed(written: Template, scope: Scope) -> Iterator[dict[str, Template]]:
    for grid, place in _mappings("matrix", [written], scope):
        yield {as_text(name): constant(values, place) for name, values in grid.items() if values is not None}


def _mappings(key: str, entries: list[Template], scope: Scope) -> Iterator[tuple[dict[Any, Any], Place]]:
    for entry in entries:
        try:
            found = [
                convert.named(key, convert.mapping, item) for item in convert.flat(scope.early(key, entry))
            ]
        except Mistake as mistake:
            raise mistake.at(entry.place) from None
        yield from ((item, entry.place) for item in found)


def _included(include: list[dict[Any, Any]], found: list[Point]) -> list[Point]:
    """Return the points of `include`. A value keeps its `index` in the grid, and a new one comes last."""
    positions: dict[str, dict[str, int]] = {}
    for point in found:
        for name, value in (*point.axes.items(), *point.wholes.items()):
            positions.setdefault(name, {}).setdefault(identity(value), point.index[name])
    order = {name: rank for rank, name in enumerate(dict.fromkeys(n for point in found for n in point.index))}
    ends = {name: max(seen.values()) + 1 for name, seen in positions.items()}
    shared = frozenset(name.partition(".")[2] for name in positions)
    added = []
    for entry in include:
        row = []
        # In the grid's order, so that the point keeps its id when it moves into the grid.
        for name in sorted(entry, key=lambda name: order.get(as_text(name), len(order))):
            axis, value = as_text(name), entry[name]
            position = positions.setdefault(axis, {}).setdefault(identity(value), ends.get(axis, 0))
            ends[axis] = max(ends.get(axis, 0), position + 1)
            row.append(single(axis, value, position))
        sharing = Sharing()
        sharing.add([tuple(row)])
        added.append(point_of(tuple(row), shared | sharing.shared))
    return added
