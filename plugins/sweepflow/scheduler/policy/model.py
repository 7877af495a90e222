"""What the policy is told and what it answers. All times are hours on one clock."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sweepflow.plan import Allocation, Resources

# The owner of the jobs of the home that asks.
OURS = ""

StopReason = Literal["preempted", "unused", "idle"]


@dataclass(frozen=True, slots=True)
class QueuedJob:
    """A job that has not ended and can still run."""

    key: str
    resources: Resources
    # Its whole length from its start. For a service, the time until it is ready.
    hours: float
    priority: float = 0.0
    # Keys that must end first. One that is not in the queue has ended already.
    waits_on: tuple[str, ...] = ()
    experiment: str = ""
    reservation: str | None = None
    # Why something outside the queue (a person, a file) keeps it from starting.
    paused: str | None = None
    # Its key in `Queue.entry_max_parallel`.
    entry: str = ""
    # A name, unique in the queue, that the jobs share which should start together.
    gang: str = ""
    service: bool = False
    # Keys of services that must be ready while it runs. One that is not in the queue keeps it waiting.
    uses: tuple[str, ...] = ()
    # Its key in `Queue.owners`.
    owner: str = OURS
    preemptible: bool = False
    # How many of its attempts in a row have been preempted.
    preemptions: int = 0


@dataclass(frozen=True, slots=True)
class Running:
    allocation: Allocation
    since: float
    # Of a service: whether it serves.
    ready: bool = False
    # When it last wrote a checkpoint.
    saved: float | None = None
    # The stop that it has been asked for, as its record will name it.
    stopping: str = ""
    # The attempt's token, for the caller. The policy ignores it.
    token: str = ""


@dataclass(frozen=True, slots=True)
class Capacity:
    """What one node has beside GPUs. 0 cores or bytes are not counted."""

    cpus: float = 0
    memory: int = 0
    # The most jobs without GPUs on this node, within `Queue.cpu_jobs`.
    cpu_jobs: int | None = None


@dataclass(frozen=True, slots=True)
class Owner:
    """A home or a one-off command that takes turns with others. `account` keeps its numbers current."""

    # The same text in every home's queue, since ties are broken by them.
    user: str = ""
    home: str = ""
    # The GPU-hours that it had lately used at the time `at`.
    use: float = 0.0
    at: float = 0.0
    # A job for which others have been held back or stopped, and since when. It stays first in line.
    front: str = ""
    front_since: float = 0.0


@dataclass(frozen=True, slots=True)
class Loan:
    """GPUs that a user's jobs keep off."""

    user: str
    gpus: tuple[int, ...]
    until: float
    # A user who takes these GPUs first, and for whom they do not count as held.
    to: str = ""
    # Whether the lender's jobs that run there are stopped.
    now: bool = False


@dataclass(frozen=True, slots=True)
class Queue:
    """Everything that the policy decides on."""

    # Running ones too. Among equal priorities, the earlier entry goes first.
    entries: tuple[QueuedJob, ...]
    gpus: tuple[int, ...]
    running: Mapping[str, Running] = field(default_factory=dict)
    reservations: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # The most jobs of an experiment that run at once.
    max_parallel: Mapping[str, int] = field(default_factory=dict)
    # The most jobs without GPUs that run at once, for each owner. Services count neither here nor above.
    cpu_jobs: int = 8
    # GPUs that something outside the queue is using, with a word on what. Nobody knows until when.
    taken: Mapping[int, str] = field(default_factory=dict)
    # How far a job may overrun the first in line's start and still go ahead, so exact fits are not missed.
    slack: float = 0.0
    # Each GPU's node, where there are several. A job's GPUs are all on one.
    nodes: Mapping[int, str] = field(default_factory=dict)
    # The most jobs of an entry that run at once, by `QueuedJob.entry`.
    entry_max_parallel: Mapping[str, int] = field(default_factory=dict)
    # Each GPU's memory, where it is known.
    card_bytes: Mapping[int, int] = field(default_factory=dict)
    # The part of a GPU that shares outside `running` have. Nobody knows until when.
    claimed: Mapping[int, float] = field(default_factory=dict)
    # By node, or under "" for the one machine. With named nodes, every allocation names its node.
    capacity: Mapping[str, Capacity] = field(default_factory=dict)
    # By key: the node that a job was granted before. It keeps it if it can, since it may be on its way.
    promised: Mapping[str, str] = field(default_factory=dict)
    # Ours and the others', also those with no job. Each one's reservations bind only its own jobs.
    owners: Mapping[str, Owner] = field(default_factory=dict)
    loans: tuple[Loan, ...] = ()

    def owner(self, key: str) -> Owner:
        return self.owners.get(key) or Owner(user=key)

    def name_of(self, job: QueuedJob, seen_from: QueuedJob) -> str:
        """Return what to call a job in a text about another."""
        if job.owner != seen_from.owner:
            user = self.owner(job.owner).user
            is_own = user == self.owner(seen_from.owner).user
            return "another job of yours" if is_own else f"{user or 'somebody'}'s job"
        return (
            job.key.removeprefix(f"{job.experiment}/") if job.experiment == seen_from.experiment else job.key
        )

    def by_node(self, gpus: Iterable[int]) -> list[list[int]]:
        groups: dict[str | None, list[int]] = {}
        for gpu in gpus:
            groups.setdefault(self.nodes.get(gpu), []).append(gpu)
        return list(groups.values())

    def most_together(self, gpus: Collection[int]) -> int:
        return max(map(len, self.by_node(gpus)), default=0) if self.nodes else len(gpus)


@dataclass(frozen=True, slots=True)
class Start:
    key: str
    allocation: Allocation


@dataclass(frozen=True, slots=True)
class StopRequest:
    key: str
    why: StopReason
    # In words, for the attempt's record.
    detail: str = ""


class TimeSlot(NamedTuple):
    """A job's place in a schedule."""

    key: str
    start: float
    end: float
    allocation: Allocation


@dataclass(frozen=True, slots=True)
class Forecast:
    # The last attempt of each job that starts, other owners' too.
    slots: tuple[TimeSlot, ...]
    # Jobs that never start, each with the reason.
    blocked: Mapping[str, str]
    end: float
    lower_bound: float
    # Earlier attempts: of jobs that are preempted, and of services that are stopped for a while.
    interrupted: tuple[TimeSlot, ...] = ()


def dependents(jobs: Iterable[QueuedJob]) -> dict[str, list[str]]:
    """Return, for each key, the jobs that wait on it."""
    found: dict[str, list[str]] = {}
    for job in jobs:
        for key in job.waits_on:
            found.setdefault(key, []).append(job.key)
    return found


def reachable(keys: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    """Return the keys themselves, and all that the edges lead to from them."""
    seen = set(keys)
    stack = list(seen)
    while stack:
        for key in edges.get(stack.pop(), ()):
            if key not in seen:
                seen.add(key)
                stack.append(key)
    return seen
