"""Works out which GPUs a job may use, given its owner's reservations that are still in force."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from typing import NamedTuple

from sweepflow.scheduler.policy.model import Queue, QueuedJob, dependents, reachable


class Demand(NamedTuple):
    """All that decides which GPUs a job may use."""

    # With those of its services.
    gpus: int
    reservation: str | None
    # For a job too wide for the unreserved GPUs: the groups that cannot end before it does,
    needed_by: frozenset[str] | None
    # and the GPUs that are large enough for it.
    cards: frozenset[int]


class Access(NamedTuple):
    """The GPUs that a job may use, in the order they are taken."""

    own: Collection[int]
    common: Collection[int]
    borrowed: Collection[int]


class ReservedGpus:
    """Keeps each reservation for its group, and gives it back when the group has ended.

    There is one exception. A group may be waiting for a job that cannot fit without reserved GPUs, which
    in turn wait for the group. That job borrows them, since otherwise neither would ever run.
    """

    def __init__(
        self,
        queue: Queue,
        services_of: Mapping[str, Sequence[QueuedJob]],
        *,
        cards_of: Callable[[QueuedJob], Collection[int]],
        is_possible: Callable[[QueuedJob], bool],
    ) -> None:
        self._queue = queue
        self._services_of = services_of
        self._gpus = frozenset(queue.gpus).difference(queue.taken)
        # Only groups that hold something, each with its jobs that have not ended.
        self.members = self._members(is_possible)
        # For each reserved GPU, the groups that it serves.
        self.groups: dict[int, set[str]] = {}
        for name in self.members:
            for gpu in self._gpus.intersection(queue.reservations[name]):
                self.groups.setdefault(gpu, set()).add(name)
        self.wide = self._wide_demands(cards_of) if self.groups else {}
        self._unstarted = Counter(demand for key, demand in self.wide.items() if key not in queue.running)

    def access(self, demand: Demand) -> Access:
        own = [gpu for gpu, names in self.groups.items() if demand.reservation in names]
        return Access(own, self._gpus.difference(self.groups), self._borrowed(demand))

    def note_waiting(self, job: QueuedJob, change: int) -> bool:
        """Count a job that starts (-1) or waits again (+1). Return whether access may have changed."""
        demand = self.wide.get(job.key)
        if demand is None:
            return False
        kinds = len(self._unstarted)
        self._unstarted += Counter({demand: change})
        return len(self._unstarted) != kinds

    def note_end(self, job: QueuedJob) -> bool:
        """Return whether the job was the last of its group."""
        name = job.reservation
        if name is None or name not in self.members:
            return False
        self.members[name].discard(job.key)
        if self.members[name]:
            return False
        del self.members[name]
        self.groups = {gpu: rest for gpu, names in self.groups.items() if (rest := names - {name})}
        return True

    def _members(self, is_possible: Callable[[QueuedJob], bool]) -> dict[str, set[str]]:
        """Return each group's jobs, but for those that can never start, which would keep GPUs for ever."""
        queue = self._queue
        names = {name for name, gpus in queue.reservations.items() if not set(gpus).isdisjoint(queue.gpus)}
        waiting = [job for job in queue.entries if job.key not in queue.running]
        too_large = [job.key for job in waiting if not is_possible(job)]
        hopeless = reachable(too_large, dependents(waiting)) if too_large else set()
        used = {
            each.key
            for key, services in self._services_of.items()
            if key not in hopeless
            for each in services
        }
        hopeless.update(job.key for job in waiting if job.service and job.key not in used)
        members: dict[str, set[str]] = {}
        for job in queue.entries:
            if job.reservation in names and job.key not in hopeless:
                members.setdefault(job.reservation, set()).add(job.key)
        return members

    def _wide_demands(self, cards_of: Callable[[QueuedJob], Collection[int]]) -> dict[str, Demand]:
        queue, unreserved = self._queue, self._gpus.difference(self.groups)
        kinds: dict[object, tuple[frozenset[int], int]] = {}
        wide = []
        for job in queue.entries:
            if job.service or not (width := self._width(job)):
                continue
            jobs = (job, *self._services_of.get(job.key, ()))
            if (kind := tuple(each.resources for each in jobs)) not in kinds:
                cards = self._gpus.intersection(*(cards_of(each) for each in jobs if each.resources.gpus))
                kinds[kind] = cards, queue.most_together(cards & unreserved)
            if width > kinds[kind][1]:
                wide.append((job, width, kinds[kind][0]))
        needs = self._needs() if wide else {}
        return {
            job.key: Demand(width, job.reservation, frozenset(n for n in needs if job.key in needs[n]), cards)
            for job, width, cards in wide
        }

    def _width(self, job: QueuedJob) -> int:
        """Return the job's GPUs, and those that its services need beyond reservations of their own."""
        width = job.resources.gpus
        for service in self._services_of.get(job.key, ()):
            apart = service.reservation if service.reservation != job.reservation else None
            width += max(0, service.resources.gpus - len(self._queue.reservations.get(apart or "", ())))
        return width

    def _needs(self) -> dict[str, set[str]]:
        """Return, for each group, all that must end before it does. A service ends after its users."""
        queue = self._queue
        edges = {job.key: (*job.waits_on, *job.uses) for job in queue.entries if job.key not in queue.running}

        def users(keys: Set[str]) -> list[str]:
            return [key for key, used in self._services_of.items() if any(each.key in keys for each in used)]

        return {name: reachable([*keys, *users(keys)], edges) for name, keys in self.members.items()}

    def _borrowed(self, demand: Demand) -> list[int]:
        if not demand.needed_by:
            return []
        stuck = self._deadlocked()
        if stuck.isdisjoint(demand.needed_by) or self._fits_beside(demand, stuck):
            return []
        return [
            gpu for gpu, names in self.groups.items() if names <= stuck and demand.reservation not in names
        ]

    def _deadlocked(self) -> set[str]:
        """Return the groups that would never end, even after all the others had given their GPUs back."""
        held = set(self.members)
        while True:
            unfit = (demand for demand in self._unstarted if not self._fits_beside(demand, held))
            stuck = {name for demand in unfit for name in demand.needed_by or ()} & held
            if stuck == held:
                return stuck
            held = stuck

    def _fits_beside(self, demand: Demand, held: Set[str]) -> bool:
        closed = (
            gpu for gpu, names in self.groups.items() if names & held and demand.reservation not in names
        )
        return demand.gpus <= self._queue.most_together(demand.cards.difference(closed))
