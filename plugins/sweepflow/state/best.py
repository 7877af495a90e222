"""What a job that takes the best of a search depends on: its picks, and not every trial."""

import hashlib
import json
from collections.abc import Callable, Mapping

from sweepflow.plan import Job, Pick, Plan
from sweepflow.state.graph import upstream
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import Record

Picks = Mapping[str, tuple[Pick, ...]]


def best_key(job: Job) -> str:
    """Return the key under which `Attempt.used` has the hash of the job's picks. No job has such an id."""
    return f"best for {job.id}"


def hash_of(job: Job, picked: Picks) -> str:
    """Return a hash of what the job reads of its picks, or "" if there are none."""
    read = [
        [getattr(pick, name) for name in sorted({"axes", *best.fields} - {"dir"})]
        + [pick.id] * ("dir" in best.fields)
        for best in job.best_of
        for pick in picked.get(best.entry, ())[: best.count]
    ]
    text = json.dumps(read, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16] if read else ""


def present_hash(plan: Plan, experiment: Experiment, job: Job, record: Callable[[str], Record]) -> str:
    # A guard loads this module, and has no use for the readers of metrics.
    from sweepflow.search.best import picks

    return hash_of(job, picks(plan, experiment, job, record))


def candidates(job: Job, jobs: Mapping[str, Job]) -> list[str]:
    """Return the jobs among which this one takes the best."""
    entries = {best.entry for best in job.best_of}
    return [each for each in job.after if jobs[each].name in entries] if entries else []


def results_used(
    job: Job, jobs: Mapping[str, Job], picked: Picks, results: Callable[[str], str]
) -> dict[str, str]:
    """Return `Attempt.used` for a job that starts now. Of a search, only the folders that it reads count."""
    unread = {best.entry for best in job.best_of if not best.reads_all}
    folders = {
        pick.id
        for best in job.best_of
        if {"id", "dir"} & set(best.fields)
        for pick in picked.get(best.entry, ())[: best.count]
    }
    used = {
        each: results(each)
        for each in upstream(job)
        if not unread or jobs[each].name not in unread or each in folders
    }
    return used | {best_key(job): hash_of(job, picked)} if job.best_of else used


class BestHashes:
    """The hash of each follower's picks, worked out again only when a trial's result changes."""

    def __init__(self, plan: Plan, experiment: Experiment) -> None:
        self._plan = plan
        self._experiment = experiment
        self._followers = [job for job in plan.jobs if job.best_of]
        self._results: dict[str, list[str]] = {}
        # By `best_key`.
        self.hashes: dict[str, str] = {}

    def look(self, record: Callable[[str], Record], *, afresh: bool) -> None:
        for job in (job for job in self._followers if record(job.id).last):
            results = [record(each).result for each in job.after]
            if afresh or self._results.get(job.id) != results:
                self.hashes[best_key(job)] = present_hash(self._plan, self._experiment, job, record)
                self._results[job.id] = results
