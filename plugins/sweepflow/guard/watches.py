"""All that a guard measures and enforces while its job runs, in one place."""

from dataclasses import replace

from sweepflow.guard import causes
from sweepflow.guard.assignment import Assignment
from sweepflow.guard.causes import Failure
from sweepflow.guard.memory import MemoryWatch
from sweepflow.guard.monitoring import Meter, Watchdog
from sweepflow.guard.shares import ShareWatch
from sweepflow.resources.leases import Lease, Leases
from sweepflow.store.records import Attempt


class Watches:
    """Watches one attempt's time, its GPUs and its memory."""

    def __init__(self, assignment: Assignment, lease: Lease, token: str) -> None:
        job, gpus = assignment.job, lease.gpus if assignment.machine.kind == "real" else ()
        self.meter = Meter(gpus, is_shared=bool(lease.share))
        # A cluster enforces what it was asked for.
        is_ours = assignment.rehearsal is None and not assignment.ticket
        self.memory = MemoryWatch(job.memory if is_ours else 0, token)
        self._watchdog = Watchdog(job)
        self._card = min((gpu.memory for gpu in gpus), default=0)
        self._share = ShareWatch.of(Leases(assignment.store.home, assignment.machine), lease, token)

    def check(self, last_output: float) -> Failure | None:
        """Return why the job must be stopped, if it must."""
        sample = self.meter.sample()
        outgrown = self._share.check(sample) if self._share and sample else None
        return outgrown or self.memory.check() or self._watchdog.check(max(self.meter.last_busy, last_output))

    def review(self, failure: Failure) -> Failure:
        """Return the cause of a failure, given what was measured."""
        failure = self.memory.review(failure)
        return self._share.review(failure) if self._share else failure

    def measured(self, attempt: Attempt, failure: Failure | None) -> Attempt:
        """Return the attempt with its peaks."""
        is_outgrown = failure and failure.cause == causes.OUTGROWN
        return replace(
            attempt,
            peak_gpu_memory=self.meter.peak_bytes or 0,
            card_memory=self._card,
            gpu_percent=self.meter.mean_percent,
            peak_memory=self.memory.peak,
            next_share=self._share.next_share if self._share and is_outgrown else 0.0,
        )
