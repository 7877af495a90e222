"""What the files of running jobs say of the time ahead: progress, the chance of pruning, and last saves."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from sweepflow.plan import Job, Plan
from sweepflow.search.summary import expected_part
from sweepflow.state.progress import JobProgress, ProgressReader
from sweepflow.store.experiment import Experiment
from sweepflow.store.paths import expand, job_env
from sweepflow.store.records import Record

# Between two looks lie at least these seconds, and this many times the CPU time that the last one took.
_LEAST_SECONDS = 2.0
_REST_FACTOR = 50
# The ends of an attempt after which the next goes on from its checkpoint.
_CUT_SHORT = ("preempted", "paused", "interrupted", "time limit")


class Pace:
    """Reads those files now and then. That walks folders, so it is apart from resolving."""

    def __init__(self, plan: Plan, experiment: Experiment) -> None:
        self._plan = plan
        self._experiment = experiment
        self._reader = ProgressReader(plan, experiment)
        self._due = 0.0
        self._progress: Mapping[str, tuple[str, JobProgress]] = {}
        # The part of its full length that each trial is expected to run.
        self.parts: Mapping[str, float] = {}
        # When each job that may be preempted, or has been cut short, last wrote a checkpoint.
        self.saved: Mapping[str, float] = {}
        # The hours that unfinished jobs had worked, in attempts that were cut short, when they last saved.
        self.kept: Mapping[str, float] = {}

    def look(self, record: Callable[[str], Record], env: Mapping[str, str]) -> None:
        if self._experiment.rehearsal:
            return
        found = self._reader.look(record)
        self._progress = {job: (record(job).attempts[-1].token, each) for job, each in found.items()}
        if time.monotonic() < self._due:
            return
        began = time.thread_time()
        self.parts = expected_part(self._plan, self._experiment, record) if self._plan.searches else {}
        jobs = (job for job in self._plan.jobs if _has_work_at_stake(job, record(job.id)))
        self.saved = {job.id: saved for job in jobs if (saved := self._last_save(job, env))}
        self.kept = {job: _hours_kept(record(job), saved) for job, saved in self.saved.items()}
        self._due = time.monotonic() + max(_LEAST_SECONDS, (time.thread_time() - began) * _REST_FACTOR)

    def progress(self, record: Callable[[str], Record]) -> dict[str, JobProgress]:
        """Return the progress of the attempts that still run."""
        return {
            job: found
            for job, (token, found) in self._progress.items()
            if record(job).running and record(job).attempts[-1].token == token
        }

    def _last_save(self, job: Job, env: Mapping[str, str]) -> float | None:
        from sweepflow.store.checkpoints import newest_checkpoint

        folder = self._experiment.folder(job.id).path
        pattern = job.checkpoint and expand(
            job.checkpoint, job_env(job, {**env, "SWEEPFLOW_JOB_DIR": str(folder)})
        )
        with suppress(OSError):
            if found := newest_checkpoint(folder, pattern):
                return found.stat().st_mtime
        return None


def _has_work_at_stake(job: Job, record: Record) -> bool:
    if job.preemptible and record.running:
        return True
    if not record.last or record.result or job.service or record.last.fingerprint != job.fingerprint:
        return False
    return any(each.cause in _CUT_SHORT for each in record.attempts)


def _hours_kept(record: Record, saved: float) -> float:
    cut = (each for each in record.attempts if each.cause in _CUT_SHORT)
    return sum(max(min(each.ended or saved, saved) - each.started, 0) for each in cut) / 3600
