"""Exclusive use of whole GPUs: one `flock` each, all or none.

A lease file also names its holder until it is given back. A name left behind means that a guard was
killed, and the GPU stays out of use for as long as any process of that attempt lives.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sweepflow.gpus.machine import Machine
from sweepflow.gpus.nodes import Roster
from sweepflow.gpus.nvml import Gpu, occupant
from sweepflow.store.home import Home

if TYPE_CHECKING:
    import psutil

TOKEN_VARIABLE = "SWEEPFLOW_ATTEMPT_TOKEN"
SUSPECT_SECONDS = 600


@dataclass(frozen=True)
class Lease:
    gpus: tuple[Gpu, ...]
    descriptors: tuple[int, ...]

    def give_back(self) -> None:
        for descriptor in self.descriptors:
            os.ftruncate(descriptor, 0)
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


@dataclass(frozen=True)
class Leases:
    home: Home
    machine: Machine

    def take(self, candidates: Sequence[int], count: int, holder: str, token: str) -> Lease | str:
        """The first `count` of the candidates that are free, or why there are not so many."""
        by_index = {gpu.index: gpu for gpu in self.machine.gpus}
        held: dict[Gpu, int] = {}
        refusals = []
        for gpu in (by_index[index] for index in candidates if index in by_index):
            if len(held) == count:
                break
            outcome = self._lock(gpu, fcntl.LOCK_EX)
            if isinstance(outcome, int):
                held[gpu] = outcome
            else:
                refusals.append(f"GPU {gpu.index} is {outcome}")
        lease = Lease(tuple(sorted(held, key=lambda gpu: gpu.index)), tuple(held.values()))
        if len(held) < count:
            lease.give_back()
            return "; ".join([f"needs {count} GPU{'s' * (count != 1)}, {len(held)} free", *refusals[:3]])
        for descriptor in lease.descriptors:
            # The lock is the lease. The name only adds to it, so a full /tmp need not stop a job.
            with suppress(OSError):
                os.ftruncate(descriptor, 0)
                os.pwrite(descriptor, json.dumps({"holder": holder, "token": token}).encode(), 0)
        return lease

    def unavailable(self, indices: Iterable[int]) -> dict[int, str]:
        """Those of these GPUs that `take` would pass over, each with the reason."""
        wanted, reasons = set(indices), {}
        if self.machine.kind == "workers":
            return {index: why for index, why in Roster(self.home).unavailable().items() if index in wanted}
        for gpu in (gpu for gpu in self.machine.gpus if gpu.index in wanted):
            # Shared, so that two who only look do not take each other for a job.
            outcome = self._lock(gpu, fcntl.LOCK_SH)
            if isinstance(outcome, int):
                os.close(outcome)
            else:
                reasons[gpu.index] = outcome
        return reasons

    def suspect(self, gpus: Iterable[Gpu]) -> None:
        """Rest them, so that the retry goes elsewhere and the queue does not drain into one bad GPU."""
        self.home.leases.mkdir(parents=True, exist_ok=True)
        for gpu in gpus:
            self._suspicion(gpu).touch()

    def _lock(self, gpu: Gpu, kind: int) -> int | str:
        descriptor = _open_shared(self._folder() / f"{gpu.uuid}.lease")
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            refusal = self._objection(gpu, descriptor)
        except BlockingIOError:
            refusal = f"leased to {_note(descriptor).get('holder', 'another job')}"
        if refusal:
            os.close(descriptor)
        return refusal or descriptor

    def _objection(self, gpu: Gpu, descriptor: int) -> str | None:
        if note := _note(descriptor):
            if processes_of(note.get("token", "")):
                return f"held by what is left of {note.get('holder')}"
            os.ftruncate(descriptor, 0)
        with suppress(FileNotFoundError):
            if time.time() - self._suspicion(gpu).stat().st_mtime < SUSPECT_SECONDS:
                return "resting after a fault"
        user = occupant(gpu) if self.machine.kind == "real" else None
        return user and f"in use by {user}"

    def _suspicion(self, gpu: Gpu) -> Path:
        return self.home.leases / f"{gpu.uuid}.suspect"

    def _folder(self) -> Path:
        if self.machine.kind != "real":
            self.home.leases.mkdir(parents=True, exist_ok=True)
            return self.home.leases
        # Not $TMPDIR, which differs between the users who must meet here.
        folder = Path(os.environ.get("SWEEPFLOW_LEASES") or "/tmp/sweepflow-leases")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        return folder


def processes_of(token: str) -> "list[psutil.Process]":
    """What lives of an attempt."""
    from sweepflow.processes import carrying

    return carrying(TOKEN_VARIABLE, token)


def _open_shared(path: Path) -> int:
    """Linux refuses O_CREAT on another user's file in a sticky folder, even one that we may write."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, flags)
    os.fchmod(descriptor, 0o666)
    return descriptor


def _note(descriptor: int) -> dict[str, str]:
    try:
        note = json.loads(os.pread(descriptor, 4096, 0))
    except ValueError:
        return {}
    return {key: str(value) for key, value in note.items()} if isinstance(note, dict) else {}
