"""Reorders jobs within their whole-number priorities so that the queue ends sooner."""

from collections.abc import Collection, Mapping

from sweepflow.schedule.model import Entry, Queue
from sweepflow.schedule.ordering import Orders, reprioritised
from sweepflow.schedule.search import Search

# Simulation steps at an effort of 1.
_BUDGET = 1_250_000


def pack(
    queue: Queue,
    now: float = 0.0,
    *,
    experiments: Collection[str],
    start_from: Mapping[str, float] | None = None,
    effort: float = 1.0,
) -> dict[str, float]:
    """A priority for each entry of `experiments` that is not running, with its whole part unchanged.

    The same arguments give the same answer, and its forecast never ends later than that of the order it
    starts from: the queue's own, or `start_from`, an earlier answer. A job whose whole part has been
    edited since that answer goes by its new priority.
    """
    earlier = start_from or {}
    priorities = {
        job.key: _starting_priority(job, earlier)
        for job in queue.entries
        if job.experiment in experiments and job.key not in queue.running
    }
    queue = reprioritised(queue, priorities)
    orders = Orders(queue, experiments)
    if orders.given and effort > 0:
        priorities |= Search(queue, now, orders, _BUDGET * effort).run()
    return priorities


def _starting_priority(job: Entry, earlier: Mapping[str, float]) -> float:
    priority = earlier.get(job.key, job.priority)
    return priority if priority // 1 == job.priority // 1 else job.priority
