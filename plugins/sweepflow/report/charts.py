"""The geometry of the page's heat maps, learning curves and scatter plots. Its template draws them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweepflow.metrics import Curve
from sweepflow.report import series, trial_cells, trial_series
from sweepflow.report.cells import NOTHING, cell, main_metrics, setting_of, style_of, varying
from sweepflow.report.labels import elided
from sweepflow.report.model import Row, SearchReport, Table, TrialGroup

WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 440, 230, 52, 10, 428, 204
_LETTER_WIDTH, _MOST_TICKS = 6, 6
_MOST_POINTS = 200
_MOST_LINES = 100
_MOST_DOTS = 2500
# An axis with more values than this is easier to read as a scatter plot than as a heat map.
_FEW_VALUES = 6

_Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Patch:
    """One cell of a heat map."""

    text: str
    # From 0 for the worst to 1 for the best; None without a value.
    heat: float | None
    best: bool = False


@dataclass(frozen=True, slots=True)
class HeatMap:
    """One metric over a table's axes."""

    metric: str
    corner: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Patch]]]


@dataclass(frozen=True, slots=True)
class CurveLine:
    """One job's line in a plot."""

    job: str
    colour: int
    points: str
    running: bool


@dataclass(frozen=True, slots=True)
class TrialLine:
    """One trial's line in a plot, or that of the best so far."""

    title: str
    # A trial's state, or `best`.
    look: str
    points: str
    end: _Point


@dataclass(frozen=True, slots=True)
class Dot:
    """One row in a scatter plot."""

    title: str
    x: float
    y: float
    best: bool
    stale: bool


@dataclass(frozen=True, slots=True)
class Plot:
    """One metric against steps, or against an axis."""

    metric: str
    along: str
    # Each tick's place and text.
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    lines: Sequence[CurveLine] = ()
    # Each band's colour and outline.
    bands: Sequence[tuple[int, str]] = ()
    dots: Sequence[Dot] = ()
    trials: Sequence[TrialLine] = ()


def heat_maps(table: Table) -> Iterator[HeatMap]:
    if grid := series.grid_of(table):
        corner = " \\ ".join(filter(None, [" · ".join(grid.down), grid.across]))
        for metric in main_metrics(table, table.metrics, series.MOST_CHARTS)[: series.MOST_CHARTS]:
            patches, empty = _patches(table, metric, grid.at), Patch(NOTHING, None)
            rows = [(line, [patches.get((line, c), empty) for c in grid.columns]) for line in grid.lines]
            yield HeatMap(metric, corner, grid.columns, rows)


def _patches(table: Table, metric: str, at: dict[tuple[str, str], Row]) -> dict[tuple[str, str], Patch]:
    means = {key: row.metrics[metric].mean for key, row in at.items() if metric in row.metrics}
    finite = {key: value for key, value in means.items() if math.isfinite(value)}
    worst, best = min(finite.values(), default=0.0), max(finite.values(), default=0.0)
    if table.goals.get(metric) == "min":
        worst, best = best, worst
    style, decides = style_of(table, metric), metric == table.deciding
    pruned = {key: Patch("pruned", None) for key, row in at.items() if row.pruned}
    return (
        pruned
        | {key: Patch("NaN", None) for key in means}
        | {
            key: Patch(
                f"{value:{style}}" + (" (stale)" if at[key].stale else ""),
                _share(value, worst, best),
                decides and at[key].best,
            )
            for key, value in finite.items()
        }
    )


def scatter_plots(table: Table) -> Iterator[Plot]:
    """Yield the first metric against each axis, where a heat map would not show it well."""
    axes = varying(table)
    many = any(len({row.labels.get(axis) for row in table.all_rows}) > _FEW_VALUES for axis in axes)
    if not table.metrics or len(table.all_rows) > _MOST_DOTS or (series.grid_of(table) and not many):
        return
    metric = table.metrics[0]
    style = style_of(table, metric)
    for axis in axes[: series.MOST_CHARTS]:
        points = series.axis_points(table, metric, axis)
        if not points.rows:
            continue
        places = [math.log10(each) for each in points.places] if points.log else points.places
        xs = _Scale(-0.5, len(points.categories) - 0.5) if points.categories else _Scale.of(places)
        ys = _Scale.of([row.metrics[metric].mean for row in points.rows])
        dots = [
            Dot(
                f"{setting_of(table, row)}: {cell(row, metric, style)}" + (" (stale)" if row.stale else ""),
                round(xs.place(place, LEFT, RIGHT), 1),
                round(ys.place(row.metrics[metric].mean, BOTTOM, TOP), 1),
                row.best,
                bool(row.stale),
            )
            for row, place in zip(points.rows, places, strict=True)
        ]
        yield Plot(metric, axis, _axis_ticks(points, xs), ys.ticks(BOTTOM, TOP), dots=dots)


def _axis_ticks(points: series.AxisPoints, xs: "_Scale") -> list[tuple[float, str]]:
    named: list[tuple[float, str]]
    if points.categories:
        room = (RIGHT - LEFT) // _LETTER_WIDTH // min(len(points.categories), _MOST_TICKS)
        named = [(place, elided(label, room)) for place, label in enumerate(points.categories)]
    elif points.log:
        named = [(power, f"{10.0**power:g}") for power in range(math.ceil(xs.low), math.floor(xs.high) + 1)]
    else:
        return xs.ticks(LEFT, RIGHT)
    every = len(named) // (_MOST_TICKS + 1) + 1
    return [(round(xs.place(place, LEFT, RIGHT), 1), text) for place, text in named[::every]]


def plots(table: Table) -> Iterator[Plot]:
    """Yield a table's learning curves: a line for each job and a band for each row, in the row's colour."""
    rows = series.plotted_rows(table)
    results = [(colour, result) for colour, row in enumerate(rows) for result in row.results]
    for metric in series.curve_metrics(table, rows)[: series.MOST_CHARTS]:
        along = series.usual_along(rows, metric)
        curves = ((colour, each, each.readings.curves.get(metric)) for colour, each in results)
        having = [each for each in curves if each[2] and each[2].along == along][:_MOST_LINES]
        thinned = [_thinned(each.readings.curves[metric]) for _, each, _ in having]
        if not any(thinned):
            continue
        outlines = [_outline(series.counted_curves(row, metric, along)) for row in rows]
        every = [point for points in (*thinned, *outlines) for point in points]
        xs, ys = (_Scale.of([point[side] for point in every]) for side in (0, 1))
        lines = [
            CurveLine(each.job.id, colour, _path(points, xs, ys), each.state == "running")
            for (colour, each, _), points in zip(having, thinned, strict=True)
        ]
        bands = [(colour, _path(points, xs, ys)) for colour, points in enumerate(outlines) if points]
        yield Plot(metric, along, xs.ticks(LEFT, RIGHT), ys.ticks(BOTTOM, TOP), lines, bands)


def search_plots(search: SearchReport) -> Iterator[Plot]:
    """Yield, for each group of trials, their curves with the cuts, and the best score against GPU-hours."""
    for group in search.groups[: series.MOST_CHARTS]:
        metric = " for ".join(filter(None, [search.summary.metric, trial_cells.group_name(group)]))
        yield from _trials_plot(search, group, f"Each trial's {metric}")
        yield from _best_plot(group, f"Best {metric}")


def _trials_plot(search: SearchReport, group: TrialGroup, name: str) -> Iterator[Plot]:
    points = min(_MOST_POINTS, max(_MOST_POINTS * _MOST_LINES // len(group.rows), 8))
    if not (curves := trial_series.trial_curves(group, points)):
        return
    ys = _Scale(*trial_series.value_range(curves, search.summary.direction))
    xs = _Scale.of([float(step) for each in curves for step in each.steps[[0, -1]]])

    def line(curve: trial_series.TrialCurve) -> TrialLine:
        trial = curve.row.trial
        shown = _finite(zip(curve.steps, curve.values.clip(ys.low, ys.high), strict=True))
        setting = " ".join(f"{axis}={label}" for axis, label in trial.labels.items())
        title = f"{setting}: {trial.state} {trial.reason}".strip()
        return TrialLine(title, curve.look, _path(shown, xs, ys), _placed(shown[-1], xs, ys))

    ticks = xs.ticks(LEFT, RIGHT), ys.ticks(BOTTOM, TOP)
    yield Plot(name, trial_series.along_of(group), *ticks, trials=list(map(line, curves)))


def _best_plot(group: TrialGroup, name: str) -> Iterator[Plot]:
    if corners := trial_series.best_so_far(group):
        xs, ys = _Scale(0, group.spent), _Scale.of([score for _, score in corners])
        dots = [
            Dot(
                f"{score:.4g} after {trial_cells.hours(hours)} GPU-hours",
                *_placed((hours, score), xs, ys),
                True,
                False,
            )
            for hours, score in group.best_so_far
        ]
        line = TrialLine(name, "best", _path(corners, xs, ys), _placed(corners[-1], xs, ys))
        yield Plot(
            name, "GPU-hours spent", xs.ticks(LEFT, RIGHT), ys.ticks(BOTTOM, TOP), dots=dots, trials=[line]
        )


def _placed(point: _Point, xs: "_Scale", ys: "_Scale") -> _Point:
    return round(xs.place(point[0], LEFT, RIGHT), 1), round(ys.place(point[1], BOTTOM, TOP), 1)


def _outline(curves: Sequence[Curve]) -> list[_Point]:
    """Return the way round the mean ± deviation of several curves."""
    if len(curves) < 2:
        return []
    band = series.band_of(curves, _MOST_POINTS)
    upper, lower = (_finite(zip(band.steps, band.mean + sign * band.std, strict=True)) for sign in (1, -1))
    return upper + lower[::-1]


def _finite(points: Iterable[_Point]) -> list[_Point]:
    return [(float(x), float(y)) for x, y in points if math.isfinite(y)]


def _thinned(curve: Curve) -> list[_Point]:
    points = _finite(curve.points)
    return points[:-1][:: len(points) // _MOST_POINTS + 1] + points[-1:]


def _path(points: list[_Point], xs: "_Scale", ys: "_Scale") -> str:
    return " ".join(f"{xs.place(x, LEFT, RIGHT):.1f},{ys.place(y, BOTTOM, TOP):.1f}" for x, y in points)


def _share(value: float, start: float, end: float) -> float:
    return (value - start) / (end - start) if end != start else 0.5


@dataclass(frozen=True, slots=True)
class _Scale:
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "_Scale":
        return cls(min(values), max(values))

    def place(self, value: float, start: float, end: float) -> float:
        return start + _share(value, self.low, self.high) * (end - start)

    def ticks(self, start: float, end: float) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / 5
        if not 1e-300 < rough < math.inf:
            return [(self.place(self.low, start, end), f"{self.low:.4g}")]
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next((unit * times for times in (1, 2, 5) if unit * times >= rough), unit * 10)
        values = (n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1))
        return [(round(self.place(value, start, end), 1), f"{value:.6g}") for value in values]
