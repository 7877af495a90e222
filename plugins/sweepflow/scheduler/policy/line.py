"""The jobs that are ready, sorted into classes so that a decision looks at each kind of job once."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from math import inf
from operator import attrgetter
from typing import NamedTuple

from sweepflow.scheduler.policy.room import Shape
from sweepflow.scheduler.policy.shapes import CAPS

_BLOCK = 128


class Needs(NamedTuple):
    """What one turn takes: a job, a gang, or the services of a job."""

    # What starts in this turn. Nothing, while a job's services are starting.
    now: tuple[Shape, ...]
    # What must still fit afterwards: further services, and their user.
    later: tuple[Shape, ...] = ()
    # The running services that it uses.
    services: tuple[str, ...] = ()


class JobClass:
    """Turns that differ only in rank and length."""

    def __init__(self, owner: str, needs: Needs, hours: Sequence[float]) -> None:
        self.owner = owner
        self.now, self.later, self.services = needs
        self.shapes = self.now + self.later
        # Set where a turn is one job and no more.
        self.only = self.now[0] if len(self.now) == 1 and not self.later else None
        self.has_gpus = any(shape.width for shape in self.shapes)
        counts = [count for shape in self.shapes for count in shape.sites[0].counts]
        self.caps = [count for count in counts if count.kind in CAPS]
        # Whether smaller jobs could pass it for ever, unless it has a claim.
        self.can_starve = bool(self.now) and (
            len(self.now) > 1 or any(s.width or s.resources.cpus or s.resources.memory for s in self.shapes)
        )
        self.ranks: list[int] = []
        # The first of them.
        self.head = 0
        self._hours = hours
        # No job is shorter than these, in the class and in each block of ranks. Without them, every gap
        # in a schedule would be offered to each of the thousands of jobs that are too long for it.
        self.shortest = inf
        self._shortest: list[float] = [inf] * (len(hours) // _BLOCK + 1)

    def add(self, rank: int) -> None:
        insort(self.ranks, rank)
        self.head = self.ranks[0]
        if (hours := self._hours[rank]) < self._shortest[rank // _BLOCK]:
            self._shortest[rank // _BLOCK] = hours
            self.shortest = min(self.shortest, hours)

    def remove(self, rank: int) -> None:
        del self.ranks[bisect_left(self.ranks, rank)]
        if self.ranks:
            self.head = self.ranks[0]

    def first_within(self, limit: float) -> int | None:
        """Return the most urgent turn that takes at most `limit` hours."""
        if limit < self.shortest:
            return None
        ranks, hours, shortest = self.ranks, self._hours, self._shortest
        first = self.head // _BLOCK
        for block in range(first, len(shortest)):
            if shortest[block] <= limit:
                inside = ranks[bisect_left(ranks, block * _BLOCK) : bisect_left(ranks, (block + 1) * _BLOCK)]
                for rank in inside:
                    if hours[rank] <= limit:
                        return rank
                shortest[block] = min(map(hours.__getitem__, inside), default=inf)
        shortest[:first] = [inf] * first
        self.shortest = min(shortest)
        return None


_HEAD = attrgetter("head")


class Line:
    """The turns that wait, each under the rank of a job."""

    def __init__(self, size: int) -> None:
        self.class_of: dict[int, JobClass] = {}
        # The jobs that a turn starts, where that is not just the job of its rank.
        self.members: dict[int, tuple[int, ...]] = {}
        self._hours = [0.0] * size
        self._classes: dict[Needs | Shape, JobClass] = {}
        self._filled: list[JobClass] = []

    def classes(self) -> list[JobClass]:
        """Return the classes that have a turn in them, the most urgent first."""
        self._filled.sort(key=_HEAD)
        return self._filled

    def add(self, rank: int, owner: str, needs: Needs | Shape, hours: float) -> None:
        job_class = self._classes.get(needs)
        if job_class is None:
            whole = Needs((needs,)) if isinstance(needs, Shape) else needs
            job_class = self._classes[needs] = JobClass(owner, whole, self._hours)
        if not job_class.ranks:
            self._filled.append(job_class)
        self._hours[rank] = hours
        self.class_of[rank] = job_class
        job_class.add(rank)

    def discard(self, rank: int) -> None:
        job_class = self.class_of.pop(rank, None)
        if job_class:
            self.members.pop(rank, None)
            job_class.remove(rank)
            if not job_class.ranks:
                self._filled.remove(job_class)
