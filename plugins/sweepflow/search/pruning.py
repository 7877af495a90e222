"""Which running jobs of an experiment to stop now."""

from dataclasses import dataclass

from sweepflow.plan import Plan
from sweepflow.search.model import Trial, jobs_of
from sweepflow.search.reading import Records, outdated_jobs, read_trials
from sweepflow.search.rule import decide
from sweepflow.store.experiment import Experiment


@dataclass(frozen=True, slots=True)
class Cut:
    job: str
    reason: str


class Pruner:
    """Applies each entry's rule to what the files say. It remembers nothing, so a restart loses nothing.

    With `one_at_a_time`, no trial waits for repeats that have not begun.
    """

    def __init__(self, plan: Plan, experiment: Experiment, one_at_a_time: bool = False) -> None:
        self._plan = plan
        self._experiment = experiment
        self._one_at_a_time = one_at_a_time
        self._jobs = {entry: jobs_of(plan, entry) for entry, each in plan.searches.items() if each.early_stop}
        self._winners = {entry: winners_of(plan, entry) for entry in self._jobs}

    def check(self, record: Records) -> list[Cut]:
        """Return the running jobs to stop, other than those that have been asked to already."""
        cuts: list[Cut] = []
        for entry, jobs in self._jobs.items():
            if not any(record(job.id).running for job in jobs):
                continue
            search = self._plan.searches[entry]
            outdated = outdated_jobs(jobs, self._experiment, record)
            trials = read_trials(jobs, search, self._experiment, record, outdated=outdated)
            reasons = decide(search, trials, winners=self._winners[entry], one_at_a_time=self._one_at_a_time)
            for trial in (each for each in trials if each.state == "running"):
                if reason := self._half_stopped(trial, record) or reasons.get(trial.name):
                    cuts += (Cut(each.job.id, reason) for each in trial.repeats if each.state == "running")
        return cuts

    def _half_stopped(self, trial: Trial, record: Records) -> str:
        """Return why some of its jobs were pruned, if a crash or a late start left the others running."""
        return (
            "" if any(each.retried for each in trial.repeats) else cut_reason(trial, self._experiment, record)
        )


def cut_reason(trial: Trial, experiment: Experiment, record: Records) -> str:
    """Return the reason that was given for pruning a job of the trial, or ""."""
    for each in trial.repeats:
        if each.state == "pruned" and (last := record(each.job.id).last):
            return last.detail or experiment.folder(each.job.id).stop_detail(last) or "pruned"
    return ""


def winners_of(plan: Plan, entry: str) -> int:
    """Return how many of the entry's best trials other jobs read, and so have to finish."""
    return max((use.count for job in plan.jobs for use in job.best_of if use.entry == entry), default=1)
