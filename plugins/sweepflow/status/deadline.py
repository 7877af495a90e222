"""Finding what a deadline leaves undone, and what would fix that. Each remedy is simulated."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from sweepflow.plan import Job
from sweepflow.scheduler.policy import Queue, TimeSlot, simulate
from sweepflow.state.graph import in_order, reach, required, upstream
from sweepflow.status.forecast import Scenario, Schedule
from sweepflow.store.grants import key_of

_ROUNDING = 1e-9
_MOST_GPUS = 4096


@dataclass(frozen=True, slots=True)
class Late:
    """A job that ends after the deadline."""

    id: str
    end: float


@dataclass(frozen=True, slots=True)
class Drop:
    """Jobs to leave out so that the rest ends in time."""

    jobs: tuple[str, ...]
    gpu_hours: float
    # When the rest ends.
    end: float


@dataclass(frozen=True, slots=True)
class MoreGpus:
    """The number of GPUs with which the jobs end in time."""

    gpus: int
    end: float


@dataclass(frozen=True, slots=True)
class DeadlineReport:
    """The late jobs and the remedies. Times are hours from now, as in a schedule."""

    hours: float
    late: tuple[Late, ...]
    # Late even if each started the moment that the jobs before it had ended. Neither remedy waits for them.
    too_long: tuple[str, ...] = ()
    drop: Drop | None = None
    more_gpus: MoreGpus | None = None


def assess(scenario: Scenario, schedule: Schedule, seconds: float) -> DeadlineReport:
    """Return what is late, and what would help, for a deadline `seconds` from now."""
    hours = seconds / (schedule.seconds_per_hour if scenario.now else 3600)
    slots = sorted(_of_work(scenario, schedule), key=lambda slot: slot.end)
    late = tuple(Late(slot.key, slot.end) for slot in slots if slot.end > hours + _ROUNDING)
    if not late:
        return DeadlineReport(hours, late)
    trial = _Trial(scenario, schedule, hours, hours * 3600 / seconds)
    too_long = tuple(job.id for job in late if job.id in trial.too_long)
    if len(too_long) == len(late):
        return DeadlineReport(hours, late, too_long)
    return DeadlineReport(hours, late, too_long, trial.dropping(), trial.adding())


def _of_work(scenario: Scenario, schedule: Schedule) -> list[TimeSlot]:
    """Return the slots that are not a service's. A service lasts as long as its users, and goes with them."""
    return [slot for slot in schedule.slots if slot.key not in scenario.run_state.context.users]


class _Trial:
    def __init__(self, scenario: Scenario, schedule: Schedule, deadline: float, scale: float) -> None:
        """Set up the what-ifs for one deadline.

        `scale`: the schedule's hours for each hour of the queue. It differs from 1 in a rehearsal.
        """
        self._scenario, self._deadline, self._scale = scenario, deadline + _ROUNDING, scale
        self._slots = {slot.key: slot for slot in _of_work(scenario, schedule)}
        plan = scenario.run_state.context.plan
        self._jobs = [job for job in in_order(plan) if job.id in self._slots]
        self._keys = {job: key_of(plan.name, job) for job in self._slots}
        self._running = {job for job, key in self._keys.items() if key in scenario.queue.running}
        self.too_long = {job for job, end in self._soonest_ends().items() if end > self._deadline}

    def dropping(self) -> Drop | None:
        """Return the least urgent jobs to drop so that the rest ends in time, or None."""
        order, certain = self._least_urgent_first(), self.too_long - self._running

        def end_without(least: int) -> float:
            dropped = {self._keys[job] for job in (*certain, *order[:least])}
            queue = self._scenario.queue
            return self._end(replace(queue, entries=tuple(e for e in queue.entries if e.key not in dropped)))

        least = bisect_left(range(len(order)), True, key=lambda n: end_without(n) <= self._deadline)
        gone = certain.union(order[:least])
        jobs = tuple(job for job in self._slots if job in gone)
        if len(jobs) in (0, len(self._slots)):
            return None
        slots = (self._slots[job] for job in jobs)
        cost = sum(slot.allocation.gpu_count * (slot.end - slot.start) for slot in slots)
        return Drop(jobs, cost, end_without(least))

    def adding(self) -> MoreGpus | None:
        """Return the fewest GPUs with which the jobs end in time, or None. New ones are like the last."""
        queue = self._scenario.queue
        first = max(queue.gpus, default=-1) + 1

        def end_with(more: int) -> float:
            added = dict.fromkeys(range(first, first + more), queue.card_bytes.get(first - 1, 0))
            return self._end(
                replace(queue, gpus=(*queue.gpus, *added), card_bytes={**queue.card_bytes, **added})
            )

        enough, most = 1, min(sum(entry.resources.gpus for entry in queue.entries), _MOST_GPUS)
        while end_with(enough) > self._deadline:
            if enough >= most:
                return None
            enough *= 2
        more = bisect_left(range(enough), True, enough // 2 + 1, key=lambda n: end_with(n) <= self._deadline)
        return MoreGpus(len(queue.gpus) + more, end_with(more))

    def _end(self, queue: Queue) -> float:
        """Return when the last of the jobs that could be in time ends in this queue."""
        keys = {key for job, key in self._keys.items() if job not in self.too_long}
        now = self._scenario.now
        ends = (slot.end for slot in simulate(queue, now).slots if slot.key in keys)
        return (max(ends, default=now) - now) * self._scale

    def _soonest_ends(self) -> dict[str, float]:
        ends = {job: self._slots[job].end for job in self._running}
        for job in self._jobs:
            slot = self._slots[job.id]
            start = max((ends.get(each, 0.0) for each in {*upstream(job), *self._needs(job)}), default=0.0)
            ends.setdefault(job.id, start + slot.end - slot.start)
        return ends

    def _least_urgent_first(self) -> list[str]:
        """Return the jobs in the order in which to drop them.

        A job is as urgent as any that needs it, and is dropped after them.
        One with no GPU and no service frees none, so it goes only with what it needs, or when all else has.
        """
        place = {job.id: place for place, job in enumerate(self._scenario.run_state.context.jobs)}
        settled = self._running | self.too_long
        jobs = [job for job in self._jobs if job.id not in settled]
        rank = {job.id: (job.priority, place[job.id]) for job in jobs if job.gpus or job.uses}
        for job in reversed(jobs):
            for need in self._needs(job) if job.id in rank else ():
                rank[need] = min(rank.get(need, rank[job.id]), rank[job.id])
        for job in jobs:
            inherited = (rank[need] for need in self._needs(job) if need in rank)
            rank.setdefault(job.id, max(inherited, default=(float("-inf"), place[job.id])))
        return [job.id for job in sorted(jobs, key=lambda job: rank[job.id])[::-1]]

    def _needs(self, job: Job) -> set[str]:
        """Return the jobs without which this one, or a service that it uses, cannot run."""
        by_id = self._scenario.run_state.context.by_id
        with_services = reach([job.id], lambda each: by_id[each].uses)
        return {need for each in with_services for need in required(by_id[each])}
