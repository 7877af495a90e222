"""Reading a search's trials from their records and metrics. Nothing else is stored about their scores."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

from cachetools import LRUCache, TLRUCache, cached

from sweepflow.metrics import Readings, Unreadable, metrics_files, read_metrics
from sweepflow.metrics.best_step import at_best_step
from sweepflow.plan import Job, Search
from sweepflow.search.model import Progress, Repeat, Trial, TrialState, by_setting, sign_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import Attempt, Record

Records = Callable[[str], Record]

# The files of a job that has ended change only by hand, or arrive late over NFS.
_SECONDS_KEPT = 300.0
_SECONDS_KEPT_IF_EMPTY = 5.0


@dataclass(frozen=True, slots=True)
class _Scores:
    progress: Progress = field(default_factory=Progress)
    metrics: Mapping[str, float] = field(default_factory=dict)


def read_trials(
    jobs: Iterable[Job],
    search: Search,
    experiment: Experiment,
    record: Records,
    *,
    outdated: Collection[str] = (),
) -> list[Trial]:
    """Return the trials of these jobs of one entry. The `outdated` ones count as not begun."""
    trials = []
    for setting in by_setting(jobs):
        records = {job.id: Record(job.id) if job.id in outdated else record(job.id) for job in setting}
        cuts = [a for job in setting for a in records[job.id].attempts if _is_cut(a) and _fits(job, a)]
        trials.append(
            Trial(tuple(_repeat(job, records[job.id].last, cuts, search, experiment) for job in setting))
        )
    return trials


def changed_jobs(jobs: Iterable[Job], record: Records) -> set[str]:
    """Return the jobs whose last attempt ran another definition, which nobody accepted."""
    return {job.id for job in jobs if (last := record(job.id).last) and not _fits(job, last)}


def outdated_jobs(jobs: Collection[Job], experiment: Experiment, record: Records) -> set[str]:
    """Return the jobs whose numbers new trials must not be compared with.

    They have changed, or the present run is yet to redo them, as after a change to their data.
    """
    run = experiment.latest_run()
    redo = set(run.redo if run else ()).intersection(job.id for job in jobs)
    old = {job for job in redo if run and (last := record(job).last) and last.run_id != run.id}
    return changed_jobs(jobs, record) | old


def _fits(job: Job, attempt: Attempt) -> bool:
    return job.fingerprint in (attempt.fingerprint, *(each.fingerprint for each in attempt.acceptances))


def _is_cut(attempt: Attempt) -> bool:
    return attempt.outcome == "pruned"


def _repeat(
    job: Job, last: Attempt | None, cuts: list[Attempt], search: Search, experiment: Experiment
) -> Repeat:
    if last is None:
        return Repeat(job)
    folder = experiment.folder(job.id)
    state = state_of(last)
    if not search.metric:
        return Repeat(job, state)
    if state == "running":
        scores = _Scores(_growing(job, folder.path, last.token, search))
        state = "pruned" if folder.stop_asked(last) == "pruned" else state
    else:
        scores = _ended(job, folder.path, last, search)
    # A job that began just as its sibling was pruned is of the same round, and nobody asked for it.
    retried = any(
        cut.started < last.started and (cut.run_id != last.run_id or cut.generation < last.generation)
        for cut in cuts
    )
    return Repeat(job, state, scores.progress, retried, scores.metrics)


def state_of(attempt: Attempt) -> TrialState:
    if attempt.succeeded:
        return "done"
    if attempt.outcome == "running" or attempt.outcome == "pruned":
        return attempt.outcome
    if attempt.retry or attempt.outcome in ("interrupted", "preempted"):
        return "waiting"
    return "failed" if attempt.outcome == "failed" else "cancelled"


def readings_of(job: Job, folder: Path, *, growing: bool) -> Readings:
    """Return a job's metrics, and none while they cannot be read."""
    try:
        return read_metrics(metrics_files(job, folder), folder, growing=growing)
    except Unreadable as error:
        return Readings(warnings=(error.message,))


# For each running attempt: how many points of its curve were read, the last of them, and what they gave.
_read_so_far: LRUCache[Hashable, tuple[int, tuple[float, float], Progress]] = LRUCache(4096)
_lock = Lock()


def _growing(job: Job, folder: Path, token: str, search: Search) -> Progress:
    """Return a running job's progress, looking only at the points that are new."""
    curve = readings_of(job, folder, growing=True).curves.get(search.metric)
    if curve is None:
        return Progress()
    key, points = (folder, token, job.metrics, search.metric, search.direction), curve.points
    with _lock:
        known, last, progress = _read_so_far.get(key, (0, None, Progress()))
    if known > len(points) or points[known - 1] != last:
        # The job has gone back to an earlier step.
        known, progress = 0, Progress()
    progress = progress.extended(points[known:] if known else points, sign_of(search))
    with _lock:
        _read_so_far[key] = len(points), points[-1], progress
    return progress


def _key(job: Job, folder: Path, attempt: Attempt, search: Search) -> Hashable:
    return folder, attempt.token, attempt.outcome, job.metrics, search.metric, search.direction


def _expiry(_: Hashable, scores: _Scores, now: float) -> float:
    return now + (_SECONDS_KEPT if scores.progress.steps else _SECONDS_KEPT_IF_EMPTY)


@cached(TLRUCache(100_000, _expiry), key=_key, lock=_lock)
def _ended(job: Job, folder: Path, attempt: Attempt, search: Search) -> _Scores:
    # A job that was stopped may have left half a line.
    readings = readings_of(job, folder, growing=not attempt.succeeded)
    curve, sign = readings.curves.get(search.metric), sign_of(search)
    progress = Progress().extended(curve.points if curve else (), sign)
    if not attempt.succeeded or search.metric not in readings.final:
        return _Scores(progress)
    # The final value may be all that there is, or come from an evaluation after the curve.
    end = progress.reached if curve else search.early_stop.steps if search.early_stop else 0.0
    progress = progress.extended([(end, readings.final[search.metric])], sign)
    best = at_best_step(readings, search.metric, search.direction)
    return _Scores(progress, best[1] if best else readings.final)
