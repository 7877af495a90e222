"""What the charts of a table show, whether a page or a figure draws them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepflow.metrics import Curve
from sweepflow.report.cells import name_of, varying
from sweepflow.report.model import Row, Table
from sweepflow.report.tables import mean_of, ranked

COLOURS = 10
MOST_CHARTS = 8
_MOST_CELLS = 2500
# A grid with a smaller share of its cells filled, as sampled axes give, makes no heat map.
_LEAST_FILL = 0.4
# Positive values that span this factor get a logarithmic scale.
_LOG_SPAN = 20

Numbers = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Band:
    """The mean and the sample deviation of curves, over the steps that all of them cover."""

    steps: Numbers
    mean: Numbers
    # Zero for one curve.
    std: Numbers


@dataclass(frozen=True, slots=True)
class Grid:
    """A table's rows by place. The last axis goes across and the others down, so no cell mixes settings."""

    down: Sequence[str]
    across: str
    lines: Sequence[str]
    columns: Sequence[str]
    at: dict[tuple[str, str], Row]


@dataclass(frozen=True, slots=True)
class AxisPoints:
    """The rows that have a mean of one metric, and where each lies along one axis."""

    rows: Sequence[Row]
    places: Sequence[float]
    # For an axis that is not numeric: the label at 0, 1 and so on.
    categories: Sequence[str] = ()
    log: bool = False


def plotted_rows(table: Table) -> list[Row]:
    """Return the rows with curves and the best means, as many as there are colours."""
    rows = [
        row for row in table.rows if any(result.readings.curves for result in row.results) and not row.pruned
    ]
    chosen = {id(row) for row in ranked(rows, table.goals)[:COLOURS]}
    return [row for row in rows if id(row) in chosen]


def curve_metrics(table: Table, rows: Sequence[Row]) -> list[str]:
    """Return the metrics whose curves to draw, those with a goal first."""
    having = dict.fromkeys(name for row in rows for result in row.results for name in result.readings.curves)
    if table.asked:
        return [name for name in table.metrics if name in having]
    return [name for name in dict.fromkeys([*table.goals, *having]) if name in having][:MOST_CHARTS]


def usual_along(rows: Sequence[Row], metric: str) -> str:
    """Return what most curves of a metric count. One chart cannot hold both steps and epochs."""
    curves = (result.readings.curves.get(metric) for row in rows for result in row.results)
    return Counter(curve.along for curve in curves if curve).most_common(1)[0][0]


def counted_curves(row: Row, metric: str, along: str) -> list[Curve]:
    curves = (result.readings.curves.get(metric) for result in row.counted)
    return [curve for curve in curves if curve and curve.along == along]


def arrays_of(curve: Curve) -> tuple[Numbers, Numbers]:
    """Return a curve's steps and values, with NaN for an infinity."""
    steps, values = np.array(curve.points, dtype=float).T
    return steps, np.where(np.isfinite(values), values, np.nan)


def band_of(curves: Sequence[Curve], most: int) -> Band:
    """Average curves at about `most` of their steps, interpolating where they log at different ones.

    It ends where the first curve does: a mean of the survivors would jump. Where one is NaN, so is the mean.
    """
    arrays = [arrays_of(curve) for curve in curves]
    start, end = max(steps[0] for steps, _ in arrays), min(steps[-1] for steps, _ in arrays)
    common = np.unique(np.concatenate([steps for steps, _ in arrays]))
    common = thinned(common[(common >= start) & (common <= end)], most)
    values = np.array([np.interp(common, *each) for each in arrays])
    with np.errstate(over="ignore", invalid="ignore"):
        return Band(common, values.mean(axis=0), values.std(axis=0, ddof=1 if len(curves) > 1 else 0))


def thinned(values: Numbers, most: int) -> Numbers:
    """Return about `most` evenly spread values, with the first and the last."""
    return np.concatenate([values[:-1][:: len(values) // most + 1], values[-1:]])


def grid_of(table: Table) -> Grid | None:
    """Return the layout of a table's heat maps, unless they would be mostly empty or too large."""
    if not (axes := varying(table)):
        return None
    at = {(name_of(table, row, axes[:-1]), name_of(table, row, axes[-1:])): row for row in table.all_rows}
    lines, columns = (list(dict.fromkeys(key[side] for key in at)) for side in (0, 1))
    size = len(lines) * len(columns)
    # Sampled points have a line or a column each, however short the other side is.
    scattered = axes[:-1] and len(at) < 1.5 * max(len(lines), len(columns))
    if scattered or size > min(_MOST_CELLS, len(at) / _LEAST_FILL):
        return None
    return Grid(axes[:-1], axes[-1], lines, columns, at)


def axis_points(table: Table, metric: str, axis: str) -> AxisPoints:
    rows = [row for row in table.all_rows if math.isfinite(mean_of(row, metric)) and axis in row.labels]
    values = [row.axes[axis] for row in rows]
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) and math.isfinite(v) for v in values)
    # 3.1 and 3.10 are two values, and no numbers.
    if rows and numeric and len(set(map(float, values))) == len({row.labels[axis] for row in rows}):
        return AxisPoints(
            rows, [float(each) for each in values], log=0 < min(values) <= max(values) / _LOG_SPAN
        )
    names = [name_of(table, row, [axis]) for row in rows]
    categories = list(dict.fromkeys(names))
    return AxisPoints(rows, list(map(categories.index, names)), categories)
