"""How long jobs will take: what the file says, corrected by what like jobs took."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from sweepflow.plan import Job
from sweepflow.store.records import Record

UNKNOWN_HOURS = 1.0
_UNKNOWN_STARTUP_HOURS = 2 / 60


def expected_hours(
    jobs: Iterable[Job], record: Callable[[str], Record], *, correct: bool = True
) -> dict[str, float]:
    """Return the hours that each job is expected to take, going by like jobs.

    Like jobs are those of one entry, and of one width where any such has finished.
    A service's hours are those until it is ready.
    Without `correct`, history only fills in for jobs that have no estimate.
    """
    jobs = list(jobs)
    ratios, lengths = defaultdict(list), defaultdict(list)
    for job in jobs:
        last = record(job.id).last
        if last is None or last.outcome != "done" or last.resumed:
            continue
        for kind in _kinds(job):
            lengths[kind].append(last.seconds / 3600)
            # A result of another definition says nothing of how good today's estimate is.
            if job.estimate and correct and last.fingerprint == job.fingerprint:
                ratios[kind].append(last.seconds / 3600 / job.estimate)
    ratio = {kind: median(values) for kind, values in ratios.items()}
    length = {kind: median(values) for kind, values in lengths.items()}

    def hours(job: Job) -> float:
        narrow, broad = _kinds(job)
        if job.service:
            return _startup_hours(job, record(job.id))
        if job.estimate is None:
            return length.get(narrow, length.get(broad, UNKNOWN_HOURS))
        return job.estimate * ratio.get(narrow, ratio.get(broad, 1.0))

    return {job.id: hours(job) for job in jobs}


def stated_hours(job: Job) -> float:
    """Return the job's estimate as the file gives it, with no history. A service's is for its start."""
    if job.estimate is None:
        return _UNKNOWN_STARTUP_HOURS if job.service else UNKNOWN_HOURS
    return job.estimate


def rehearsal_seconds(job: Job, seconds_per_hour: float) -> float:
    return stated_hours(job) * seconds_per_hour


def _startup_hours(service: Job, record: Record) -> float:
    """Return how long the service takes to get ready: as long as last time, or else its `estimate`."""
    taken = [(each.ready - each.started) / 3600 for each in record.attempts if each.ready]
    return taken[-1] if taken else stated_hours(service)


def _kinds(job: Job) -> tuple[tuple[str, int | None], tuple[str, int | None]]:
    return (job.name, job.gpus), (job.name, None)
