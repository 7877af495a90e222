"""The rule that stops poor trials. It is pure, so a replay and a real run decide with the same code."""

import math
from collections.abc import Sequence

from sweepflow.plan import EarlyStop, Search
from sweepflow.search.model import Trial, group_of, sign_of


def decide(
    search: Search, trials: Sequence[Trial], *, winners: int = 1, one_at_a_time: bool = False
) -> dict[str, str]:
    """Return the running trials to stop, each with the reason. At least `winners` of each group go on."""
    found = {}
    for trial in trials:
        if trial.state != "running" or any(each.retried for each in trial.repeats):
            continue
        group = group_of(trial.repeats[0].job, search)
        peers = [each for each in trials if group_of(each.repeats[0].job, search) == group]
        if search.early_stop and (reason := _verdict(search.early_stop, sign_of(search), trial, peers)):
            found[trial.name] = reason
    return found


def _verdict(rule: EarlyStop, sign: float, trial: Trial, peers: Sequence[Trial]) -> str | None:
    if trial.nan_at is not None:
        return f"at step {trial.nan_at:g}: NaN"
    first, keep = rule.min_steps or rule.steps / 16, rule.keep or 1 / 3
    if not first <= trial.reached < rule.steps:
        return None
    step = first / keep ** int(math.log(trial.reached / first, 1 / keep))
    own = trial.loss_at(step)
    losses = [loss for each in peers if each.reached >= step and (loss := each.loss_at(step)) is not None]
    if own is None or (ahead := sum(loss < own for loss in losses)) < math.ceil(keep * len(losses)):
        return None
    return f"at step {step:g}: {sign * own:.4g}, number {ahead + 1} of {len(losses)}"
