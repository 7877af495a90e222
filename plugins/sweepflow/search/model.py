"""What a search knows of its trials, whether they run or are replayed.

Inside this package a lower value is always better: a metric that is maximised has its sign turned.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from sweepflow.plan import Job, Plan, Search

TrialState = Literal["waiting", "running", "done", "pruned", "failed", "cancelled"]
# A trial is in the first of these states that one of its jobs is in.
_PRECEDENCE: tuple[TrialState, ...] = ("running", "pruned", "waiting", "done", "failed", "cancelled")


@dataclass(frozen=True, slots=True)
class Progress:
    """One job's best value so far, at each step."""

    # The steps at which it improved, and to what.
    steps: tuple[float, ...] = ()
    losses: tuple[float, ...] = ()
    # The steps of its last report, and of its second.
    reached: float = -math.inf
    second: float = math.inf
    # Whether its last report was NaN, and the step of the first that was.
    ends_in_nan: bool = False
    nan_at: float | None = None

    def extended(self, points: Iterable[tuple[float, float]], sign: float) -> "Progress":
        """Return the progress after these further reports, which come by rising step."""
        steps: list[float] = []
        losses: list[float] = []
        least = self.losses[-1] if self.losses else None
        reached, second, is_nan, nan_at = self.reached, self.second, self.ends_in_nan, self.nan_at
        for step, value in points:
            if least is not None and reached < step < second:
                second = step
            reached = step
            is_nan = math.isnan(value)
            if is_nan and nan_at is None:
                nan_at = step
            loss = sign * value if math.isfinite(value) else math.inf
            if least is None or loss < least:
                least = loss
                steps.append(step)
                losses.append(loss)
        return Progress(
            self.steps + tuple(steps), self.losses + tuple(losses), reached, second, is_nan, nan_at
        )

    def at(self, step: float) -> float | None:
        """Return the best value up to that step, or None if it had reported none."""
        known = bisect_right(self.steps, step)
        return self.losses[known - 1] if known else None


@dataclass(frozen=True, slots=True)
class Repeat:
    """One job of a trial."""

    job: Job
    state: TrialState = "waiting"
    progress: Progress = field(default_factory=Progress)
    # Whether somebody asked for it again after its trial was pruned.
    retried: bool = False
    # Once it is done: its metrics at its best step.
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One setting: the jobs of an entry that differ only in the repeat axes."""

    repeats: tuple[Repeat, ...]
    _losses: dict[float, float | None] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def name(self) -> str:
        return setting_of(self.repeats[0].job)

    @cached_property
    def state(self) -> TrialState:
        return min((each.state for each in self.repeats), key=_PRECEDENCE.index)

    @cached_property
    def reporting(self) -> tuple[Repeat, ...]:
        """The jobs that count for its score. One that has dropped out counts only if all have."""
        found = [each for each in self.repeats if each.progress.steps]
        return tuple([each for each in found if each.state not in ("failed", "cancelled")] or found)

    @cached_property
    def reached(self) -> float:
        """The last step that all those jobs have reached. A job that is done has reached any."""
        steps = (math.inf if each.state == "done" else each.progress.reached for each in self.reporting)
        return min(steps, default=-math.inf)

    @cached_property
    def nan_at(self) -> float | None:
        steps = (each.progress.nan_at for each in self.repeats)
        return min((step for step in steps if step is not None), default=None)

    def loss_at(self, step: float) -> float | None:
        """Return the mean of its jobs' best values up to that step, or None if one had reported none."""
        if len(self.repeats) == 1:
            return self.repeats[0].progress.at(step)
        if step not in self._losses:
            losses = [loss for each in self.reporting if (loss := each.progress.at(step)) is not None]
            self._losses[step] = fmean(losses) if losses and len(losses) == len(self.reporting) else None
        return self._losses[step]

    def loss_near(self, step: float) -> float:
        """Return the same, or else the first score that it had. It must have one."""
        loss = self.loss_at(step)
        return fmean(each.progress.losses[0] for each in self.reporting) if loss is None else loss

    @cached_property
    def is_open(self) -> bool:
        """Whether more reports may come."""
        return self.state in ("running", "waiting")

    @cached_property
    def has_broken_down(self) -> bool:
        """Whether a NaN or failures have put it out of the race, whatever its score was before."""
        if self.state == "done":
            return not self.finished
        return self.state in ("failed", "cancelled") or self.nan_at is not None

    @cached_property
    def may_win(self) -> bool:
        return all(each.state in ("waiting", "running", "done") for each in self.repeats)

    def lacks_reports(self, of_waiting_jobs: bool) -> bool:
        """Return whether a job that runs, or perhaps one that waits, has yet to report."""
        states = ("running", "waiting") if of_waiting_jobs else ("running",)
        return len(self.reporting) < len(self.repeats) and any(
            each.state in states and not each.progress.steps for each in self.repeats
        )

    def matching(self, other: "Trial") -> "Trial":
        """Return this trial with only the repeats that count for the other: one fold may be harder."""
        if len(other.reporting) == len(other.repeats) or len(other.repeats) != len(self.repeats):
            return self
        counted = {each.job.id for each in other.reporting}
        pairs = zip(self.repeats, other.repeats, strict=True)
        return Trial(tuple(own for own, theirs in pairs if theirs.job.id in counted))

    @cached_property
    def finished(self) -> tuple[Repeat, ...]:
        """Its full runs that have a score. None has if one of them ended in NaN."""
        done = [each for each in self.repeats if each.state == "done" and each.progress.steps]
        is_sound = all(math.isfinite(e.progress.losses[-1]) and not e.progress.ends_in_nan for e in done)
        return tuple(done) if is_sound else ()

    @property
    def best_run(self) -> Repeat:
        return min(self.finished, key=lambda each: each.progress.losses[-1])

    @property
    def final_loss(self) -> float:
        """The mean over its full runs, of which it must have one."""
        return fmean(each.progress.losses[-1] for each in self.finished)


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that have a full run, the best first, and equals in the order given.

    One that lacks a repeat comes after all that lack none: its mean may leave out the seed that diverged.
    """
    scored = (trial for trial in trials if trial.finished)
    return sorted(scored, key=lambda trial: (len(trial.finished) < len(trial.repeats), trial.final_loss))


def sign_of(search: Search) -> float:
    """Return the factor between the metric and the loss."""
    return -1.0 if search.direction == "max" else 1.0


def setting_of(job: Job) -> str:
    return job.setting or job.id


def by_setting(jobs: Iterable[Job]) -> list[list[Job]]:
    """Return the jobs of one entry, grouped into trials."""
    found: dict[str, list[Job]] = {}
    for job in jobs:
        found.setdefault(setting_of(job), []).append(job)
    return list(found.values())


def jobs_of(plan: Plan, entry: str) -> list[Job]:
    return [job for job in plan.jobs if job.name == entry]


def group_of(job: Job, search: Search) -> tuple[str, ...]:
    """Return the job's values of the `by` axes. Only trials with the same ones compete."""
    return tuple(job.labels.get(axis, "") for axis in (search.early_stop.by if search.early_stop else ()))
