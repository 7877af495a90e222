"""Measuring the memory of a job's processes, and holding it to its `memory`."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sweepflow.guard import causes
from sweepflow.guard.causes import Failure
from sweepflow.guard.packages import processes_below
from sweepflow.resources.cgroups import MemoryGroup
from sweepflow.util.words import size

# Between two looks, with a limit to watch and without. And this many times as long as the last one took.
_WATCH_SECONDS = 1.0
_MEASURE_SECONDS = 5.0
_REST_FACTOR = 50
_GROWTH = 1.05


class MemoryWatch:
    """Measures the job's peak. With a limit, a cgroup enforces it where there is one, and otherwise this.

    Cached files do not count, and pages that processes share count once.
    """

    def __init__(self, limit: int, token: str) -> None:
        self._limit = limit
        self.group = MemoryGroup.create(token, limit) if limit else None
        self._pause = _WATCH_SECONDS if limit else _MEASURE_SECONDS
        self._due = time.monotonic() + _WATCH_SECONDS
        self._measured_at = 0
        self.peak = 0

    def check(self) -> Failure | None:
        """Look, if that is due. Return the failure if the job uses more than its limit."""
        if (began := time.monotonic()) < self._due:
            return None
        cost, processes = time.thread_time(), [folder for _, folder in processes_below()]
        # Quick to read, and never too low. The exact figure walks every page table.
        at_most = _bytes(processes, "status", rb"Rss(?:Anon|Shmem)")
        if at_most > min(self._measured_at * _GROWTH, self._limit or at_most):
            self.peak = max(self.peak, _bytes(processes, "smaps_rollup", rb"Pss_(?:Anon|Shmem)"))
            self._measured_at = max(self._measured_at, at_most)
        self._due = began + max(self._pause, (time.thread_time() - cost) * _REST_FACTOR)
        if self._limit and self.peak > self._limit and not (self.group and self.group.is_entered):
            detail = f"it used {size(self.peak)}, and its `memory` is {size(self._limit)}"
            return Failure(causes.HOST_MEMORY, detail)
        return None

    def review(self, failure: Failure) -> Failure:
        """Return the failure of a job that has ended, with its true cause if the cgroup killed it."""
        if not (self.group and self.group.has_killed):
            return failure
        detail = f"it needed more than its `memory`, {size(self._limit)}"
        return Failure(causes.HOST_MEMORY, detail, failure.lines)

    def close(self) -> None:
        if self.group:
            self.group.remove()


def _bytes(processes: Iterable[Path], file: str, fields: bytes) -> int:
    total = 0
    for process in processes:
        with suppress(OSError):
            total += sum(map(int, re.findall(fields + rb":\s*(\d+) kB", (process / file).read_bytes())))
    return total * 1024
