"""Watching an attempt: its GPUs' use, timeouts and stalls."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sweepflow.guard import causes
from sweepflow.guard.causes import Failure
from sweepflow.guard.packages import processes_below
from sweepflow.plan import Job
from sweepflow.resources import driver
from sweepflow.resources.nvml import Gpu
from sweepflow.resources.readings import Activity
from sweepflow.util.words import span

_SAMPLE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Sample:
    """The bytes in use on a card, and those of them that are the job's."""

    used: int
    # None where the driver's processes cannot be told apart, as in a container with its own pids.
    own: int | None


class Meter:
    """Samples the leased GPUs. Virtual ones give no samples, and count as idle."""

    def __init__(self, gpus: Sequence[Gpu], *, is_shared: bool = False) -> None:
        self._gpus = gpus
        self._is_shared = is_shared
        self._began = self._sampled = self.last_busy = time.monotonic()
        self._total, self._samples = 0, 0
        self.peak_bytes: int | None = None

    def sample(self) -> Sample | None:
        """Sample the GPUs if that is due: often at first, so that a short job has samples too."""
        now, found = time.monotonic(), None
        if not self._gpus or now - self._sampled < min(_SAMPLE_SECONDS, (now - self._began) / 2):
            return None
        self._sampled = now
        reading = driver.read_here([gpu.uuid for gpu in self._gpus])
        cards = filter(None, (reading.card(gpu.uuid) for gpu in self._gpus))
        for activity in (card.activity for card in cards if card.activity and card.activity.total_bytes):
            found = Sample(activity.used_bytes, _own(activity) if self._is_shared else activity.used_bytes)
            if found.own is not None:
                self.peak_bytes = max(self.peak_bytes or 0, found.own)
            self._total += activity.percent
            self._samples += 1
            self.last_busy = now if activity.percent else self.last_busy
        return found

    @property
    def mean_percent(self) -> float | None:
        return round(self._total / self._samples, 1) if self._samples else None


def _own(activity: Activity) -> int | None:
    pids = {int(folder.name) for _, folder in processes_below()}
    own = [each.memory_bytes for each in activity.processes if each.pid in pids and each.memory_bytes]
    if own:
        return sum(own)
    from psutil import pid_exists

    return 0 if activity.processes and all(pid_exists(each.pid) for each in activity.processes) else None


class Watchdog:
    """Detects that a job has timed out or stalled."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._began = time.monotonic()

    def check(self, last_activity: float) -> Failure | None:
        job, now = self._job, time.monotonic()
        if job.timeout and now - self._began > job.timeout:
            return Failure(causes.TIMEOUT, f"still running after {span(job.timeout)}")
        if job.stall and now - last_activity > job.stall:
            return Failure(causes.STALLED, f"no output and an idle GPU for {span(job.stall)}")
        return None
