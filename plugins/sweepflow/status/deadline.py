"""Finding what a deadline leaves undone, and what would fix that. Each remedy is simulated."""

import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from time import localtime

import pendulum

from sweepflow.errors import UsageError
from sweepflow.plan import Job
from sweepflow.scheduler.policy import Queue, TimeSlot, simulate
from sweepflow.spec import duration_seconds
from sweepflow.state.graph import in_order, reach, required, upstream
from sweepflow.status.forecast import Scenario, Schedule
from sweepflow.store.grants import key_of

_ROUNDING = 1e-9
_MOST_GPUS = 4096

_FORMS = (
    "write a length (36h, 1h30m, 2d), a time (9:00, 5pm, 'tomorrow 9am', 'fri 17:00') or 2027-01-15T09:00"
)
_TEN_YEARS = 3650 * 86400
_CLOCK = re.compile(r"(?:(.*?),? (?:at )?)?(\d{1,2})(?::(\d\d))? ?(am|pm)?")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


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


def local_now() -> pendulum.DateTime:
    """Return the time in the machine's zone, or at the C library's offset where pendulum finds another.

    pendulum reads no POSIX rule in TZ, and trusts an /etc/timezone that containers often leave wrong.
    """
    offset = localtime().tm_gmtoff
    with suppress(ValueError):
        if (now := pendulum.now()).offset == offset:
            return now
    return pendulum.DateTime.now(pendulum.FixedTimezone(offset))


def seconds_until(typed: str, now: pendulum.DateTime) -> float:
    """Return the seconds until a typed length or time, which is in `now`'s zone unless it has an offset."""
    text = " ".join(typed.lower().split()).removeprefix("in ").removeprefix("+")
    if re.fullmatch(r"[\d.]+|\d+:\d\d:\d\d", text):
        raise UsageError(f"--deadline {typed} could be a length or a time", _FORMS)
    try:
        left = duration_seconds(text)
    except UsageError:
        try:
            left = _moment(text, now).timestamp() - now.timestamp()
        except (ValueError, OverflowError):
            raise UsageError(f"--deadline {typed} is not understood", _FORMS) from None
    if left <= 0:
        raise UsageError(f"--deadline {typed} has passed", "name a time to come")
    if left > _TEN_YEARS:
        raise UsageError(f"--deadline {typed} is over ten years away", _FORMS)
    return left


def _moment(text: str, now: pendulum.DateTime) -> pendulum.DateTime:
    """Return the next moment that the text names. A day without a time means the end of that day."""
    if re.match(r"\d{4}-\d\d-\d\d[t ]\d\d:", text) and not text.endswith("m"):
        return _zoned(datetime.fromisoformat(text.upper()), now)
    clock = _CLOCK.fullmatch(text.replace("noon", "12pm"))
    day, hour = (clock[1], _time_of_day(*clock.groups()[1:])) if clock else (text, time(23, 59, 59))
    moments = [_zoned(datetime.combine(each, hour), now) for each in _days(day, now.date())]
    return next((moment for moment in moments if moment.timestamp() > now.timestamp()), moments[0])


def _zoned(moment: datetime, now: pendulum.DateTime) -> pendulum.DateTime:
    """Return the moment in `now`'s zone. A time that a clock change skips or repeats is the later one."""
    return pendulum.instance(moment.replace(fold=1), tz=now.timezone)


def _time_of_day(hour: str, minute: str | None, half: str | None) -> time:
    if (half and not 1 <= int(hour) <= 12) or not (half or minute):
        raise ValueError(hour)
    return time(int(hour) % 12 + 12 * (half == "pm") if half else int(hour), int(minute or 0))


def _days(word: str | None, today: pendulum.Date) -> list[date]:
    """Return the days that the word may mean, the nearest first."""
    week: list[date] = [today.add(days=days) for days in range(8)]
    named = {None: week[:2], "today": week[:1], "tomorrow": week[1:2]}
    if word is None or word in named:
        return named[word]
    weekdays = [day for day in week if len(word) >= 3 and _WEEKDAYS[day.weekday()].startswith(word)]
    return weekdays or [date.fromisoformat(word)]
