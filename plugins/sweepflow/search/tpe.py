"""Asking Optuna's TPE for a trial's values. Its study is built anew each time, from the records."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from sweepflow.plan import Distribution, Search
from sweepflow.search.model import Trial

_DIGITS = 4
# Among few choices TPE keeps proposing the best, and a second run of it would add nothing.
_ASKS_OF_TPE = 5
_ASKS = 200

optuna.logging.set_verbosity(optuna.logging.WARNING)


def suggest(
    search: Search, history: Sequence[tuple[Mapping[str, Any], Trial]], number: int
) -> dict[str, Any]:
    """Return values for trial `number`, given the other trials with theirs: new ones, if any are left."""
    space = {name: _distribution(axis) for name, axis in search.chosen.items()}
    seed = zlib.crc32(f"{search.seed} {number}".encode())
    study = optuna.create_study(sampler=TPESampler(seed=seed, constant_liar=True))
    for values, trial in history:
        params = {name: _to_optuna(axis, values[name]) for name, axis in search.chosen.items()}
        study.add_trial(_frozen(trial, params, space))
    taken = [values for values, _ in history]
    for asked in range(_ASKS):
        if asked == _ASKS_OF_TPE:
            study.sampler = RandomSampler(seed)
        params = study.ask(space).params
        found = {name: _from_optuna(axis, params[name]) for name, axis in search.chosen.items()}
        if found not in taken:
            break
    return found


def _frozen(trial: Trial, params: dict[str, Any], space: dict[str, BaseDistribution]) -> FrozenTrial:
    """Return the trial as Optuna ranks it: full runs, then by the step reached, and failures last."""
    if trial.state == "done" and trial.finished:
        return create_trial(params=params, distributions=space, value=trial.final_loss)
    if trial.state in ("waiting", "running", "cancelled"):
        return create_trial(params=params, distributions=space, state=TrialState.RUNNING)
    # Optuna ignores a failed trial, and would go on proposing what runs out of memory.
    loss = trial.loss_at(trial.reached) if trial.state == "pruned" and trial.nan_at is None else None
    reports = {} if loss is None or math.isinf(trial.reached) else {max(int(trial.reached), 0): loss}
    return create_trial(
        params=params, distributions=space, state=TrialState.PRUNED, intermediate_values=reports
    )


def _distribution(axis: Distribution) -> BaseDistribution:
    if axis.choices:
        # By position, since a choice may be a list or a mapping.
        return CategoricalDistribution(range(len(axis.choices)))
    if axis.log:
        # Optuna takes no step on a log scale, so the value is rounded to it afterwards.
        return FloatDistribution(axis.low, axis.high, log=True)
    if axis.integer:
        step = int(axis.step or 1)
        return IntDistribution(int(axis.low), int(axis.high - (axis.high - axis.low) % step), step=step)
    return FloatDistribution(axis.low, axis.high, step=axis.step)


def _to_optuna(axis: Distribution, value: Any) -> Any:
    return axis.choices.index(value) if axis.choices else value


def _from_optuna(axis: Distribution, value: Any) -> Any:
    if axis.choices:
        return axis.choices[value]
    if step := axis.step or float(axis.integer):
        most = math.floor((axis.high - axis.low) / step + 1e-9)
        value = float(f"{axis.low + min(round((value - axis.low) / step), most) * step:.12g}")
        return int(value) if axis.integer else value
    scale = min(value, axis.high - axis.low) if axis.log else (axis.high - axis.low) / 10
    short = round(value, _DIGITS - 1 - math.floor(math.log10(scale))) if scale else value
    return min(max(short, axis.low), axis.high)
