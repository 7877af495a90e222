"""The compiled form of an experiment: plain, frozen values that every other layer reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal

from sweepflow.errors import Problem

Event = Literal["failure", "hold", "end"]

# The id of the task that ends a DAG. No job may have it.
VERDICT = "sweepflow_verdict"


@dataclass(frozen=True, slots=True)
class Source:
    """Which plan: a file, and what the command line changed in it."""

    path: str
    variant: str | None = None
    # Each as typed: PARAM=VALUE, and [JOB.]KEY=VALUE.
    sets: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    # A site profile's name, or its file.
    site: str | None = None
    # The NAME of `run --as`, which makes this an experiment of its own.
    alias: str | None = None


@dataclass(frozen=True, slots=True)
class Output:
    """One thing that must hold for a job to count as done. A relative path starts at the job's folder."""

    kind: Literal["path", "glob", "trainer_state", "command"]
    value: str
    optional: bool = False
    at_least: int = 1


@dataclass(frozen=True, slots=True)
class MetricsSource:
    """A file in a job's folder, or a pattern for the lines of that file or, without one, of the job's log."""

    file: str | None = None
    log: str | None = None


@dataclass(frozen=True, slots=True)
class Gate:
    """A file that a job waits for, and the jobs of the plan that declare it as an output."""

    path: str
    producers: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Resources:
    """What a job asks for on each of `nodes` nodes. A job that shares a GPU has `gpus` 1."""

    gpus: int = 0
    nodes: int = 1
    # The part of its one GPU that it needs at least. 0 where it names none.
    share: float = 0.0
    # Bytes on each GPU. With one GPU this is a share, and with several it only rules out small cards.
    gpu_memory: int = 0
    # Cores and bytes. 0 is not counted.
    cpus: float = 0
    memory: int = 0

    @property
    def is_shared(self) -> bool:
        """Whether it asks for part of one GPU."""
        return self.gpus == 1 and bool(self.share or self.gpu_memory)

    @property
    def gpu_count(self) -> float:
        """How many GPUs it asks for on one node. A stated share counts as that part of one."""
        return self.share or self.gpus

    def share_on(self, card_bytes: int) -> float:
        """Return the part that it takes of a card of this size: above 1 if the card is too small.

        A card of unknown size, 0, is taken whole where memory is asked for.
        """
        by_memory = self.gpu_memory / card_bytes if card_bytes else float(bool(self.gpu_memory))
        return max(by_memory, self.share if self.is_shared else 1.0)


@dataclass(frozen=True, slots=True)
class Allocation:
    """What the queue gives a job: GPUs by index, and a worker node where there are any."""

    gpus: tuple[int, ...] = ()
    node: str = ""
    # Its part of its one GPU. 0 where it has its GPUs to itself.
    share: float = 0.0

    @property
    def gpu_count(self) -> float:
        """How many GPUs it is. A share counts as that part of one."""
        return self.share or len(self.gpus)

    def matches(self, resources: Resources) -> bool:
        """Return whether this is what `resources` asks of one node."""
        return len(self.gpus) == resources.gpus and (resources.is_shared or not self.share)


@dataclass(frozen=True, slots=True)
class Service:
    """Makes a job a server for the jobs that use it."""

    # A bash command that succeeds once it serves. It is rendered at the job's start, like the job's own.
    ready: str
    # Seconds within which it must be ready.
    timeout: float = 600.0


@dataclass(frozen=True, slots=True)
class Distribution:
    """The values from which a search chooses one axis: `choices`, or else a range."""

    choices: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    log: bool = False
    step: float | None = None
    integer: bool = False


@dataclass(frozen=True, slots=True)
class EarlyStop:
    """The rule that stops poor trials. A field that is None takes the rule's default."""

    # The step at which a full run ends.
    steps: float
    # No trial is stopped for its score before this step.
    min_steps: float | None = None
    # The part of the trials that goes on at each comparison.
    keep: float | None = None
    # Axes whose values do not compete with each other.
    by: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Search:
    """How the jobs of one entry are compared, chosen and limited."""

    # Empty for an entry that has only a budget.
    metric: str = ""
    direction: Literal["min", "max"] = "min"
    early_stop: EarlyStop | None = None
    # GPU-hours, beyond which no new trial starts.
    budget: float | None = None
    # The axes whose values TPE chooses when a trial starts, and the sample's seed.
    chosen: Mapping[str, Distribution] = field(default_factory=dict)
    seed: int = 0

    @property
    def goal(self) -> dict[str, str]:
        """The entry's `goal`, as the file writes it."""
        return {self.metric: self.direction} if self.metric else {}


@dataclass(frozen=True, slots=True)
class BestOf:
    """A job's use of `needs.ENTRY.best` or `.top`. The jobs to choose among are in its `after`."""

    entry: str
    # How many of the best it reads.
    count: int = 1
    # Whether it also reads all of those jobs, as through `needs.ENTRY.dirs`.
    reads_all: bool = False
    # The fields of a `Pick` that it reads. It turns stale when one of them changes, or the axes do.
    fields: tuple[str, ...] = ("id", "dir", "axes", "metrics")


@dataclass(frozen=True, slots=True)
class Pick:
    """One of the best settings: its best job's id and folder, and the means of its jobs' metrics."""

    id: str
    dir: str
    axes: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    # Each axis value as it was typed.
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where one attempt of a service listens."""

    job: str
    token: str
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class LateValues:
    """What other jobs decide about a job, just before it starts."""

    # The values that TPE chose for its trial.
    axes: Mapping[str, Any] = field(default_factory=dict)
    # By entry: the best settings, the best first.
    picks: Mapping[str, tuple[Pick, ...]] = field(default_factory=dict)
    # By job: the services that it uses.
    services: Mapping[str, Endpoint] = field(default_factory=dict)


# A large plan has few distinct requests, and the queue reads every job's at each decision.
_shared_resources = cache(Resources)


@dataclass(frozen=True, slots=True)
class Job:
    """One command to run.

    Paths, `cwd` and `env` values still hold their `~` and `$VAR`, to be expanded when they are used;
    `$$` is a dollar.
    """

    id: str
    # The key under `jobs:` that this job comes from.
    name: str
    command: str
    cwd: str
    # Covers the definition as written. What the `inputs` hold is added when the job is looked at.
    fingerprint: str
    axes: Mapping[str, Any] = field(default_factory=dict)
    # Each axis value as it was typed, for forms and filters.
    labels: Mapping[str, str] = field(default_factory=dict)
    # On each of its nodes.
    gpus: int = 0
    nodes: int = 1
    # Hours; None where the file gives no estimate.
    estimate: float | None = None
    priority: float = 0.0
    needs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    gates: tuple[Gate, ...] = ()
    reservation: str | None = None
    hold: bool = False
    releases: tuple[str, ...] = ()
    allow_failure: bool = False
    outputs: tuple[Output, ...] = ()
    inputs: tuple[str, ...] = ()
    first_look: float | None = None
    retries: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    # Variable -> the name of the secret that fills it.
    secrets: Mapping[str, str] = field(default_factory=dict)
    # Seconds: to run at most, between a stop and SIGKILL, and to stay silent on an idle GPU.
    timeout: float | None = None
    grace: float = 30.0
    stall: float | None = None
    # The signal that asks the training process to stop: its name in capitals, without "SIG".
    stop_signal: str = "TERM"
    # A glob for its checkpoints, in place of the search. A relative one starts at the job's folder.
    checkpoint: str | None = None
    # Set when the job uses values known only at its start: what `spec.at_start` needs to render it again.
    late: str | None = None
    # Whether it asks for less memory on a later attempt, by using `attempt` or `job.oom_count`.
    adapts: bool = False
    # Where its metrics are: one file in its folder, several sources, or None for the usual files.
    metrics: str | tuple[MetricsSource, ...] | None = None
    # The launcher that its command calls, for which the guard finds a port.
    launcher: str | None = None
    # Variables that name its run for a tracking tool. Unlike `env`, they are plain text and change no result.
    tracking: Mapping[str, str] = field(default_factory=dict)
    # The site profile's variables. They expand like `env`, lie beneath it, and change no result.
    site_env: Mapping[str, str] = field(default_factory=dict)
    # Its own settings for a cluster, over the plan's.
    slurm: Mapping[str, Any] | None = None
    beaker: Mapping[str, Any] | None = None
    # As in `Resources`.
    share: float = 0.0
    gpu_memory: int = 0
    cpus: float = 0
    memory: int = 0
    # Whether the queue may stop it for a more urgent job, or for a colleague.
    preemptible: bool = False
    # In an entry with a search: a name that jobs share which differ only in the repeat axes.
    setting: str = ""
    # The number of its trial, where TPE chooses values for it. They are not in `axes`.
    trial: int | None = None
    best_of: tuple[BestOf, ...] = ()
    service: Service | None = None
    # The services that it uses. Unlike `needs`, they run while it does.
    uses: tuple[str, ...] = ()

    @property
    def resources(self) -> Resources:
        return _shared_resources(self.gpus, self.nodes, self.share, self.gpu_memory, self.cpus, self.memory)

    @property
    def metrics_sources(self) -> tuple[MetricsSource, ...]:
        return (MetricsSource(self.metrics),) if isinstance(self.metrics, str) else self.metrics or ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Jobs run in a copy of the git work tree that holds `root`."""

    root: str
    max_bytes: int = 200_000_000


@dataclass(frozen=True, slots=True)
class Notify:
    """Where notifications go: a bash command, or an Airflow notifier's dotted path with its arguments."""

    command: str | None = None
    notifier: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    events: tuple[Event, ...] = ("failure", "hold", "end")


@dataclass(frozen=True)
class Plan:
    """One compiled experiment: its jobs and its settings."""

    # The DAG id: `finetune`, or `finetune.smoke` for a variant.
    name: str
    source: Source
    # In file order.
    jobs: tuple[Job, ...]
    description: str = ""
    reservations: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    order: Literal["priority", "packed"] = "priority"
    max_parallel: int | None = None
    cpu_fallback: bool = False
    params: Mapping[str, Any] = field(default_factory=dict)
    # The params that leave the graph's shape alone, so that a trigger form may change them.
    form_params: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    snapshot: Snapshot | None = None
    notify: tuple[Notify, ...] = ()
    # After this many like failures of one entry in a row, the rest of it is held. 0: never.
    failure_streak: int = 3
    # No job starts while the home's disk has less than this free.
    min_free_bytes: int = 1_000_000_000
    # For `report`: the axes that only repeat a setting, and metric -> "min" or "max", the deciding one first.
    repeats: tuple[str, ...] = ("seed",)
    goals: Mapping[str, str] = field(default_factory=dict)
    # The step of each job whose metrics `report` takes.
    report_at: Literal["last", "best"] = "last"
    # Where Airflow's tasks run their jobs.
    backend: Literal["local", "slurm"] = "local"
    slurm: Mapping[str, Any] | None = None
    beaker: Mapping[str, Any] | None = None
    warnings: tuple[Problem, ...] = ()
    # By entry: those that have a goal, a budget or a follower that takes their best; their `max_parallel`.
    searches: Mapping[str, Search] = field(default_factory=dict)
    entry_max_parallel: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def by_id(self) -> Mapping[str, Job]:
        return {job.id: job for job in self.jobs}
