"""Acts on Slurm's warning of the time limit, and has the job queued again if it is getting anywhere."""

import glob
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from types import FrameType

from sweepflow.backends.slurm import client
from sweepflow.backends.slurm.messages import TryLater
from sweepflow.backends.slurm.resources import TimeWarning
from sweepflow.errors import ServiceError
from sweepflow.guard import causes
from sweepflow.guard.tree import Signals
from sweepflow.plan import Job
from sweepflow.store.checkpoints import newest_checkpoint
from sweepflow.store.checkpoints.names import progress_of
from sweepflow.store.folder import OURS, JobFolder
from sweepflow.store.paths import expand, job_env
from sweepflow.store.records import Attempt, Stop

TIME_LIMIT: Stop = "time limit"
MOST_IDLE_ROUNDS = 3
# A script that requeues itself may well keep its checkpoints where we do not look.
MOST_IDLE_ROUNDS_UNASKED = 20

_IDLE = "it saved no new checkpoint"

_REQUEUE_TRIES = 5
_LOOK_UP_TRIES = 3


class TimeLimit:
    """One allocation's time limit. A requeued job keeps its id, so the jobs behind it keep waiting."""

    def __init__(self, slurm_id: str, signals: Signals) -> None:
        self.restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        # Whether a script has had the allocation requeued. Slurm's SIGTERM may not have come yet.
        self.is_requeued = False
        self._id = slurm_id
        self._signals = signals
        self._warning: TimeWarning | None = None
        self._folder: JobFolder | None = None
        self._is_near = False

    def watch(self, folder: JobFolder, warning: TimeWarning | None) -> None:
        """Make the warning, when it comes, reach the job in this folder."""
        self._folder = folder
        self._warning = warning
        if warning and warning.requeue:
            self._signals.stop_on(warning.carrier, send=warning.signal, grace=warning.seconds)
            _before_handler(warning.carrier, self._stop)
        elif warning:
            signal.signal(warning.carrier, lambda *_: self._pass_on(warning.signal))
        # They are held back while the process starts, and the job would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG))

    def review(self, job: Job, attempt: Attempt) -> Attempt:
        """Correct the guard's verdict with what only Slurm knows: whether the job is being requeued."""
        assert self._folder
        if attempt.outcome in ("stopped", "accepted", "pruned", "preempted") and attempt.cause != TIME_LIMIT:
            return attempt
        found = self._details() if self._warning or "requeue" in job.command else None
        self.is_requeued = bool(found and found.restarts > self.restarts)
        was_cut_off = attempt.outcome in ("stopped", "interrupted")
        if self._requeues and was_cut_off and (self._is_near or (found and found.timed_out)):
            self._is_near = True
            return self._judge(self._folder, job, attempt)
        if self.is_requeued and self._is_near:
            return self._judge(self._folder, job, attempt)
        if not (self.is_requeued or was_cut_off):
            return attempt
        retry = attempt.retry or not was_cut_off or bool(new_checkpoint(self._folder, job, attempt))
        return replace(attempt, outcome="interrupted", cause=causes.INTERRUPTED, detail="", retry=retry)

    def review_earlier_round(self, folder: JobFolder, job: Job) -> None:
        """Judge a round whose guard Slurm killed before it could."""
        record = folder.record()
        if (last := record.last) and last.cause == TIME_LIMIT and not last.detail:
            folder.save_attempt(record, self._judge(folder, job, last))

    @property
    def is_up(self) -> bool:
        """Return whether the allocation's jobs were stopped so that it can be requeued."""
        return self._requeues and self._is_near

    def requeue(self) -> None:
        """Have Slurm queue the job again, unless its own script has, or somebody has cancelled it."""
        for tries_left in reversed(range(_REQUEUE_TRIES)):
            try:
                found = client.look_up(self._id)
                if found.restarts == self.restarts and (found.state == "RUNNING" or found.timed_out):
                    client.requeue(self._id)
                return
            except ServiceError as error:
                if not (tries_left and isinstance(error, TryLater)):
                    print(
                        f"sweepflow: the job was not requeued: {error.message}", file=sys.stderr, flush=True
                    )
                    return
                time.sleep(1)

    @property
    def _requeues(self) -> bool:
        return bool(self._warning and self._warning.requeue)

    def _judge(self, folder: JobFolder, job: Job, attempt: Attempt) -> Attempt:
        most_idle = MOST_IDLE_ROUNDS if self._requeues else MOST_IDLE_ROUNDS_UNASKED
        return judge_round(folder, job, attempt, most_idle)

    def _details(self) -> client.JobDetails | None:
        """Ask Slurm about the job, a few times if need be: the SIGTERM of a requeue also kills squeue."""
        for _ in range(_LOOK_UP_TRIES):
            with suppress(ServiceError):
                return client.look_up(self._id)
        return None

    def _stop(self) -> None:
        self._is_near = True
        self._note_the_cause()
        # Lightning requeues itself on the warning, and trains on until Slurm's SIGTERM reaches it.
        self._signals.pass_on(signal.SIGTERM)

    def _pass_on(self, number: signal.Signals) -> None:
        self._signals.to_pass_on.append(number)
        if not self._is_near:
            self._is_near = True
            _before_handler(signal.SIGTERM, self._note_the_cause)

    def _note_the_cause(self) -> None:
        """Put the cause on disk, for `status` and in case Slurm kills the guard before its verdict."""
        assert self._folder
        with suppress(OSError):
            if (record := self._folder.record()).running:
                self._folder.ask_to_stop(record.attempts[-1], TIME_LIMIT)


def _before_handler(number: signal.Signals, action: Callable[[], None]) -> None:
    """Run `action` whenever this signal comes, and then its present handler."""
    handler = signal.getsignal(number)
    assert callable(handler)

    def both(received: int, frame: FrameType | None) -> None:
        action()
        handler(received, frame)

    signal.signal(number, both)


def judge_round(folder: JobFolder, job: Job, attempt: Attempt, most_idle: int) -> Attempt:
    """Return the verdict on an attempt that ended at the time limit: to go on, or failed for good."""
    saved = new_checkpoint(folder, job, attempt)
    earlier = (each for each in reversed(folder.record().attempts) if each.token != attempt.token)
    since_sent = (each for each in earlier if each.is_of_round(attempt))
    rounds = (each for each in since_sent if each.cause == TIME_LIMIT)
    idle = 1 + len(list(takewhile(lambda each: each.detail == _IDLE, rounds)))
    if saved or idle < most_idle:
        detail = f"it saved {saved}" if saved else _IDLE
        return replace(attempt, outcome="stopped", cause=TIME_LIMIT, detail=detail, lines=(), retry=True)
    detail = (
        f"Slurm's time limit, {idle} times in a row with no new checkpoint; "
        "raise `time_factor`, or say where they are with `checkpoint`"
    )
    return replace(attempt, outcome="failed", cause=causes.TIMEOUT, detail=detail, retry=False)


def new_checkpoint(folder: JobFolder, job: Job, attempt: Attempt) -> str:
    """Return the name of the checkpoint that this attempt wrote, or "" if it got no further than the last."""
    env = job_env(job, {**os.environ, "SWEEPFLOW_JOB_DIR": str(folder.path), "SWEEPFLOW_JOB_ID": job.id})
    pattern = job.checkpoint and expand(job.checkpoint, env)
    try:
        newest = newest_checkpoint(folder.path, pattern)
        # A file's time is compared with a file's, since a file server's clock need not be ours.
        if newest is None or _written(newest) <= folder.script(attempt.number).stat().st_mtime_ns:
            return ""
    except OSError:
        return ""
    earlier = (each for each in folder.record().attempts if each.token != attempt.token)
    # A script that never resumes writes step_500 in every round.
    repeated = progress_of(newest.name).step is not None and any(
        each.detail == f"it saved {newest.name}" for each in earlier
    )
    return "" if repeated else newest.name


def _written(checkpoint: Path) -> int:
    """Return when a checkpoint was last written. It is a file, a folder, or how its files' names begin."""
    if checkpoint.exists():
        files = [
            checkpoint,
            *(path for path in checkpoint.rglob("*") if OURS not in path.parts[len(checkpoint.parts) :]),
        ]
    else:
        files = list(checkpoint.parent.glob(glob.escape(checkpoint.name) + "*"))
    return max((file.stat().st_mtime_ns for file in files), default=0)
