"""What the charts of a search show, whether a page or a figure draws them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sweepflow.report.model import TrialGroup, TrialRow
from sweepflow.report.series import Numbers, band_of

# The plot reaches this many times as far from the best value as most trials do.
_ROOM = 2.0


@dataclass(frozen=True, slots=True)
class TrialCurve:
    """The mean of one trial's jobs, at the steps where it is finite."""

    row: TrialRow
    steps: Numbers
    values: Numbers

    @property
    def look(self) -> str:
        return "best" if self.row.best else self.row.trial.state


def along_of(group: TrialGroup) -> str:
    """Return what most of the curves count, such as steps or epochs, or "" if there are none."""
    counted = Counter(curve.along for row in group.rows for curve in row.curves)
    return counted.most_common(1)[0][0] if counted else ""


def trial_curves(group: TrialGroup, points: int) -> list[TrialCurve]:
    """Return each trial's curve with about that many points. The best comes last, to be drawn on top."""
    along, found = along_of(group), []
    for row in reversed(group.begun):
        if curves := [curve for curve in row.curves if curve.along == along]:
            band = band_of(curves, points)
            if (finite := np.isfinite(band.mean)).any():
                found.append(TrialCurve(row, band.steps[finite], band.mean[finite]))
    return found


def value_range(curves: list[TrialCurve], direction: str) -> tuple[float, float]:
    """Return the lowest and the highest value to draw. A few diverged trials must not flatten the others."""
    sign = -1.0 if direction == "max" else 1.0
    best = min(float((sign * each.values).min()) for each in curves)
    worst = [float((sign * each.values).max()) for each in curves]
    usual = float(np.quantile(worst, 0.75, method="lower"))
    edge = min(max(worst), best + _ROOM * (usual - best)) if usual > best else max(worst)
    return (best, edge) if sign > 0 else (-edge, -best)


def best_so_far(group: TrialGroup) -> list[tuple[float, float]]:
    """Return the corners of the line of the best score against GPU-hours, up to the hours spent."""
    if not group.best_so_far or not group.spent:
        return []
    ends = [*(hours for hours, _ in group.best_so_far[1:]), group.spent]
    return [
        (x, score) for (start, score), end in zip(group.best_so_far, ends, strict=True) for x in (start, end)
    ]
