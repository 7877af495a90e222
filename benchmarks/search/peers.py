"""Sweeps under the peers' own rules, at their defaults. As a program, it runs in Ray's environment."""

import json
import math
import sys
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

GPUS = 8

# Each trial's losses and seconds, in the order in which the trials start.
Sweep = Sequence[tuple[Sequence[float], Sequence[float]]]


class Result(NamedTuple):
    gpu_seconds: float
    makespan: float
    loss: float


class Stopper(Protocol):
    def stops(self, trial: int, step: int, loss: float, *, is_last: bool) -> bool: ...


def play(sweep: Sweep, stopper: Stopper | None) -> Result:
    """Run a trial on each GPU. The result is the best loss that any trial reported, stopped or not."""
    events = sorted((seconds[0], trial, 1) for trial, (_, seconds) in enumerate(sweep[:GPUS]))
    waiting = iter(range(GPUS, len(sweep)))
    now, spent, best = 0.0, 0.0, math.inf
    while events:
        now, trial, step = heappop(events)
        losses, seconds = sweep[trial]
        spent += seconds[step - 1]
        best = min(best, losses[step - 1])
        is_last = step == len(losses)
        if not (stopper and stopper.stops(trial, step, losses[step - 1], is_last=is_last)) and not is_last:
            heappush(events, (now + seconds[step], trial, step + 1))
        elif (following := next(waiting, None)) is not None:
            heappush(events, (now + sweep[following][1][0], following, 1))
    return Result(spent, now, best)


class OptunaStopper:
    def __init__(self, pruner: str) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Hyperband deals trials to its brackets by the study's name.
        self._study = optuna.create_study(
            study_name="sweep",
            sampler=optuna.samplers.RandomSampler(),
            pruner=getattr(optuna.pruners, pruner)(),
        )
        self._states = optuna.trial.TrialState
        self._trials: dict[int, optuna.Trial] = {}

    def stops(self, trial: int, step: int, loss: float, *, is_last: bool) -> bool:
        if step == 1:
            self._trials[trial] = self._study.ask()
        own = self._trials[trial]
        own.report(loss, step)
        if is_last:
            self._study.tell(own, loss)
        elif own.should_prune():
            self._study.tell(own, state=self._states.PRUNED)
            return True
        return False


class RayStopper:
    def __init__(self) -> None:
        from ray.tune.schedulers import ASHAScheduler  # type: ignore[import-not-found]

        self._scheduler = ASHAScheduler(metric="loss", mode="min")

    def stops(self, trial: int, step: int, loss: float, *, is_last: bool) -> bool:
        own, result = SimpleNamespace(trial_id=str(trial)), {"training_iteration": step, "loss": loss}
        if step == 1:
            self._scheduler.on_trial_add(None, own)
        if is_last:
            self._scheduler.on_trial_complete(None, own, result)
            return False
        return bool(self._scheduler.on_trial_result(None, own, result) == self._scheduler.STOP)


def under(stopper: Callable[[], Stopper | None], sweeps: Sequence[Any]) -> list[Result]:
    return [play(sweep, stopper()) for sweep in sweeps]


if __name__ == "__main__":
    json.dump(under(RayStopper, json.load(sys.stdin)), sys.stdout)
