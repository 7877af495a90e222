"""What a task hands to its guard. It travels through a pipe, because it holds secrets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from sweepflow.plan import Job, LateValues, Resources
from sweepflow.resources.inventory import Machine
from sweepflow.store.experiment import Experiment
from sweepflow.store.folder import JobFolder
from sweepflow.store.home import Home
from sweepflow.store.records import AIRFLOW_RETRIES
from sweepflow.store.snapshots import SourceCopy


@dataclass(frozen=True)
class Assignment:
    """All that a guard needs to make one attempt of a job."""

    home: str
    experiment: str
    job: Job
    run_id: str
    # The results before it, when the task looked.
    used: Mapping[str, str]
    # Whether a done job is to run again from nothing even if an older folder fits.
    redo: bool
    inherited: Mapping[str, str]
    secrets: Mapping[str, str]
    machine: Machine
    generation: int = 0
    # Sent only by a task of release 0.1.0, whose Airflow may still run and then needs it on record.
    max_tries: int = AIRFLOW_RETRIES
    # The job's last attempt when the task looked at it.
    after: str = ""
    # The GPUs to try, in order, when no dispatcher says which.
    candidates: tuple[int, ...] = ()
    obeys_grants: bool = False
    # Files that the task judged by, each with its `stamp`. A change sends the assignment back.
    judged_by: Mapping[str, str] = field(default_factory=dict)
    # Set inside a cluster's allocation, whose GPUs need no lease.
    ticket: str = ""
    # How long to sleep in place of the command.
    rehearsal: float | None = None
    copy: SourceCopy | None = None
    # For a reproduction: the folder that holds the job's, in place of the experiment's.
    scratch: str = ""
    late: LateValues | None = None
    # In place of the job's own, once it has outgrown its share.
    resources: Resources | None = None

    @property
    def asked(self) -> Resources:
        return self.resources or self.job.resources

    @property
    def store(self) -> Experiment:
        return Experiment(Home(Path(self.home)), self.experiment, self.rehearsal is not None)

    @property
    def folder(self) -> JobFolder:
        return JobFolder(Path(self.scratch) if self.scratch else self.store.path, self.job.id)


class Exit(IntEnum):
    """The guard's exit status: whether there was an attempt. The verdict is in the record."""

    ATTEMPTED = 0
    OUTDATED = 70
    NO_GPU = 71
    NO_ROOM = 72
