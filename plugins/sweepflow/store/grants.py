"""How the dispatcher and the guards talk: a heartbeat, the grants, and a lock that orders their turns."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sweepflow.store.files import lock_if_free, read_record, write_record
from sweepflow.store.home import Home

HEARTBEAT_SECONDS = 15.0
# A turn takes milliseconds. Past this its holder is frozen, and the leases alone keep GPUs apart.
_TURN_PATIENCE = 5.0


@dataclass(frozen=True, slots=True)
class Grant:
    gpus: tuple[int, ...]
    # The token of the job's attempt before this one: a grant serves one start.
    after: str
    # The worker that is to run it, where there are any.
    node: str = ""


@dataclass(frozen=True, slots=True)
class Grants:
    # Keyed "experiment/job".
    granted: Mapping[str, Grant] = field(default_factory=dict)
    # Jobs that are about to be granted, and should wait for it.
    staged: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Pulse:
    # False when the policy is switched off, and the dispatcher only watches.
    admits: bool
    restarts: int = 0
    restarted: float | None = None


def dispatcher_is_on() -> bool:
    return os.environ.get("SWEEPFLOW_DISPATCHER", "").strip().lower() not in ("off", "0", "false", "no")


def key_of(experiment: str, job: str) -> str:
    return f"{experiment}/{job}"


@dataclass(frozen=True)
class Desk:
    home: Home

    @property
    def grants_file(self) -> Path:
        return self.home.queue / "grants.json"

    @property
    def _pulse_file(self) -> Path:
        return self.home.queue / "dispatcher.json"

    def grants(self) -> Grants:
        return read_record(self.grants_file, Grants) or Grants()

    def save_grants(self, grants: Grants) -> None:
        write_record(self.grants_file, grants, durable=False)

    def save_pulse(self, pulse: Pulse) -> None:
        write_record(self._pulse_file, pulse)

    def beat(self) -> None:
        """Never makes the file: after `stop_beating` there is to be none."""
        os.utime(self._pulse_file)

    def stop_beating(self) -> None:
        self._pulse_file.unlink(missing_ok=True)

    def pulse(self) -> Pulse | None:
        """None unless the dispatcher's heartbeat is fresh."""
        try:
            fresh = time.time() - self._pulse_file.stat().st_mtime < HEARTBEAT_SECONDS
        except FileNotFoundError:
            return None
        return read_record(self._pulse_file, Pulse) if fresh else None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Deciding takes a turn, and so does starting a job, so that neither sees the other halfway."""
        with lock_if_free(self.home.queue / "turn.lock", _TURN_PATIENCE):
            yield
