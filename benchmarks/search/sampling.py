"""TPE beside random draws. A table answers for any values with its nearest recorded run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from benchmarks.search.peers import GPUS
from benchmarks.search.tables import Curve
from sweepflow.plan import Distribution, Job, Search
from sweepflow.search.model import Progress, Repeat, Trial

Values = Mapping[str, Any]

# By table: its axes, each with its scale.
AXES = {
    "quicktune": {"model": "choice", "opt": "choice", "lr": "log", "pct_to_freeze": "linear"},
    "lora": {"model_size": "log", "initial_lr": "log", "batch_size": "log", "r": "log"},
    "taskset": dict.fromkeys(("learning_rate", "epsilon", "l1", "l2", "linear_decay"), "log"),
    "lcbench": {
        **dict.fromkeys(("learning_rate", "batch_size", "max_units"), "log"),
        **dict.fromkeys(("momentum", "weight_decay", "num_layers", "max_dropout"), "linear"),
    },
}
_JOB = Job("tune", "tune", "", "", "")


@dataclass(frozen=True)
class Problem:
    name: str
    space: Mapping[str, Distribution]
    loss: Callable[[Values], float]
    least: float


def bowl() -> Problem:
    """Return the easy case: a smooth loss with one minimum, over four axes."""
    space = dict.fromkeys("abcd", Distribution(low=0, high=1))
    return Problem("a smooth bowl", space, lambda values: sum((x - 0.3) ** 2 for x in values.values()), 0.0)


def from_table(name: str, axes: Mapping[str, str], curves: Sequence[Curve]) -> Problem:
    curves = [each for each in curves if math.isfinite(each.best)]
    space = {}
    for axis, scale in axes.items():
        cells = sorted({each.settings[axis] for each in curves})
        numbers = [] if scale == "choice" else [float(cell) for cell in cells]
        space[axis] = (
            Distribution(low=min(numbers), high=max(numbers), log=scale == "log")
            if numbers
            else Distribution(choices=tuple(cells))
        )
    points = np.array([_point(space, each.settings) for each in curves])

    def loss(values: Values) -> float:
        return curves[int(((points - _point(space, values)) ** 2).sum(axis=1).argmin())].best

    return Problem(name, space, loss, min(each.best for each in curves))


def _point(space: Mapping[str, Distribution], values: Values) -> list[float]:
    """Return the values as coordinates from 0 to 1."""
    found: list[float] = []
    for name, axis in space.items():
        if axis.choices:
            found += (float(values[name] == each) for each in axis.choices)
        else:
            low, high, x = (
                math.log(e) if axis.log else e for e in (axis.low, axis.high, float(values[name]))
            )
            found.append((x - low) / (high - low))
    return found


def by_tpe(problem: Problem, trials: int, seed: int) -> list[float]:
    """Return each trial's loss. When one starts, the trials on the other GPUs still run."""
    from sweepflow.search.tpe import suggest

    search, running = Search("loss", chosen=problem.space, seed=seed), Trial((Repeat(_JOB, "running"),))
    chosen: list[Values] = []
    losses: list[float] = []
    for number in range(trials):
        ended = [_done(loss) for loss in losses[: max(number - GPUS + 1, 0)]]
        history = list(zip(chosen, ended + [running] * (number - len(ended)), strict=True))
        chosen.append(suggest(search, history, number))
        losses.append(problem.loss(chosen[-1]))
    return losses


def _done(loss: float) -> Trial:
    return Trial((Repeat(_JOB, "done", Progress().extended([(1, loss)], 1)),))


def by_chance(problem: Problem, trials: int, seed: int) -> list[float]:
    rng = Random(seed)
    return [
        problem.loss({name: _draw(axis, rng) for name, axis in problem.space.items()}) for _ in range(trials)
    ]


def _draw(axis: Distribution, rng: Random) -> Any:
    if axis.choices:
        return rng.choice(axis.choices)
    if axis.log:
        return math.exp(rng.uniform(math.log(axis.low), math.log(axis.high)))
    return rng.uniform(axis.low, axis.high)
