"""Noticing that a job has run too long, or has stalled."""

import time

from sweepflow.guard import causes
from sweepflow.guard.causes import Failure
from sweepflow.guard.provenance import Meter
from sweepflow.plan import Job
from sweepflow.words import span

_SAMPLE_SECONDS = 2.0


class Watchdog:
    def __init__(self, job: Job, meter: Meter) -> None:
        self._job, self._meter = job, meter
        self._began = self._sampled = self._busy = time.monotonic()

    def look(self, last_output: float) -> Failure | None:
        """Also samples the GPUs: often at first, so that a short job has samples too."""
        job, now = self._job, time.monotonic()
        if now - self._sampled >= min(_SAMPLE_SECONDS, (now - self._began) / 2):
            self._sampled, self._busy = now, now if self._meter.sample() else self._busy
        if job.timeout and now - self._began > job.timeout:
            return Failure(causes.TIMEOUT, f"still running after {span(job.timeout)}")
        if job.stall and now - max(self._busy, last_output) > job.stall:
            return Failure(causes.STALLED, f"no output and an idle GPU for {span(job.stall)}")
        return None
