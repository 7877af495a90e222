"""A job's metrics at the step where one of them was best."""

import math
from bisect import bisect_right
from operator import itemgetter

from sweepflow.metrics.readings import ROW, Curve, Readings


def at_best_step(readings: Readings, metric: str, goal: str) -> tuple[float, dict[str, float]] | None:
    """Return the first step where `metric` was best and the values there, or None if the final ones count.

    A metric that is logged at other steps gives its latest value until then. One that cannot be placed on
    the same steps keeps its final value.
    """
    curve = readings.curves.get(metric)
    if curve is None or metric not in readings.final:
        return None
    sign = 1 if goal == "max" else -1
    finite = (point for point in curve.points if math.isfinite(point[1]))
    best = max(finite, key=lambda point: sign * point[1], default=None)
    # A final evaluation that is no part of the curve may beat all of it.
    last = readings.final[metric]
    if best is None or (math.isfinite(last) and sign * last > sign * best[1]):
        return None
    values = {}
    for name, final in readings.final.items():
        if not in_step(readings.curves.get(name), curve):
            values[name] = final
        elif until := bisect_right(points := readings.curves[name].points, best[0], key=itemgetter(0)):
            values[name] = points[until - 1][1]
    return best[0], values


def in_step(curve: Curve | None, leading: Curve) -> bool:
    """Return whether both count the same thing. Rows of a file do so only if both are in each."""
    if curve is None or curve.along != leading.along:
        return False
    return curve.along != ROW or len(curve.points) == len(leading.points)
