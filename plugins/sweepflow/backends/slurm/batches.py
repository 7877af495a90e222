"""Works out which jobs go to Slurm together, in what order, and what each submission waits for."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import NamedTuple, TypeVar

from sweepflow.backends.slurm.resources import SbatchOptions, resources_of
from sweepflow.plan import Job, Plan
from sweepflow.state.graph import upstream

T = TypeVar("T")
Bundle = tuple[Job, ...]


class Before(NamedTuple):
    """A submission that another waits for."""

    kind: str
    # The number of an earlier batch, or Slurm's id of a job that was sent some other time.
    batch: int | str
    # None for the whole of it.
    element: int | None = None


@dataclass(frozen=True)
class Batch:
    """One call of sbatch: an array with an element for each bundle, or a single job."""

    bundles: tuple[Bundle, ...]
    resources: SbatchOptions
    before: tuple[Before, ...]

    @property
    def is_array(self) -> bool:
        return len(self.bundles) > 1

    @property
    def jobs(self) -> list[Job]:
        return [job for bundle in self.bundles for job in bundle]


class _Seat(NamedTuple):
    batch: int | str
    element: int | None
    shared: bool


class _Kind(NamedTuple):
    """What the jobs of one array have in common."""

    resources: SbatchOptions
    must_succeed: frozenset[str]
    must_end: frozenset[str]
    # An array may hold several priorities, with the most urgent first.
    priority: float | None
    # Their entry, if it has a `max_parallel` of its own.
    limited: str | None


def batches_of(jobs: Sequence[Job], plan: Plan, away: Mapping[str, str], array_size: int) -> list[Batch]:
    """Return the batches, each after those it waits for. `away`: Slurm's ids of the jobs that it has."""
    sharing = Counter(away.values())
    seats = {job: _Seat(id_, None, sharing[id_] > 1) for job, id_ in away.items()}
    batches: list[Batch] = []
    for kind, alike in _in_order(_by_kind(jobs, plan, {*away, *(job.id for job in jobs)})):
        before = _before(kind, seats, batches)
        most = max(array_size, 1) if kind.resources.in_arrays else 1
        for bundles in _pieces(list(_pieces(alike, kind.resources.bundle)), most):
            for element, bundle in enumerate(bundles):
                seat = _Seat(len(batches), element if len(bundles) > 1 else None, len(bundle) > 1)
                seats |= dict.fromkeys((job.id for job in bundle), seat)
            batches.append(Batch(bundles, _for_the_longest(kind.resources, bundles, plan), before))
    return batches


def _by_kind(jobs: Sequence[Job], plan: Plan, unfinished: set[str]) -> dict[_Kind, list[Job]]:
    kinds: dict[_Kind, list[Job]] = {}
    place = {job.id: rank for rank, job in enumerate(plan.jobs)}
    for job in sorted(jobs, key=lambda job: (job.priority, place[job.id])):
        resources = resources_of(job, plan)
        if resources.bundle > 1 and resources.minutes:
            resources = replace(resources, minutes=0)
        awaited = unfinished.intersection(upstream(job))
        needed = frozenset(n for n in job.needs if n in awaited and not plan.by_id[n].allow_failure)
        priority = None if resources.in_arrays else job.priority
        limited = job.name if job.name in plan.entry_max_parallel else None
        kind = _Kind(resources, needed, frozenset(awaited - needed), priority, limited)
        kinds.setdefault(kind, []).append(job)
    return kinds


def _in_order(kinds: dict[_Kind, list[Job]]) -> Iterator[tuple[_Kind, list[Job]]]:
    """Yield the most urgent kind first, as far as dependencies allow: Slurm starts the earlier of equals."""
    groups = list(kinds.items())
    group_of = {job.id: number for number, (_, alike) in enumerate(groups) for job in alike}
    graph = TopologicalSorter[int]()
    for number, (kind, _) in enumerate(groups):
        graph.add(number, *{group_of[job] for job in kind.must_succeed | kind.must_end if job in group_of})
    graph.prepare()
    ready: list[int] = []
    while graph.is_active():
        for number in graph.get_ready():
            heapq.heappush(ready, number)
        number = heapq.heappop(ready)
        yield groups[number]
        graph.done(number)


def _before(kind: _Kind, seats: Mapping[str, _Seat], batches: Sequence[Batch]) -> tuple[Before, ...]:
    """Return the submissions that jobs of this kind wait for."""
    # A bundle's exit status speaks for all of its jobs, so there the guard checks the one that is needed.
    found: dict[tuple[str, int | str], set[int | None]] = {}
    for job in sorted(kind.must_succeed | kind.must_end):
        seat = seats[job]
        how = "afterok" if job in kind.must_succeed and not seat.shared else "afterany"
        found.setdefault((how, seat.batch), set()).add(seat.element)
    before: list[Before] = []
    for (how, batch), elements in found.items():
        if isinstance(batch, str) or len(elements) == len(batches[batch].bundles):
            before.append(Before(how, batch))
        else:
            before += sorted(Before(how, batch, element) for element in elements)
    return tuple(before)


def _for_the_longest(resources: SbatchOptions, bundles: Sequence[Bundle], plan: Plan) -> SbatchOptions:
    if resources.minutes != 0:
        return resources
    totals = (sum(resources_of(job, plan).minutes or 0 for job in bundle) for bundle in bundles)
    return replace(resources, minutes=max(totals))


def _pieces(items: Sequence[T], size: int) -> Iterator[tuple[T, ...]]:
    return (tuple(items[start : start + size]) for start in range(0, len(items), size))
