"""What is stored about a job and about a run. Times are seconds since the epoch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sweepflow.plan import LateValues

# `stopped` is a stop that somebody meant; `interrupted` is one that nobody did.
Outcome = Literal["running", "done", "accepted", "failed", "stopped", "interrupted", "pruned", "preempted"]
Stop = Literal[
    "cancelled",
    "cleared",
    "marked failed",
    "marked success",
    "stopped",
    "interrupted",
    "time limit",
    "pruned",
    "preempted",
    "paused",
    # Of a service: no user is left, or none can run for now.
    "unused",
    "idle",
    # Of a service's user.
    "service lost",
]
Cluster = Literal["slurm", "beaker"]

# Every task has this many retries in Airflow, so that a crash of Airflow never ends one.
# A job's own `retries` are counted in its record.
AIRFLOW_RETRIES = 1000
SCRIPT_ERROR = "script error"


@dataclass(frozen=True, slots=True)
class InputState:
    """An input's hashes. `stamp` is cheap, and `content` decides once that differs, as after a touch."""

    stamp: str
    content: str
    # Of where each file lies within the input. Release 0.1.0 noted none, and counted the files of `.git`.
    layout: str = ""


@dataclass(frozen=True, slots=True)
class Acceptance:
    """A person's word that a result also holds for the job as it was at that time."""

    time: float
    user: str
    # Why the result was stale.
    reason: str
    # As in an attempt.
    fingerprint: str
    inputs: Mapping[str, InputState] = field(default_factory=dict)
    used: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True, slots=True)
class Freed:
    """What was deleted from a result that still counts."""

    # The job's folder, and the files and whole folders that are gone: relative to it, or absolute.
    # A name with a final slash is a checkpoint's folder in which only other files are left.
    folder: str
    files: tuple[str, ...] = ()
    # The declared outputs, as written, that are no longer checked.
    outputs: tuple[str, ...] = ()
    # Whether a checkpoint is left.
    kept: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    """One start of a job, written by whoever runs it."""

    number: int
    # Names this attempt: its processes carry it, and jobs that use its result note it.
    token: str
    run_id: str
    outcome: Outcome
    started: float
    fingerprint: str
    ended: float | None = None
    # How often the job had been retried in this run. Release 0.1.0 noted its task's `max_tries` instead.
    generation: int = 0
    max_tries: int = AIRFLOW_RETRIES
    inputs: Mapping[str, InputState] = field(default_factory=dict)
    # Each job before this one -> the token of the result that it had then, or "".
    used: Mapping[str, str] = field(default_factory=dict)
    # The variables that its paths named, so that a shell without them judges the same files.
    variables: Mapping[str, str] = field(default_factory=dict)
    # Optional outputs that it did not write, though an older file may lie there.
    unwritten: tuple[str, ...] = ()
    # Its GPUs on one node, and on how many nodes a cluster ran it.
    gpus: tuple[int, ...] = ()
    nodes: int = 0
    # Whether it went on from the work of an earlier attempt, so that its length says little.
    resumed: bool = False
    exit_code: int | None = None
    cause: str = ""
    detail: str = ""
    lines: tuple[str, ...] = ()
    # Whether another attempt follows unasked.
    retry: bool = False
    # The worker node that it ran on, and how many seconds it may be cut off from the home there.
    node: str = ""
    patience: float = 0.0
    # The token of its ticket, if a cluster ran it.
    ticket: str = ""
    # The dataset in which Beaker keeps its files. The folder here then holds only its log and metrics.
    dataset: str = ""
    # Commands that still ran in the background when its script ended, and that the guard stopped.
    left_running: tuple[str, ...] = ()
    # What has become of its result since.
    acceptances: tuple[Acceptance, ...] = ()
    freed: Freed | None = None
    # Inputs that `gc` deleted from a result in `used`, whose token now stands for them.
    freed_inputs: tuple[str, ...] = ()
    # The experiment that it was made in, if its folder is a copy.
    reused_from: str = ""
    # For such a copy: its outputs outside its folder, which that experiment may overwrite.
    shared_outputs: Mapping[str, InputState] = field(default_factory=dict)
    # Its part of its one GPU, or 0. And the part that the next attempt needs, if it outgrew this one.
    share: float = 0.0
    next_share: float = 0.0
    # The most that it used: bytes on one GPU, that GPU's size, and bytes of memory. And its mean GPU use.
    peak_gpu_memory: int = 0
    card_memory: int = 0
    peak_memory: int = 0
    gpu_percent: float | None = None
    # What other jobs decided about it.
    late: LateValues | None = None
    # For a service: where it listens, and since when it has been ready.
    host: str = ""
    port: int = 0
    ready: float | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("done", "accepted")

    @property
    def signature(self) -> str:
        """A text that is equal for jobs that failed in the same way, on whichever rank."""
        if self.cause != SCRIPT_ERROR:
            return self.cause
        ending, _, named = re.split(" on rank |; ", self.detail)[0].partition(", ")
        # Older records name the exception only in their last line.
        exception = re.match(r"[\w.]*(Error|Exception)\b", self.lines[-1] if self.lines else "")
        return f"{ending} {named or (exception[0] if exception else '')}"

    def is_of_round(self, other: "Attempt") -> bool:
        """Return whether both count against the same `retries`: they share a run and a generation."""
        return (self.run_id, self.generation) == (other.run_id, other.generation)

    @property
    def seconds(self) -> float:
        return 0.0 if self.ended is None else self.ended - self.started

    @property
    def gpu_count(self) -> float:
        """How many GPUs it held, on all its nodes. A share counts as that part of one."""
        return (self.share or len(self.gpus)) * (self.nodes or 1)


@dataclass(frozen=True, slots=True)
class Record:
    """A job's attempts in its present folder."""

    job: str
    attempts: tuple[Attempt, ...] = ()
    # Attempts made in folders that this one replaced, and the name of the one it replaced last.
    earlier: int = 0
    replaces: str | None = None
    # The result whose deleted files this folder makes again. It keeps that token, so nothing turns stale.
    remakes: str = ""

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    def gpu_hours(self, until: float) -> float:
        """Return what its attempts had cost a search by that time. No GPU counts as one."""
        spans = ((each, min(each.ended or until, until) - each.started) for each in self.attempts)
        return sum((each.gpu_count or 1) * max(seconds, 0) for each, seconds in spans) / 3600

    @property
    def result(self) -> str:
        """The token of the result that the folder holds, or ""."""
        return (self.remakes or self.last.token) if self.last and self.last.succeeded else ""

    @property
    def running(self) -> bool:
        return self.last is not None and self.last.outcome == "running"

    @property
    def seconds(self) -> float:
        return sum(attempt.seconds for attempt in self.attempts)


@dataclass(frozen=True, slots=True)
class RunOptions:
    """What the person who started a run asked for."""

    # Jobs by id or glob, and the chosen values of each axis. Both empty: everything.
    only: tuple[str, ...] = ()
    where: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    stale: Literal["auto", "rerun", "keep"] = "auto"
    redo_done: bool = False
    # Seconds for each estimated hour; 0 for a real run.
    rehearse: float = 0.0
    order: Literal["priority", "packed"] | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """One run of an experiment, as it was opened."""

    id: str
    started: float
    request: RunOptions = field(default_factory=RunOptions)
    # Done jobs that may run again. Fixed when the run opens, so that an edit restarts nothing.
    redo: tuple[str, ...] = ()
    # Done jobs that run again, because a job of this run needs files that were deleted from their results.
    remake: tuple[str, ...] = ()
    # Release 0.1.0's hash of the project's source when the run opened.
    code: str = ""
    # The process of `airflow dags test`, for a run that is one.
    tester: int | None = None
    # Why no job of it can start, such as a choice in the trigger form that matches nothing.
    error: str = ""
    # Set where `submit` handed the run to a cluster, and Airflow has no part in it.
    cluster: Cluster | None = None
    # The scripts that its commands named, with their hashes. They tell a moved project from another.
    scripts: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_scheduled(self) -> bool:
        """Whether Airflow's scheduler runs it."""
        return self.tester is None and self.cluster is None


@dataclass(frozen=True, slots=True)
class TaskSnapshot:
    """An Airflow task, as the dispatcher last saw it."""

    state: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("success", "failed", "upstream_failed", "skipped", "removed")


@dataclass(frozen=True, slots=True)
class DagRunSnapshot:
    """Airflow's side of a run, copied by the dispatcher so that `status` needs no Airflow."""

    state: str
    paused: bool = False
    tasks: Mapping[str, TaskSnapshot] = field(default_factory=dict)

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")


@dataclass(frozen=True, slots=True)
class Ticket:
    """The record that a cluster has a job. It is written before the job is sent, so none is sent twice."""

    cluster: Cluster
    # Our name for the submission. The attempts that it leads to carry it.
    token: str
    run_id: str
    # The key of the cached plan that the job was sent from.
    plan: str
    sent: float
    # The cluster's name for the job. Empty until the cluster has answered.
    id: str = ""
    # Its place in a Slurm array.
    element: int | None = None
    # Where the job stands there, in words.
    reason: str = ""
    # Set once somebody wants it back. The ticket stays until the cluster has let go of the job.
    stop: Stop | None = None
    # As in an attempt.
    generation: int = 0
    max_tries: int = AIRFLOW_RETRIES
    # Whether the job is to run even if it is done and not stale.
    redo: bool = False
    # The file in which the cluster says why the job could not begin.
    errors: str = ""
    # Slurm's name for its cluster, since two may share a home.
    site: str = ""
    # Of the job as it was sent.
    fingerprint: str = ""
    # Set while Slurm could not take the job yet: the time before which it is not sent again.
    send_after: float = 0.0
    # Whether Slurm may have it all the same. It is not sent again until a poll has shown that it has not.
    unsure: bool = False
    # What decides which of Slurm's limits it counts against, and its rank among the jobs that wait there.
    limits: str = ""
    priority: float = 0.0

    def is_spent(self, record: Record) -> bool:
        """Return whether the job has had its last attempt, though the cluster may not have said so yet."""
        last = record.last
        return bool(last and last.ticket == self.token and not record.running and not last.retry)


@dataclass(frozen=True, slots=True)
class Tickets:
    jobs: Mapping[str, Ticket] = field(default_factory=dict)
