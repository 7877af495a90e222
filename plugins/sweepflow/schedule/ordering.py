"""The orders that packing may choose from, and the priorities that spell one out."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from math import floor, inf, isfinite, nextafter

from sweepflow.schedule.model import Entry, Queue

# For each whole-number priority, its jobs from first to last.
Tiers = tuple[tuple[Entry, ...], ...]

_STEP = 1e-6


def reprioritised(queue: Queue, priorities: Mapping[str, float]) -> Queue:
    """The same queue with these priorities. Keys that are not in it are ignored."""
    return replace(queue, entries=tuple(_with(job, priorities.get(job.key)) for job in queue.entries))


def _with(job: Entry, priority: float | None) -> Entry:
    return job if priority is None or priority == job.priority else replace(job, priority=priority)


class Orders:
    """Jobs trade places within their whole-number priority, and so trade priorities.

    Handing out the same priorities again, rather than new ones, keeps those places where they were among
    the jobs of other experiments.
    """

    def __init__(self, queue: Queue, experiments: Collection[str]) -> None:
        tiers: dict[int, list[Entry]] = {}
        for job in sorted(queue.entries, key=lambda job: job.priority):
            if job.experiment in experiments and job.key not in queue.running and isfinite(job.priority):
                tiers.setdefault(floor(job.priority), []).append(job)
        # Where all jobs of a tier are alike and nothing waits on them, no order of it beats another.
        needed = {key for job in queue.entries for key in job.waits_on}
        self.given: Tiers = tuple(tuple(tier) for tier in tiers.values() if _varies(tier, needed))
        self._places = [_distinct([job.priority for job in tier]) for tier in self.given]

    def priorities(self, order: Tiers) -> Mapping[str, float]:
        return {
            job.key: place
            for tier, places in zip(order, self._places, strict=True)
            for job, place in zip(tier, places, strict=True)
        }

    def sorted_by(self, key: Callable[[Entry], tuple[float, ...]]) -> Tiers:
        return tuple(tuple(sorted(tier, key=key)) for tier in self.given)


def _varies(tier: Sequence[Entry], needed: Collection[str]) -> bool:
    kinds = {
        (job.gpus, job.hours, job.waits_on, job.experiment, job.reservation, job.key in needed and job.key)
        for job in tier
    }
    return len(kinds) > 1


def _distinct(priorities: Sequence[float]) -> list[float]:
    """Sorted priorities with their ties pulled apart, all still below the next whole number."""
    places = list(_rising(priorities))
    ceiling = float(floor(priorities[0]) + 1)
    for index in reversed(range(len(places))):
        ceiling = places[index] = max(floor(priorities[0]), min(places[index], nextafter(ceiling, -inf)))
    return places


def _rising(priorities: Sequence[float]) -> Iterator[float]:
    last = -inf
    for priority in priorities:
        last = max(priority, last + _STEP)
        yield last
