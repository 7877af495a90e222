"""The files in which participants tell each other of their jobs.

Whose a notice is, is its file's owner. It is live while its writer holds its lock and keeps touching it.
Anybody may have written its content, so all of that is checked.
"""

import fcntl
import json
import math
import os
import pwd
import re
import stat
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from sweepflow.resources import leasefiles
from sweepflow.resources.leases import Leases
from sweepflow.scheduler.policy import Owner, QueuedJob
from sweepflow.store.files import FORMAT, record_text
from sweepflow.store.home import Home
from sweepflow.store.loans import LentGpu
from sweepflow.util.codec import decode

# A participant that has not touched its notice for this long hangs, and loses its place.
STALE_SECONDS = 15.0
MOST_JOBS = 1000
LOANS = "loans"

_NAME = re.compile(r"(\d+)-([0-9a-f]{8})-([\w-]{1,40})\.turn", re.ASCII)
_MOST_BYTES = 1_000_000
_MOST_NOTICES_A_USER = 256
_LONGEST_TEXT = 400
_LARGEST = 1e15


@dataclass(frozen=True, slots=True)
class Holding:
    """Where one job runs. Times are hours since the epoch, as in the policy."""

    uuids: tuple[str, ...]
    since: float
    token: str = ""
    ready: bool = False
    saved: float | None = None
    stopping: str = ""


@dataclass(frozen=True)
class Notice:
    """One participant's queue. GPUs go by uuid, since each home has its own numbers."""

    uuids: tuple[str, ...] = ()
    owner: Owner = field(default_factory=Owner)
    jobs: tuple[QueuedJob, ...] = ()
    running: Mapping[str, Holding] = field(default_factory=dict)
    # Waiting jobs beyond those listed.
    more: int = 0
    reservations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    max_parallel: Mapping[str, int] = field(default_factory=dict)
    entry_max_parallel: Mapping[str, int] = field(default_factory=dict)
    loans: tuple[LentGpu, ...] = ()


@dataclass(frozen=True)
class Participant:
    """A notice as a reader found it."""

    # Its file's name, less the suffix.
    name: str
    user: str
    home: str
    notice: Notice
    hangs: bool = False


def name_of(home: Home, part: str) -> str:
    """Return the name of one of this home's notices: its queue's, a one-off command's, or its loans'."""
    return f"{os.geteuid()}-{home_id(home)}-{part}"


def home_id(home: Home) -> str:
    return f"{zlib.crc32(bytes(home.root)):08x}"


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


class NoticeFile:
    """One of our notices. It is locked from before it appears until this process ends or withdraws it."""

    def __init__(self, leases: Leases, part: str) -> None:
        self.path = leases.folder / f"{name_of(leases.home, part)}.turn"
        self._make_folder = leases.make_folder
        self._descriptor: int | None = None
        self._written: Notice | None = None

    def publish(self, notice: Notice) -> None:
        """Write the notice, or only touch it if it is there already."""
        is_there = self._descriptor is not None and leasefiles.is_at(self._descriptor, self.path)
        if self._descriptor is not None and is_there and notice == self._written:
            # Seldom, since a touch makes every reader decide again.
            if time.time() - os.fstat(self._descriptor).st_mtime > STALE_SECONDS / 5:
                os.utime(self._descriptor)
            return
        self._make_folder()
        draft = self.path.with_name(f".{os.urandom(8).hex()}.tmp")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, record_text(notice).encode())
            os.fchmod(descriptor, 0o644)
            draft.replace(self.path)
        except OSError:
            os.close(descriptor)
            draft.unlink(missing_ok=True)
            raise
        self.close()
        self._descriptor = descriptor
        self._written = notice

    def withdraw(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        self.close()

    def close(self) -> None:
        if self._descriptor is not None:
            leasefiles.close(self._descriptor)
        self._descriptor = None


def notice_files(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (entry for entry in entries if _NAME.fullmatch(entry.name))


def participants(folder: Path, without: str = "") -> list[Participant]:
    """Return the live participants, and each home's loans. Whatever is damaged is passed over."""
    found: dict[str, list[Participant]] = {}
    for entry in sorted(notice_files(folder), key=lambda entry: entry.name):
        own = found.setdefault(entry.name.partition("-")[0], [])
        with suppress(OSError):
            is_wanted = len(own) < _MOST_NOTICES_A_USER and entry.name != f"{without}.turn"
            if is_wanted and (each := _participant(Path(entry.path))):
                own.append(each)
    return [each for own in found.values() for each in own]


def _participant(path: Path, tries: int = 3) -> Participant | None:
    named = _NAME.fullmatch(path.name)
    assert named
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status, is_loans = os.fstat(descriptor), named[3] == LOANS
        if not stat.S_ISREG(status.st_mode) or str(status.st_uid) != named[1] or status.st_size > _MOST_BYTES:
            return None
        if not is_loans and not leasefiles.is_locked(descriptor):
            if not leasefiles.is_at(descriptor, path):
                # Its writer has just replaced it.
                return _participant(path, tries - 1) if tries else None
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > STALE_SECONDS:
                path.unlink()
            return None
        notice = _parsed(os.pread(descriptor, _MOST_BYTES, 0))
    finally:
        os.close(descriptor)
    if notice is None:
        return None
    hangs = not is_loans and abs(time.time() - status.st_mtime) > STALE_SECONDS
    notice = Notice(loans=notice.loans) if is_loans else notice
    return Participant(path.stem, user_name(status.st_uid), named[2], notice, hangs)


@lru_cache(maxsize=64)
def _parsed(content: bytes) -> Notice | None:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        data = json.loads(content)
        if data["format"] == FORMAT and _is_plain(data) and _is_possible(notice := decode(Notice, data)):
            return notice
    return None


def _is_plain(value: object) -> bool:
    """Return whether all numbers are of a sane size, and all texts short and fit for a terminal."""
    if isinstance(value, dict):
        return all(map(_is_plain, (*value, *value.values())))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT and value.isprintable()
    return not isinstance(value, int | float) or (abs(value) < _LARGEST and math.isfinite(value))


def _is_possible(notice: Notice) -> bool:
    def is_job(job: QueuedJob) -> bool:
        asked = job.resources
        amounts = (asked.gpus, asked.share, asked.gpu_memory, asked.cpus, asked.memory, job.hours)
        return min(amounts) >= 0 and job.preemptions >= 0 and asked.share <= 1 and asked.nodes == 1

    keys = {job.key for job in notice.jobs}
    limits = (*notice.max_parallel.values(), *notice.entry_max_parallel.values())
    return (
        len(keys) == len(notice.jobs) <= MOST_JOBS
        and all(map(is_job, notice.jobs))
        and keys >= notice.running.keys()
        and min(notice.owner.use, notice.more) >= 0
        and min(limits, default=1) > 0
    )
