"""How far running jobs have come, read from their metrics, and how long they will take at that pace."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sweepflow.errors import SweepflowError
from sweepflow.plan import Job, Plan
from sweepflow.store.experiment import Experiment
from sweepflow.store.outputs import TRAINER_STATE, read_json
from sweepflow.store.records import Attempt, Record

# The least part of a job that says anything of its pace: with its start-up in it, and between two steps.
_LEAST_PART = 0.1
_LEAST_STRETCH = 0.05
_MOST_COMPARED = 12
# Between two looks at a job lies this part of its age, within these seconds.
_REST_PART = 0.02
_REST_SECONDS = (0.1, 60.0)
# And at least this many times the CPU time that the last one took.
_REST_FACTOR = 100


@dataclass(frozen=True, slots=True)
class JobProgress:
    """A running job's last step, the step at which it ends, and its attempt's whole length at this pace."""

    step: float
    total: float
    hours: float


class _Position(NamedTuple):
    """What a job's metrics say now."""

    # What the steps count, such as `epoch`.
    along: str
    step: float
    counts_from_zero: bool
    written: float
    # Where the job itself or its entry names the last step.
    total: float | None = None


@dataclass
class _Watch:
    """What is remembered of one attempt between looks."""

    next_look: float = 0.0
    position: _Position | None = None
    # The first step whose coming was seen, so that its time is known.
    first_timed: _Position | None = None
    progress: JobProgress | None = None


@dataclass
class ProgressReader:
    """Follows the running jobs of one plan. Keep it between polls: it then also learns their pace."""

    plan: Plan
    experiment: Experiment
    # Both by an attempt's token.
    _watches: dict[str, _Watch] = field(default_factory=dict)
    _ends: dict[str, _Position | None] = field(default_factory=dict)

    def look(self, record: Callable[[str], Record], now: float | None = None) -> dict[str, JobProgress]:
        """Return the progress of each running job whose metrics tell it. It never raises for a bad file.

        It may walk job folders, but each only now and then, so it can be called at every decision.
        """
        now, found, watches = now or time.time(), {}, {}
        for job in self.plan.jobs:
            if not record(job.id).running or job.service:
                continue
            attempt = record(job.id).attempts[-1]
            watch = watches[attempt.token] = self._watches.get(attempt.token) or _Watch()
            if now >= watch.next_look:
                began = time.thread_time()
                self._update(watch, job, record)
                rest = min(max((now - attempt.started) * _REST_PART, _REST_SECONDS[0]), _REST_SECONDS[1])
                watch.next_look = now + max(rest, (time.thread_time() - began) * _REST_FACTOR)
            if watch.progress:
                found[job.id] = watch.progress
        self._watches = watches
        return found

    def _update(self, watch: _Watch, job: Job, record: Callable[[str], Record]) -> None:
        if (position := self._position(job, growing=True)) is None:
            return
        before = watch.position
        if before and position[:2] == before[:2]:
            # The file may have grown by other lines since.
            position = before
        elif before and (position.along != before.along or position.step < before.step):
            watch.first_timed = None
        elif watch.next_look and not watch.first_timed and (before or len(record(job.id).attempts) == 1):
            watch.first_timed = position
        watch.position = position
        total = position.total or self._total_of_like_jobs(job, position.along, record)
        watch.progress = _at_its_pace(record(job.id), position, watch.first_timed, total) if total else None

    def _position(self, job: Job, *, growing: bool) -> _Position | None:
        # Imported here, since most commands and every task start without it.
        from sweepflow.metrics import metrics_files, read_metrics

        folder, search = self.experiment.folder(job.id).path, self.plan.searches.get(job.name)
        try:
            sources = metrics_files(job, folder)
            files = [source.files[-1] for source in sources]
            if trainers := _trainers_position(files):
                return trainers
            curves = read_metrics(sources, folder, growing=growing).curves
            written = max((file.stat().st_mtime for file in files), default=0.0)
        except (SweepflowError, OSError):
            return None
        rule = search.early_stop if search and search.metric in curves else None
        finest = max(curves.values(), key=lambda curve: curve.points[-1][0], default=None)
        if (curve := curves[search.metric] if search and rule else finest) is None:
            return None
        first, last = curve.points[0][0], curve.points[-1][0]
        return _Position(curve.along, last, first == 0, written, rule.steps if rule else None)

    def _total_of_like_jobs(self, job: Job, along: str, record: Callable[[str], Record]) -> float | None:
        """Return the step at which done jobs of its entry ended, if there is no sign that its own differs."""
        done = [
            (each, last)
            for each in self._entries[job.name]
            if (last := record(each.id).last) and last.outcome == "done"
            if last.fingerprint == each.fingerprint
        ]
        own = self._setting(job)
        compared = [pair for pair in done if self._setting(pair[0]) == own] or done
        compared = compared[:: len(compared) // _MOST_COMPARED + 1]
        ends = {end and end[:2] for end in (self._end(*pair) for pair in compared)}
        end = ends.pop() if len(ends) == 1 else None
        settings = [self._setting(each) for each, _ in compared]
        return end[1] if end and end[0] == along and _is_covered(own, settings) else None

    def _end(self, job: Job, attempt: Attempt) -> _Position | None:
        if attempt.token not in self._ends:
            self._ends[attempt.token] = self._position(job, growing=False)
        return self._ends[attempt.token]

    def _setting(self, job: Job) -> dict[str, object]:
        labels = {axis: label for axis, label in job.labels.items() if axis not in self.plan.repeats}
        return {**labels, "": job.trial}

    @cached_property
    def _entries(self) -> Mapping[str, Sequence[Job]]:
        entries: dict[str, list[Job]] = {}
        for job in self.plan.jobs:
            entries.setdefault(job.name, []).append(job)
        return entries


def _trainers_position(files: Sequence[Path]) -> _Position | None:
    """Return the step of a Hugging Face Trainer's last checkpoint, with the total that it names."""
    states = [file for file in files if file.name == TRAINER_STATE]
    match read_json(states[0]) if len(states) == 1 else None:
        case {"global_step": int(step), "max_steps": int(total)} if total > 0:
            return _Position("step", step, False, states[0].stat().st_mtime, total)
    return None


def _is_covered(own: Mapping[str, object], others: Sequence[Mapping[str, object]]) -> bool:
    """Return whether each axis has the job's value in the others, or has made no difference to their ends.

    A job with `epochs: 10` says nothing of one with `epochs: 50`.
    """
    seen = {axis: {other.get(axis) for other in others} for axis in own}
    return all(own[axis] in values or len(values) > 1 for axis, values in seen.items())


def _at_its_pace(record: Record, at: _Position, first: _Position | None, total: float) -> JobProgress | None:
    """Return the progress at the pace between two timed steps, or else at that since the start."""
    attempt = record.attempts[-1]
    elapsed, steps_done = at.written - attempt.started, at.step + at.counts_from_zero
    if not at.step <= total or elapsed <= 0:
        return None
    if first and at.step - first.step >= total * _LEAST_STRETCH and at.written > first.written:
        pace = (at.written - first.written) / (at.step - first.step)
    elif len(record.attempts) == 1 and not attempt.resumed and steps_done >= total * _LEAST_PART:
        pace = elapsed / steps_done
    else:
        return None
    return JobProgress(at.step, total, (elapsed + (total - at.step) * pace) / 3600)
