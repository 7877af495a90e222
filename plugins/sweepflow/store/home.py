"""The layout of `$SWEEPFLOW_HOME`."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Home:
    """The folders and shared files of one `$SWEEPFLOW_HOME`."""

    root: Path

    @classmethod
    def current(cls) -> "Home":
        return cls(Path(os.environ.get("SWEEPFLOW_HOME") or "~/sweepflow").expanduser().resolve())

    @cached_property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def rehearsals(self) -> Path:
        return self.root / "rehearsals"

    @property
    def catalog(self) -> Path:
        return self.root / "catalog"

    @property
    def plans(self) -> Path:
        return self.root / "plans"

    @property
    def queue(self) -> Path:
        return self.root / "queue"

    @property
    def dispatcher_lock(self) -> Path:
        return self.queue / "dispatcher.lock"

    @property
    def wakeup(self) -> Path:
        """The file that wakes the services. It has a folder of its own, since they watch the folder."""
        return self.queue / "wakeup" / "now"

    @property
    def leases(self) -> Path:
        """The folder for leases of virtual GPUs. Real ones are leased machine-wide."""
        return self.root / "leases"

    @property
    def oneoffs(self) -> Path:
        return self.root / "oneoffs"

    @property
    def nodes(self) -> Path:
        return self.root / "nodes"

    @property
    def airflow(self) -> Path:
        return self.root / "airflow"

    @property
    def loaders(self) -> Path:
        return self.airflow / "dags"

    @property
    def pids(self) -> Path:
        return self.root / "pids"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    def free_bytes(self) -> int:
        """Return the free space on the disk of the job folders, which is often not the home's."""
        there = next(path for path in (self.runs, self.root, *self.root.parents) if path.exists())
        disk = os.statvfs(there)
        return disk.f_bavail * disk.f_frsize
