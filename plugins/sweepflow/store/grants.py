"""How the dispatcher and the guards talk: a heartbeat, the grants, and a lock that orders their turns."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sweepflow.errors import RecordError
from sweepflow.plan import Allocation
from sweepflow.store.files import is_locked, lock_if_free, read_record, write_record
from sweepflow.store.home import Home

HEARTBEAT_SECONDS = 15.0
# A turn takes milliseconds. Past this its holder is frozen, and the leases alone keep GPUs apart.
_TURN_WAIT_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Grant:
    """Permission for one start. It is stored flat, as release 0.1.0 reads and writes it."""

    gpus: tuple[int, ...]
    # The token of the job's attempt before this one: a grant serves one start.
    after: str
    # The worker that is to run it, where there are any.
    node: str = ""
    share: float = 0.0

    @classmethod
    def of(cls, allocation: Allocation, after: str) -> "Grant":
        return cls(allocation.gpus, after, allocation.node, allocation.share)

    @property
    def allocation(self) -> Allocation:
        return Allocation(self.gpus, self.node, self.share)


@dataclass(frozen=True, slots=True)
class Grants:
    """The dispatcher's latest decision: which jobs may start, and which are next."""

    # Keyed "experiment/job".
    granted: Mapping[str, Grant] = field(default_factory=dict)
    # Jobs that are about to be granted, and should wait for it.
    staged: tuple[str, ...] = ()
    # Since when each granted job has been free to start, in seconds since the epoch.
    since: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """What a running dispatcher says of itself."""

    # False when the policy is switched off, and the dispatcher only watches.
    admits: bool
    restarts: int = 0
    restarted: float | None = None
    # False for the dispatcher of release 0.1.0, which knows no list of requests.
    reads_requests: bool = False


def dispatcher_is_on() -> bool:
    return os.environ.get("SWEEPFLOW_DISPATCHER", "").strip().lower() not in ("off", "0", "false", "no")


def key_of(experiment: str, job: str) -> str:
    """Return a job's key in the queue."""
    return f"{experiment}/{job}"


@dataclass(frozen=True)
class GrantStore:
    """Reads and writes a home's grants and its dispatcher's heartbeat."""

    home: Home

    @property
    def grants_file(self) -> Path:
        return self.home.queue / "grants.json"

    @property
    def _heartbeat_file(self) -> Path:
        return self.home.queue / "dispatcher.json"

    def grants(self) -> Grants:
        """Return the last grants. A power cut may empty their file, and they are then worked out again."""
        with suppress(RecordError):
            return read_record(self.grants_file, Grants) or Grants()
        return Grants()

    def save_grants(self, grants: Grants) -> None:
        write_record(self.grants_file, grants, durable=False)

    def save_heartbeat(self, heartbeat: Heartbeat) -> None:
        write_record(self._heartbeat_file, heartbeat)

    def beat(self) -> None:
        """Touch the heartbeat file. It is never created here: after `stop_beating` there is to be none."""
        os.utime(self._heartbeat_file)

    def stop_beating(self) -> None:
        self._heartbeat_file.unlink(missing_ok=True)

    def heartbeat(self) -> Heartbeat | None:
        """Return None unless a dispatcher lives. Its lock says so, however late its heartbeat is."""
        beaten = self.last_beat()
        if beaten and (time.time() - beaten < HEARTBEAT_SECONDS or is_locked(self.home.dispatcher_lock)):
            return read_record(self._heartbeat_file, Heartbeat)
        return None

    def last_beat(self) -> float:
        """Return when the dispatcher last finished a round, or 0."""
        try:
            return self._heartbeat_file.stat().st_mtime
        except FileNotFoundError:
            return 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the queue's lock. Deciding and starting a job both do, so neither sees the other halfway."""
        with lock_if_free(self.home.queue / "turn.lock", _TURN_WAIT_SECONDS):
            yield
