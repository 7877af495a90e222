"""A queue in a form that can be played forward: what is ready, what runs, and what is free."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from sweepflow.plan import Allocation, Resources
from sweepflow.scheduler.policy.fairness import Turns
from sweepflow.scheduler.policy.line import JobClass, Line, Needs
from sweepflow.scheduler.policy.model import Queue, QueuedJob, StopReason, StopRequest, reachable
from sweepflow.scheduler.policy.room import Placement, Shape
from sweepflow.scheduler.policy.shapes import Shapes

# An estimate beyond this, or one that is no length of time at all, counts as this.
_LONGEST_HOURS = 1e6


@dataclass(eq=False, slots=True)
class Started:
    job: QueuedJob
    rank: int
    placement: Placement
    since: float
    # When its estimate runs out. A service is then ready.
    due: float
    ready: bool = False
    saved: float | None = None
    stopping: str = ""
    # It does not run yet, but has its place as soon as the jobs that are stopping have gone.
    pending: bool = False

    @property
    def allocation(self) -> Allocation:
        return self.placement.allocation


@dataclass(slots=True)
class Service:
    """A service and its users, among whom are the users of services that use it."""

    rank: int
    # Whether it could start, as far as pauses and its own dependencies go.
    startable: bool = False
    unended: int = 0
    running: set[Started] = field(default_factory=set)
    # The users that wait only for services and room, and their hours in all.
    waiting: set[int] = field(default_factory=set)
    hours: float = 0.0


class Choice(NamedTuple):
    """A turn that can be taken now, and where its jobs go."""

    job_class: JobClass
    rank: int
    placements: Sequence[Placement]


class QueueState:
    """A queue as it is played forward. A job's rank is its place in `jobs`: by priority, then by entry.

    Only the ranks of one owner's jobs may be compared, since each home lists the owners in its own order.
    """

    def __init__(self, queue: Queue, now: float) -> None:
        self.queue = queue
        self.now = now
        self.jobs = [
            job if 0 <= job.hours <= _LONGEST_HOURS else replace(job, hours=_LONGEST_HOURS)
            for job in sorted(queue.entries, key=attrgetter("priority"))
        ]
        self.ranks = {job.key: rank for rank, job in enumerate(self.jobs)}
        self.services = {job.key: Service(rank) for rank, job in enumerate(self.jobs) if job.service}
        # For each user, its services that are in the queue.
        self.services_of = self._find_users()
        self.shapes = Shapes(queue, now, self.services_of)
        self.room = self.shapes.empty.copy()
        self.turns = Turns(queue, now)
        self.line = Line(len(self.jobs))
        self.running: dict[str, Started] = {}
        # Those of them that are services, and those that are preemptible or on their way out.
        self.serving: dict[str, Started] = {}
        self.yielding: dict[str, Started] = {}
        # What the present decision has started and stopped.
        self.started: list[Started] = []
        self.stops: list[StopRequest] = []
        # A measure of the work done on this state, so that a search can have a budget without a clock.
        self.steps = len(self.jobs)
        # The ready and the running jobs of each gang that has ready ones.
        self._gangs: dict[tuple[str, str], set[int]] = {}
        self._fit_together: dict[tuple[Shape, ...], bool] = {}
        self._seat_running()
        self._line_up()

    def advance(self, now: float) -> None:
        if self.turns.are_taken:
            self.turns.advance(((run.job.owner, run.allocation) for run in self.running.values()), now)
        self.now = now
        if self.shapes.loans and any(loan.until <= now for loan in self.shapes.loans):
            self.shapes.loans = [loan for loan in self.shapes.loans if loan.until > now]
            self._reopen()

    def make_ready(self, rank: int) -> None:
        """Take note that the job waits on no other job's end."""
        job = self.jobs[rank]
        if job.service:
            self.services[job.key].startable = True
            self._line_up_users(job.key)
        elif job.uses:
            for each in self.services_of[job.key]:
                self.services[each.key].waiting.add(rank)
                self.services[each.key].hours += job.hours
            self._line_up_user(rank)
        elif job.gang:
            self._gangs.setdefault((job.owner, job.gang), set()).add(rank)
            self._line_up_gang(job.owner, job.gang)
        else:
            self.line.add(rank, job.owner, self.shapes.of(job), job.hours)

    def make_serve(self, run: Started) -> None:
        run.ready = True
        self._line_up_users(run.job.key)

    def members(self, rank: int) -> tuple[int, ...]:
        """Return the jobs that start in the turn of this rank."""
        return self.line.members.get(rank) or (rank,)

    def start(self, choice: Choice, *, pending: bool = False) -> None:
        members = self.members(choice.rank)
        self.line.discard(choice.rank)
        for rank, placement in zip(members, choice.placements, strict=True):
            job = self.jobs[rank]
            run = Started(job, rank, placement, self.now, self.now + job.hours, pending=pending)
            self.started.append(run)
            self._seat(run)
        for run in self.started[-len(members) :]:
            self._note_start(run)

    def stop(self, run: Started, why: StopReason, detail: str = "") -> None:
        """Ask for the job's end. It keeps what it has until `end`."""
        run.stopping = why
        self.yielding[run.job.key] = run
        self.stops.append(StopRequest(run.job.key, why, detail))
        if run.job.service:
            self._line_up_users(run.job.key)

    def end(self, run: Started, again: QueuedJob | None = None) -> None:
        """Free what the job has. With `again`, it waits for another turn as that job."""
        job, reserved = run.job, self.shapes.reservations.get(run.job.owner)
        self._unseat(run)
        if job.uses:
            for each in self.services_of.get(job.key, ()):
                self.services[each.key].running.discard(run)
                self.services[each.key].unended -= again is None
        elif _is_in_gang(job):
            self.line.discard(run.rank)
            self._gangs[job.owner, job.gang].discard(run.rank)
            self._line_up_gang(job.owner, job.gang)
        if reserved and (reserved.note_waiting(job, +1) if again else reserved.note_end(job)):
            self._reopen()
        if again:
            self.jobs[run.rank] = again
            if again.paused is None:
                self.make_ready(run.rank)

    @contextmanager
    def without(self, runs: Sequence[Started]) -> Iterator[None]:
        """Let the machine look as it will once these jobs have gone."""
        for run in runs:
            self._unseat(run)
        try:
            yield
        finally:
            for run in runs:
                self._seat(run)

    def _seat(self, run: Started) -> None:
        job = run.job
        self.running[job.key] = run
        self.room.take(run.placement)
        if job.service:
            self.serving[job.key] = run
        if job.preemptible or run.stopping:
            self.yielding[job.key] = run

    def _unseat(self, run: Started) -> None:
        key = run.job.key
        del self.running[key]
        self.room.give(run.placement)
        self.serving.pop(key, None)
        self.yielding.pop(key, None)

    def _note_start(self, run: Started) -> None:
        job, reserved = run.job, self.shapes.reservations.get(run.job.owner)
        if job.service:
            self.services[job.key].startable = False
            self._line_up_users(job.key)
        elif job.uses:
            for each in self.services_of[job.key]:
                service = self.services[each.key]
                service.waiting.remove(run.rank)
                service.hours -= job.hours
                service.running.add(run)
        elif job.gang:
            self._line_up_gang(job.owner, job.gang)
        if reserved and reserved.note_waiting(job, -1):
            self._reopen()

    def _reopen(self) -> None:
        self.shapes.reopen()
        self._fit_together.clear()
        for owner, gang in self._gangs:
            self._line_up_gang(owner, gang)

    def _find_users(self) -> Mapping[str, Sequence[QueuedJob]]:
        edges = {key: self.jobs[service.rank].uses for key, service in self.services.items()}
        known: dict[tuple[str, ...], Sequence[QueuedJob]] = {}
        found = {}
        for job in self.jobs:
            if job.uses and not job.service:
                if job.uses not in known:
                    ranks = sorted(self.ranks[key] for key in reachable(job.uses, edges) if key in edges)
                    known[job.uses] = [self.jobs[rank] for rank in ranks]
                found[job.key] = known[job.uses]
                for each in known[job.uses]:
                    self.services[each.key].unended += 1
        return found

    def _seat_running(self) -> None:
        for key, running in self.queue.running.items():
            rank, allocation = self.ranks.get(key, -1), running.allocation
            # A job whose entry has been removed still holds its GPUs, and may end at any moment.
            job = self.jobs[rank] if rank >= 0 else QueuedJob(key, Resources(len(allocation.gpus)), 0.0)
            placement, due = self.shapes.of_running(job, allocation), running.since + job.hours
            run = Started(
                job, rank, placement, running.since, due, running.ready, running.saved, running.stopping
            )
            self._seat(run)
            for each in self.services_of.get(key, ()):
                self.services[each.key].running.add(run)
            if _is_in_gang(job):
                self._gangs.setdefault((job.owner, job.gang), set()).add(rank)

    def _line_up(self) -> None:
        running, keys = self.running, self.ranks.keys()
        ready = [
            (rank, job)
            for rank, job in enumerate(self.jobs)
            if job.paused is None and job.key not in running and keys.isdisjoint(job.waits_on)
        ]
        for _, job in ready if self.services else ():
            if job.service:
                self.services[job.key].startable = True
        for rank, job in ready:
            if _is_in_gang(job):
                self._gangs.setdefault((job.owner, job.gang), set()).add(rank)
            elif not job.service:
                self.make_ready(rank)
        for owner, gang in self._gangs:
            self._line_up_gang(owner, gang)

    def _line_up_gang(self, owner: str, gang: str) -> None:
        """Give a gang's ready jobs one turn, at the rank of its first job, unless they never fit together."""
        ranks = sorted(self._gangs[owner, gang])
        for rank in ranks:
            self.line.discard(rank)
        ready = [rank for rank in ranks if self.jobs[rank].key not in self.running]
        if not ready:
            return
        shapes = {rank: self.shapes.of(self.jobs[rank]) for rank in ranks}
        if (together := tuple(shapes.values())) not in self._fit_together:
            self._fit_together[together] = self.shapes.empty.place_all(together) is not None
        if self._fit_together[together]:
            needs = Needs(tuple(shapes[rank] for rank in ready)) if len(ready) > 1 else shapes[ready[0]]
            self.line.add(ranks[0], owner, needs, max(self.jobs[rank].hours for rank in ready))
            self.line.members[ranks[0]] = tuple(ready)
        else:
            for rank in ready:
                self.line.add(rank, owner, shapes[rank], self.jobs[rank].hours)

    def _line_up_users(self, service: str) -> None:
        for rank in self.services[service].waiting:
            self._line_up_user(rank)

    def _line_up_user(self, rank: int) -> None:
        """Give the job a turn for itself if its services serve, or else for those that can be started."""
        job, serving = self.jobs[rank], self.serving
        self.line.discard(rank)
        services = self.services_of[job.key]
        down = [each for each in services if each.key not in serving]
        if (
            any(key not in self.services for each in (job, *services) for key in each.uses)
            or not all(self.services[each.key].startable for each in down)
            or any(serving[each.key].stopping for each in services if each.key in serving)
        ):
            return
        up = tuple(each.key for each in services if each.key in serving)
        ready = {key for key in up if serving[key].ready}
        if len(ready) == len(services):
            self.line.add(rank, job.owner, Needs((self.shapes.of(job),), (), up), job.hours)
            return
        first = [each for each in down if ready.issuperset(each.uses)]
        later = [*(each for each in down if not ready.issuperset(each.uses)), job]
        now, then = (tuple(self.shapes.of(each, job) for each in jobs) for jobs in (first, later))
        self.line.add(rank, job.owner, Needs(now, then, up), job.hours)
        self.line.members[rank] = tuple(self.ranks[each.key] for each in first)


def _is_in_gang(job: QueuedJob) -> bool:
    """Return whether the job starts with its gang. Services and their users take turns of their own."""
    return bool(job.gang) and not job.uses and not job.service
