"""The rule that stops poor trials. It is pure, so a replay and a real run decide with the same code.

It is successive halving without rungs. A third of the trials go on at first, and the part shrinks smoothly
to a third of that each time the step triples. A trial is judged at every report, so none waits for another,
and none keeps its GPU merely because it came early. Only ranks and ratios of gaps count, never units.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweepflow.plan import EarlyStop, Plan, Search
from sweepflow.search.model import Trial, group_of, sign_of
from sweepflow.util.words import ordinal

_KEEP = 1 / 3
_STEP_FACTOR = 3
# Parts of a full run. Stopping near the end would lose a result, and save almost nothing.
_FIRST = 1 / 25
_FIRST_AT_LATEST = 1 / 3
_LAST = 0.8
# Catching up spares only a trial within this many times the places.
_CHASERS = 3
_PARTS = {2: "half", 3: "third", 4: "quarter", 5: "fifth", 10: "tenth"}
# The steps, evenly spaced on a log scale, at which a forecast asks whether a trial still runs.
_FORECAST_POINTS = 24


class _Standing(NamedTuple):
    """Counts of the other trials that can be compared with one, at its step."""

    others: int
    better: int
    # Those of the better ones that it is not catching up with, and those that may still win.
    ahead: int
    contenders: int


@dataclass(frozen=True, slots=True)
class Rule:
    """One entry's early stopping. At least `winners` trials of each group run to their end."""

    search: Search
    settings: EarlyStop
    winners: int = 1

    def groups(self, trials: Iterable[Trial]) -> list[list[Trial]]:
        """Return the trials, in groups that compete."""
        found: dict[tuple[str, ...], list[Trial]] = {}
        for trial in trials:
            found.setdefault(group_of(trial.repeats[0].job, self.search), []).append(trial)
        return list(found.values())

    def reason_to_stop(self, trial: Trial, group: Iterable[Trial], *, waits: bool = True) -> str:
        """Return why a running trial should stop now, or "".

        Unless it `waits` for the repeats that have not begun, it is judged by those that have.
        """
        if any(each.retried for each in trial.repeats):
            return ""
        if trial.nan_at is not None:
            return f"at step {trial.nan_at:.10g}: NaN"
        if trial.lacks_reports(waits) or not trial.reporting:
            return ""
        step, first = trial.reached, self._first_step(trial)
        if step <= 0 or not first <= step <= self._last_step(trial) or (own := trial.loss_at(step)) is None:
            return ""
        standing = self._standing(trial, own, group)
        field = standing.others + 1
        places = self._places(step / first, field)
        is_out = standing.ahead >= places or standing.better >= _CHASERS * places
        if not is_out or standing.contenders < self.winners:
            return ""
        score = f"{sign_of(self.search) * own:.4g}, {ordinal(standing.better + 1)} of {field}"
        return f"at step {step:.10g}: {score}; {self._who_goes_on(places, field)}"

    def expected_part(self, trial: Trial, group: Sequence[Trial], number: int) -> float:
        """Return the part of a full run that the group's trial `number`, counted from 1, is likely to take.

        One that has been compared keeps its rank. Of the others, any rank among those before is as likely.
        """
        if any(each.retried for each in trial.repeats):
            return 1.0
        steps, first = self.settings.steps, self._first_step(trial)
        own = trial.loss_at(trial.reached) if trial.reached >= first > 0 else None
        standing = None if own is None else self._standing(trial, own, group)
        field = standing.others + 1 if standing else number
        begin, end = max(first, trial.reached), _LAST * steps
        if not 0 < begin < end:
            return 1.0
        points = [begin * (end / begin) ** (each / _FORECAST_POINTS) for each in range(_FORECAST_POINTS + 1)]
        length = begin
        for step, until in zip(points, [*points[1:], steps], strict=True):
            places = self._places(step / first, field)
            length += (until - step) * (standing.ahead < places if standing else min(places / field, 1))
        return min(length / steps, 1.0)

    def _first_step(self, trial: Trial) -> float:
        """Return where judging begins. By default that takes two reports, since one shows no trend."""
        steps, curves = self.settings.steps, [each.progress for each in trial.reporting]
        second = max((each.second for each in curves), default=0.0)
        chosen = self.settings.min_steps or max(_FIRST * steps, min(second, _FIRST_AT_LATEST * steps))
        return max([chosen, *(each.steps[0] for each in curves)])

    def _last_step(self, trial: Trial) -> float:
        """A script that counts from 0 ends one step sooner."""
        steps = self.settings.steps
        counts_from_zero = any(each.progress.steps[0] == 0 for each in trial.reporting)
        return min(_LAST * steps, steps - 2) if counts_from_zero and steps > 2 else _LAST * steps

    def _places(self, growth: float, field: int) -> int:
        """Return how many go on, at `growth` times the first step. One more than the winners always may."""
        part = math.pow(self.settings.keep or _KEEP, 1 + math.log(growth, _STEP_FACTOR))
        return max(math.ceil(part * field - 1e-9), self.winners + 1)

    def _standing(self, trial: Trial, own: float, group: Iterable[Trial]) -> _Standing:
        """Compare the trial with the others, repeat for repeat.

        It is catching up with one if the gap, shrinking as over the last doubling of the step, would close
        by the end. One that ended sooner keeps its last score, and one that broke down is last.
        """
        step = trial.reached
        earlier, doublings = step / 2, math.log2(self.settings.steps / step)
        before = trial.loss_near(earlier)
        others = better = ahead = contenders = 0
        for whole in group:
            if whole is trial or not whole.reporting:
                continue
            other = whole.matching(trial)
            if whole.has_broken_down:
                others += 1
            elif (loss := other.loss_at(step)) is None or (whole.is_open and other.lacks_reports(True)):
                continue
            elif loss < own:
                others += 1
                better += 1
                gap = own - loss
                ahead += not (before - other.loss_near(earlier) - gap) * doublings > gap
                contenders += other.may_win and whole.state != "pruned"
            elif other.reached >= step or not whole.is_open:
                others += 1
        return _Standing(others, better, ahead, contenders)

    def _who_goes_on(self, places: int, field: int) -> str:
        part = self.settings.keep or _KEEP
        name = _PARTS.get(round(1 / part)) if abs(1 / part - round(1 / part)) < 0.05 else None
        if name and places == math.ceil(part * field - 1e-9):
            return f"the best {name} goes on"
        return f"the best {places} go on"


def rules_of(plan: Plan) -> dict[str, Rule]:
    """Return the rule of each entry that stops early. As many must finish as other jobs read."""
    uses = [use for job in plan.jobs for use in job.best_of] if plan.searches else []
    return {
        entry: Rule(search, search.early_stop, max((u.count for u in uses if u.entry == entry), default=1))
        for entry, search in plan.searches.items()
        if search.early_stop
    }


def fit_together(plan: Plan, trial: Trial, gpus: int | None) -> bool:
    """Return whether the trial's jobs can all run at once, on that many GPUs if the number is known."""
    jobs = [each.job for each in trial.repeats]
    limits = (plan.max_parallel, plan.entry_max_parallel.get(jobs[0].name))
    wanted = sum(job.share if job.resources.is_shared else job.gpus for job in jobs)
    return all(len(jobs) <= each for each in limits if each) and (gpus is None or wanted <= gpus)
