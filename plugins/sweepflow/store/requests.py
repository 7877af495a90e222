"""What people have asked of an experiment's jobs: one list, which is only ever added to."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from sweepflow.store.experiment import Experiment
from sweepflow.store.files import locked, read_record, stamp, write_surely
from sweepflow.store.records import AIRFLOW_RETRIES

# docs/architecture.md says what each means.
Kind = Literal[
    "hold",
    "pause",
    "release",
    "bump",
    "retry",
    "remake",
    "cleared",
    "cancel",
    "fail",
    "block",
    "accept",
    "use stale",
]


@dataclass(frozen=True, slots=True)
class Request:
    """One thing asked of some jobs, in one run."""

    kind: Kind
    jobs: tuple[str, ...]
    run_id: str
    time: float = 0.0
    reason: str = ""
    # For one that stands for a clear in Airflow: each task's `max_tries` after it, so that it counts once.
    max_tries: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class JobRequests:
    """What the list says of one job, in one run. Only `held`, `paused` and `released` outlast a run."""

    held: bool = False
    # Whether its hold also stops it.
    paused: bool = False
    # When it was last moved to the front of the queue, or 0.
    bumped: float = 0.0
    # When it was last released and retried, or 0.
    released: float = 0.0
    retried: float = 0.0
    # How often it was retried. An attempt of an earlier generation no longer counts.
    generation: int = 0
    # Whether its last retry is only to make deleted files again.
    remakes: bool = False
    # The cancel, fail or block since its last retry.
    ending: Request | None = None
    # Whether its result counts although stale, and whether it may use stale results.
    accepted: bool = False
    uses_stale: bool = False
    # The last clear on record, and whether `retry` has yet to clear its task.
    max_tries: int = AIRFLOW_RETRIES
    awaits_clear: bool = False


_NONE = JobRequests()


@dataclass(frozen=True)
class Requests:
    """Each job's `JobRequests`, by its id."""

    jobs: Mapping[str, JobRequests] = field(default_factory=dict)
    # Release 0.1.0 counted failure streaks as it went: until when, and which entries it held for one.
    counted_until: float = 0.0
    held_entries: frozenset[str] = frozenset()

    def __getitem__(self, job: str) -> JobRequests:
        return self.jobs.get(job, _NONE)


@dataclass(frozen=True)
class _Log:
    requests: tuple[Request, ...] = ()


def tally(log: Iterable[Request], run_id: str) -> dict[str, JobRequests]:
    """Return what these requests, oldest first, add up to for each job in that run."""
    jobs: dict[str, JobRequests] = {}
    for request in log:
        if request.run_id == run_id or request.kind in ("hold", "pause", "release"):
            for place, job in enumerate(request.jobs):
                jobs[job] = _after(jobs.get(job, _NONE), request, place)
    return jobs


def _after(job: JobRequests, request: Request, place: int) -> JobRequests:
    max_tries = request.max_tries[place] if request.max_tries else job.max_tries
    match request.kind:
        case "hold":
            return replace(job, held=True)
        case "pause":
            return replace(job, held=True, paused=True)
        case "bump":
            return replace(job, bumped=request.time)
        case "release":
            return replace(job, held=False, paused=False, released=request.time)
        case "retry" | "remake":
            job = replace(job, generation=job.generation + 1, retried=request.time, max_tries=max_tries)
            job = replace(job, remakes=request.kind == "remake")
            return replace(job, ending=None, accepted=False, awaits_clear=not request.max_tries)
        case "cleared":
            return replace(job, max_tries=max_tries, awaits_clear=False)
        case "accept":
            return replace(job, accepted=True)
        case "use stale":
            return replace(job, uses_stale=True)
    return replace(job, ending=job.ending or request, awaits_clear=False)


def read_requests(experiment: Experiment, run_id: str) -> Requests:
    """Return what the requests add up to for each job in that run."""
    return _read(experiment, run_id, tuple(map(stamp, experiment.request_files(run_id))))


def add_request(
    experiment: Experiment, run_id: str, kind: Kind, jobs: Iterable[str], reason: str = ""
) -> None:
    request = Request(kind, tuple(jobs), run_id, reason=reason)
    add_requests(experiment, run_id, lambda _: [request])


def add_requests(experiment: Experiment, run_id: str, make: Callable[[Requests], Iterable[Request]]) -> None:
    """Add the requests that `make` derives from those so far, with nobody else adding any in between."""
    file = experiment.request_files(run_id)[0]
    with locked(experiment.requests_lock):
        new = [
            replace(each, time=time.time()) for each in make(read_requests(experiment, run_id)) if each.jobs
        ]
        if new:
            old = (read_record(file, _Log) or _Log()).requests
            write_surely(file, _Log((*old, *new)), experiment.spares)


@lru_cache(maxsize=64)
def _read(experiment: Experiment, run_id: str, _stamps: tuple[str, ...]) -> Requests:
    """Read and add up the requests. It is cached, since the dispatcher asks many times a second."""
    file, holds_file, controls_file = experiment.request_files(run_id)
    holds = read_record(holds_file, _OldControls) or _OldControls()
    controls = read_record(controls_file, _OldControls) or _OldControls()
    until = _modified(controls_file)
    log = [
        Request("release", holds.released, "", time=1.0),
        *(Request("release", streak.released, "", until) for streak in controls.streaks.values()),
        Request("hold", holds.held, ""),
        *_old_endings(experiment, run_id, controls),
        *(read_record(file, _Log) or _Log()).requests,
    ]
    held_entries = frozenset(name for name, streak in controls.streaks.items() if streak.hold)
    return Requests(tally(log, run_id), until, held_entries)


@dataclass(frozen=True)
class _OldEnding:
    state: str
    reason: str
    max_tries: int | None = None


@dataclass(frozen=True)
class _OldStreak:
    hold: str = ""
    released: tuple[str, ...] = ()


@dataclass(frozen=True)
class _OldControls:
    """`holds.json` and `controls.json` of release 0.1.0, which are read as the list's beginning."""

    held: tuple[str, ...] = ()
    released: tuple[str, ...] = ()
    endings: Mapping[str, _OldEnding] = field(default_factory=dict)
    streaks: Mapping[str, _OldStreak] = field(default_factory=dict)


def _old_endings(experiment: Experiment, run_id: str, controls: _OldControls) -> Iterable[Request]:
    """Yield those that still count: one lasted until its task was cleared."""
    kinds: Mapping[str, Kind] = {"cancelled": "cancel", "failed": "fail", "blocked": "block"}
    for job, ending in controls.endings.items():
        if ending.max_tries is not None:
            attempts = experiment.folder(job).record().attempts
            if any(each.run_id == run_id and each.max_tries > ending.max_tries for each in attempts):
                continue
            yield Request("cleared", (job,), run_id, max_tries=(ending.max_tries,))
        yield Request(kinds[ending.state], (job,), run_id, reason=ending.reason)


def _modified(file: Path) -> float:
    return file.stat().st_mtime if file.exists() else 0.0
