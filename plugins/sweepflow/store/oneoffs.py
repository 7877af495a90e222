"""What is stored about one-off commands."""

import time
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from sweepflow.plan import Resources
from sweepflow.store.files import is_locked, read_record, undamaged, write_record
from sweepflow.store.home import Home

# Where an experiment's name would stand. None can be called so.
ONE_OFFS = "(exec)"


@dataclass(frozen=True, slots=True)
class OneOff:
    """One `exec` or `shell`. Times are seconds since the epoch."""

    id: str
    command: tuple[str, ...]
    cwd: str
    asked: Resources
    queued: float
    # Its guard.
    pid: int
    # The seconds that it may run, or 0.
    limit: float = 0.0
    # While it waits.
    reason: str = ""
    expected_start: float | None = None
    started: float | None = None
    gpus: tuple[int, ...] = ()
    share: float = 0.0
    ended: float | None = None
    exit_code: int | None = None

    @property
    def program(self) -> str:
        return PurePath(self.command[0]).name


@dataclass(frozen=True)
class OneOffFiles:
    """The files of one command. Only their owner may read them, since a command may hold a secret."""

    home: Home
    id: str

    @property
    def lock(self) -> Path:
        """The lock that its guard holds. It is removed at the end, so the live ones are quick to find."""
        return self.home.oneoffs / "locks" / self.id

    @property
    def log(self) -> Path:
        """The output of a detached command."""
        return self.home.oneoffs / f"{self.id}.log"

    @property
    def record_file(self) -> Path:
        """Its record, which the guard keeps touching."""
        return self.home.oneoffs / f"{self.id}.json"

    def record(self) -> OneOff | None:
        return read_record(self.record_file, OneOff)

    def save(self, record: OneOff) -> None:
        write_record(self.record_file, record, durable=False, mode=0o600)

    def state(self, record: OneOff) -> Literal["waiting", "running", "ended"]:
        if record.ended or not is_locked(self.lock):
            return "ended"
        return "running" if record.started else "waiting"

    def end(self, record: OneOff) -> float:
        """Return when it ended: now if it has not, and when it was last seen if its guard was killed."""
        return record.ended or (time.time() if is_locked(self.lock) else self.record_file.stat().st_mtime)


def live_one_offs(home: Home) -> list[OneOff]:
    """Return the commands that wait or run, the oldest first."""
    ids = (lock.name for lock in home.oneoffs.glob("locks/*") if is_locked(lock))
    return [each for each in _records(home, list(ids)) if not each.ended]


def all_one_offs(home: Home) -> list[OneOff]:
    return _records(home, [file.stem for file in home.oneoffs.glob("*.json")])


def _records(home: Home, ids: list[str]) -> list[OneOff]:
    found = filter(None, undamaged(lambda each: OneOffFiles(home, each).record(), ids))
    return sorted(found, key=lambda each: each.queued)
