"""The order in which an early-stopping entry's trials start."""

from collections.abc import Iterator, Sequence

from sweepflow.plan import Job, Plan
from sweepflow.search.model import by_setting

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def start_order(plan: Plan, jobs: Sequence[Job]) -> Sequence[Job]:
    """Return the jobs in the order in which those of equal priority join the queue.

    The repeats of a trial come together. A grid's trials are spread evenly over the grid: in file order it
    may run from worst to best, and then each trial beats all before it, and none is stopped.
    """
    queues: dict[str, Iterator[Job]] = {}
    for entry, search in plan.searches.items():
        if search.early_stop or search.chosen or search.budget is not None:
            trials = list(enumerate(by_setting(job for job in jobs if job.name == entry)))
            if search.early_stop and not search.chosen:
                trials.sort(key=lambda numbered: numbered[0] * _GOLDEN_RATIO % 1)
            queues[entry] = iter([job for _, trial in trials for job in trial])
    return [next(queues[job.name]) if job.name in queues else job for job in jobs] if queues else jobs
