"""Which running jobs of an experiment to stop now."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sweepflow.plan import Plan
from sweepflow.search.model import Trial, jobs_of
from sweepflow.search.reading import Records, outdated_jobs, read_trials
from sweepflow.search.rule import Rule, fit_together, rules_of
from sweepflow.store.experiment import Experiment

# How long a trial waits for a repeat to begin, as in a cluster's queue, before it is judged without it.
_SECONDS_FOR_REPEATS = 120.0


@dataclass(frozen=True, slots=True)
class Cut:
    job: str
    reason: str


class Pruner:
    """Applies each entry's rule to what the files say. It remembers nothing, so a restart loses nothing.

    `gpus` is how many the jobs have between them, if that is known. With `one_at_a_time`, no trial waits for
    repeats that have not begun.
    """

    def __init__(
        self, plan: Plan, experiment: Experiment, *, gpus: int | None = None, one_at_a_time: bool = False
    ) -> None:
        self._plan = plan
        self._experiment = experiment
        self._gpus = gpus
        self._one_at_a_time = one_at_a_time
        self._rules = rules_of(plan)
        self._jobs = {entry: jobs_of(plan, entry) for entry in self._rules}

    def check(self, record: Records) -> list[Cut]:
        """Return the running jobs to stop, other than those that have been asked to already."""
        cuts: list[Cut] = []
        for entry, rule in self._rules.items():
            jobs = self._jobs[entry]
            if not any(record(job.id).running for job in jobs):
                continue
            outdated = outdated_jobs(jobs, self._experiment, record)
            trials = read_trials(jobs, rule.search, self._experiment, record, outdated=outdated)
            for group in rule.groups(trials):
                for trial in (each for each in group if each.state == "running"):
                    if reason := self._reason(rule, trial, group, record):
                        cuts += (Cut(e.job.id, reason) for e in trial.repeats if e.state == "running")
        return cuts

    def _reason(self, rule: Rule, trial: Trial, group: Sequence[Trial], record: Records) -> str:
        if any(each.retried for each in trial.repeats):
            return ""
        # A crash or a late start may have left some jobs of a pruned trial running.
        if reason := cut_reason(trial, self._experiment, record):
            return reason
        began = min(record(e.job.id).attempts[-1].started for e in trial.repeats if e.state == "running")
        waits = (
            not self._one_at_a_time
            and fit_together(self._plan, trial, self._gpus)
            and time.time() - began < _SECONDS_FOR_REPEATS
        )
        return rule.reason_to_stop(trial, group, waits=waits)


def cut_reason(trial: Trial, experiment: Experiment, record: Records) -> str:
    """Return the reason that was given for pruning a job of the trial, or ""."""
    for each in trial.repeats:
        if each.state == "pruned" and (last := record(each.job.id).last):
            return last.detail or experiment.folder(each.job.id).stop_detail(last) or "pruned"
    return ""
