"""Works out each job's shape from the machine's cards, nodes and limits, and from reservations and loans."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sweepflow.plan import Allocation, Resources
from sweepflow.scheduler.policy.model import Capacity, Queue, QueuedJob
from sweepflow.scheduler.policy.reservations import Demand, ReservedGpus
from sweepflow.scheduler.policy.room import (
    UNIT,
    Count,
    Placement,
    Room,
    Shape,
    Site,
    jobs_on,
    load_of,
    mask_of,
    most_beside,
)

# The kinds of `Count` that a user sets with `max_parallel`.
CAPS = ("experiment", "entry")
_UNCOUNTED = Capacity()


class Shapes:
    """The shapes of one queue's jobs. Alike jobs share one, which changes as GPUs open and close to them."""

    def __init__(self, queue: Queue, now: float, services_of: Mapping[str, Sequence[QueuedJob]]) -> None:
        self._queue = queue
        self._services_of = services_of
        self._bare: dict[tuple[object, ...], Shape] = {}
        self._known: dict[tuple[object, ...], Shape] = {}
        self._demands: dict[Shape, tuple[str, Demand]] = {}
        self._blank = self._room(queue.gpus, {})
        self.loans = [loan for loan in queue.loans if loan.until > now]
        self.gpus = frozenset(queue.gpus).difference(queue.taken)
        # The machine once all of the queue's jobs have ended.
        self.empty = self._room(self.gpus, queue.claimed)
        self.reservations = {owner: self._reserved(owner) for owner in self._reserving_owners()}

    def of(self, job: QueuedJob, user: QueuedJob | None = None) -> Shape:
        """Return the job's shape. A service may use the GPUs that its `user` borrows."""
        reserved = self.reservations.get(job.owner)
        wide = reserved.wide.get((user or job).key) if reserved else None
        experiment = job.experiment if job.experiment in self._queue.max_parallel else None
        key = (job.resources, job.owner, experiment, job.entry, job.service, job.reservation, wide)
        shape = self._known.get(key)
        if shape is None:
            shape = self._known[key] = self._new(job)
            demand = wide or Demand(job.resources.gpus, None, None, frozenset())
            self._demands[shape] = job.owner, demand._replace(reservation=job.reservation)
            self._open(shape)
        return shape

    def bare(self, job: QueuedJob) -> Shape:
        """Return the job's shape if nothing were reserved, lent or taken."""
        key = (job.resources, job.owner, job.experiment, job.entry, job.service)
        if key not in self._bare:
            self._bare[key] = self._new(job)
        return self._bare[key]

    def can_ever_run(self, job: QueuedJob) -> bool:
        """Return whether the machine is large enough for the job beside its services."""
        jobs = (*self._services_of.get(job.key, ()), job)
        return self._blank.place_all([self.bare(each) for each in jobs]) is not None

    def of_running(self, job: QueuedJob, allocation: Allocation) -> Placement:
        gpus = tuple(self.gpus.intersection(allocation.gpus))
        node = allocation.node or next((self._queue.nodes.get(gpu, "") for gpu in allocation.gpus), "")
        counts = tuple(self._counts(job, node, has_gpus=bool(allocation.gpus)))
        return Placement(allocation, gpus, mask_of(gpus), load_of(allocation.share), counts)

    def lent_by(self, owner: str) -> int:
        user = self._queue.owner(owner).user
        return self._mask(gpu for loan in self.loans if loan.user == user for gpu in loan.gpus)

    def lent_to(self, owner: str) -> int:
        user = self._queue.owner(owner).user
        return self._mask(gpu for loan in self.loans if user and loan.to == user for gpu in loan.gpus)

    def reopen(self) -> None:
        """Take note that a reservation or a loan has changed."""
        for shape in self._demands:
            self._open(shape)

    def nodes_for(self, resources: Resources) -> list[str]:
        """Return the nodes that such a job could be sent to. The one machine is ""."""
        with_gpus = sorted({self._queue.nodes.get(gpu, "") for gpu in self._queue.gpus})
        named = sorted(filter(None, self._queue.capacity))
        return (with_gpus if resources.gpus else named or with_gpus) or [""]

    def _mask(self, gpus: Iterable[int]) -> int:
        return mask_of(self.gpus.intersection(gpus))

    def _open(self, shape: Shape) -> None:
        owner, demand = self._demands[shape]
        reserved = self.reservations.get(owner)
        own, common, borrowed = reserved.access(demand) if reserved else ((), self.gpus, ())
        lent = self.lent_to(owner)
        shape.usable = mask_of([*own, *common, *borrowed]) & ~self.lent_by(owner) & mask_of(shape.parts)
        shape.own = mask_of(own) | lent

        def order(gpu: int) -> tuple[int, ...]:
            # Small cards first, since some jobs can use only the large ones.
            return not shape.own >> gpu & 1, gpu in borrowed, self._queue.card_bytes.get(gpu, 0), gpu

        shape.preferred = sorted(shape.parts, key=order)
        for site in shape.sites:
            site.placements.clear()

    def _new(self, job: QueuedJob) -> Shape:
        queue, resources = self._queue, job.resources
        counts = {
            node: tuple(self._counts(job, node, has_gpus=bool(resources.gpus)))
            for node in self.nodes_for(resources)
        }
        large = {node for node, each in counts.items() if all(amount <= limit for _, amount, limit in each)}
        parts = {
            gpu: part
            for gpu in sorted(queue.gpus if resources.gpus else ())
            if queue.nodes.get(gpu, "") in large
            if (part := resources.share_on(queue.card_bytes.get(gpu, 0))) <= 1
        }
        sites = tuple(
            Site(node, mask_of(gpu for gpu in parts if queue.nodes.get(gpu, "") == node), each)
            for node, each in counts.items()
        )
        beside = {gpu: most_beside(part) for gpu, part in parts.items() if part < 1}
        return Shape(resources, resources.gpus, sites, parts, beside, mask_of(parts), 0, list(parts))

    def _counts(self, job: QueuedJob, node: str, *, has_gpus: bool) -> Iterator[Count]:
        queue, resources = self._queue, job.resources
        capacity = queue.capacity.get(node, _UNCOUNTED)
        # A service takes no place that its own users could be waiting for.
        if job.experiment in queue.max_parallel and not job.service:
            yield Count(f"experiment {job.owner} {job.experiment}", 1, queue.max_parallel[job.experiment])
        if job.entry in queue.entry_max_parallel:
            yield Count(f"entry {job.owner} {job.entry}", 1, queue.entry_max_parallel[job.entry])
        if not has_gpus and not job.service:
            yield Count(f"cpu_jobs {job.owner}", 1, queue.cpu_jobs)
            if node or capacity.cpu_jobs is not None:
                yield Count(jobs_on(node), 1, sys.maxsize if capacity.cpu_jobs is None else capacity.cpu_jobs)
        if resources.cpus and capacity.cpus:
            yield Count(f"cpus {node}", int(resources.cpus * UNIT), round(capacity.cpus * UNIT))
        if resources.memory and capacity.memory:
            yield Count(f"memory {node}", resources.memory, capacity.memory)

    def _room(self, gpus: Iterable[int], claimed: Mapping[int, float]) -> Room:
        loads = {gpu: load_of(part) if (part := claimed.get(gpu, 0)) > 0 else 0 for gpu in self._queue.gpus}
        loads |= {gpu: load_of(1) for gpu in loads.keys() - set(gpus)}
        return Room(mask_of(gpu for gpu, load in loads.items() if not load), loads, defaultdict(int))

    def _reserving_owners(self) -> set[str]:
        names = self._queue.reservations
        return {job.owner for job in self._queue.entries if job.reservation in names} if names else set()

    def _reserved(self, owner: str) -> ReservedGpus:
        jobs = tuple(job for job in self._queue.entries if job.owner == owner)
        possible: dict[Shape, bool] = {}

        def is_possible(job: QueuedJob) -> bool:
            shape = self.bare(job)
            if job.uses:
                return self.can_ever_run(job)
            if shape not in possible:
                possible[shape] = self.can_ever_run(job)
            return possible[shape]

        return ReservedGpus(
            replace(self._queue, entries=jobs),
            self._services_of,
            cards_of=lambda job: self.bare(job).parts.keys(),
            is_possible=is_possible,
        )
