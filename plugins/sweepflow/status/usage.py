"""GPU-hours by experiment and entry, from the record of every attempt."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

from sweepflow.catalog.registry import experiment_ref
from sweepflow.errors import RecordError, UsageError
from sweepflow.plan import Job, Plan
from sweepflow.spec import duration_seconds
from sweepflow.state.provenance import provenance_of
from sweepflow.status.advice import Advice, advice_on
from sweepflow.status.searches import SearchStatus, searches_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import read_record
from sweepflow.store.folder import JobFolder
from sweepflow.store.home import Home
from sweepflow.store.leftovers import earlier_records
from sweepflow.store.oneoffs import ONE_OFFS, OneOffFiles, all_one_offs
from sweepflow.store.record_cache import RecordCache
from sweepflow.store.records import Attempt, Record

Kind = Literal["results", "unfinished", "failed", "repeated", "pruned"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class UsageRow:
    """One entry's GPU-hours, as `usage --json` gives them. The field names are public."""

    experiment: str
    entry: str
    jobs: int
    attempts: int
    gpu_hours: float
    # Its parts: work behind the present results, and work that goes on or can be resumed.
    results: float
    unfinished: float
    # Attempts that failed or were cancelled, and work that was replaced or reproduced.
    failed: float
    repeated: float
    # Trials that were stopped early.
    pruned: float = 0.0


@dataclass(frozen=True)
class Usage:
    """The GPU-hours of some experiments."""

    rows: tuple[UsageRow, ...]
    # The records that could not be read, and are left out.
    damaged: tuple[str, ...] = ()

    @property
    def total(self) -> dict[str, float]:
        return {name: sum(getattr(row, name) for row in self.rows) for name in ("gpu_hours", *KINDS)}


@dataclass
class _Sum:
    jobs: set[str] = field(default_factory=set)
    attempts: int = 0
    hours: dict[Kind, float] = field(default_factory=lambda: dict.fromkeys(KINDS, 0.0))


def usage_of(experiments: Iterable[Experiment], since: float = 0.0) -> Usage:
    """Return the GPU-hours after the time `since`. An attempt that spans it counts with its later part."""
    rows, damaged = [], list[str]()
    for experiment in experiments:
        plan, sums = _plan_of(experiment), defaultdict[str, _Sum](_Sum)
        by_id = plan.by_id if plan else {}
        for record, folder in _records(experiment, damaged):
            for attempt in record.attempts:
                seconds = _end(attempt, folder) - max(attempt.started, since)
                if seconds > 0 and not attempt.reused_from:
                    own = sums[_entry(record, experiment, by_id)]
                    own.jobs.add(record.job)
                    own.attempts += 1
                    gpus = _gpus(attempt, by_id.get(record.job))
                    own.hours[_kind(attempt, record if folder else None)] += gpus * seconds / 3600
        place = {name: index for index, name in enumerate(dict.fromkeys(job.name for job in by_id.values()))}
        for entry in sorted(sums, key=lambda name: (place.get(name, len(place)), name)):
            own, hours = sums[entry], [sums[entry].hours[kind] for kind in KINDS]
            rows.append(UsageRow(experiment.name, entry, len(own.jobs), own.attempts, sum(hours), *hours))
    return Usage(tuple(rows), tuple(damaged))


def one_off_usage(home: Home, since: float = 0.0) -> Iterator[UsageRow]:
    """Yield the GPU-hours of the home's one-off commands, a row for each program."""
    sums = defaultdict[str, _Sum](_Sum)
    for each in all_one_offs(home):
        seconds = OneOffFiles(home, each.id).end(each) - max(each.started, since) if each.started else 0
        if seconds > 0:
            state = OneOffFiles(home, each.id).state(each)
            kind: Kind = (
                "unfinished" if state == "running" else "results" if each.exit_code == 0 else "failed"
            )
            sums[each.program].attempts += 1
            sums[each.program].hours[kind] += (each.share or len(each.gpus)) * seconds / 3600
    for program, own in sorted(sums.items()):
        hours = [own.hours[kind] for kind in KINDS]
        yield UsageRow(ONE_OFFS, program, own.attempts, own.attempts, sum(hours), *hours)


def remarks_on(experiment: Experiment) -> tuple[Sequence[SearchStatus], Sequence[Advice]]:
    """Return how the experiment's searches stand, and what its entries should ask for."""
    if (plan := _plan_of(experiment)) is None:
        return (), ()
    records = RecordCache(experiment)
    return searches_of(plan, experiment, records.__getitem__), advice_on(plan.jobs, records.__getitem__)


def _plan_of(experiment: Experiment) -> Plan | None:
    ref = experiment_ref(experiment.home, experiment.name)
    cached = ref and ref.cached_plan(experiment.home)
    return cached.plan() if cached and cached.exists() else None


def moment_of(text: str) -> float:
    """Return the time that a length such as `7d` lies back, or that a date names in the local time zone."""
    with suppress(UsageError):
        return time.time() - duration_seconds(text)
    with suppress(ValueError, OverflowError):
        if text.strip()[4:5] == "-":
            return datetime.fromisoformat(text.strip()).timestamp()
    raise UsageError(f"{text!r} is no time", "write a length (36h, 7d), 2027-01-15 or 2027-01-15T09:00")


def _records(experiment: Experiment, damaged: list[str]) -> Iterator[tuple[Record, JobFolder | None]]:
    """Yield every record, with the job's folder if it is the present one."""
    files: dict[Path, JobFolder | None] = dict.fromkeys(earlier_records(experiment))
    files |= {each.record_file: each for each in map(experiment.folder, experiment.recorded_jobs())}
    for file, folder in files.items():
        try:
            if record := read_record(file, Record):
                yield record, folder
        except RecordError:
            damaged.append(str(file))


def _end(attempt: Attempt, folder: JobFolder | None) -> float:
    """Return when the attempt ended, or now if it still runs.

    An attempt whose guard was lost counts until its last output.
    """
    if attempt.ended or folder is None:
        return attempt.ended or attempt.started
    if attempt.ticket or folder.guarded():
        return time.time()
    log = folder.log(attempt.number)
    return log.stat().st_mtime if log.exists() else attempt.started


def _entry(record: Record, experiment: Experiment, by_id: Mapping[str, Job]) -> str:
    if job := by_id.get(record.job):
        return job.name
    then = provenance_of(experiment.folder(record.job).path, 1)
    return then.definition.name if then and then.definition else record.job


def _gpus(attempt: Attempt, job: Job | None) -> float:
    """Return how many GPUs the attempt had on all of its nodes. A share counts as that part of one.

    Beaker names no GPUs, and release 0.1.0 noted no nodes. The plan tells then.
    """
    if not (attempt.ticket and job):
        return attempt.gpu_count
    return (attempt.share or len(attempt.gpus) or job.gpus) * (attempt.nodes or job.nodes)


def _kind(attempt: Attempt, present: Record | None) -> Kind:
    if attempt.outcome == "failed" or attempt.cause in ("cancelled", "marked failed"):
        return "failed"
    if present and present.attempts[-1].outcome == "pruned":
        return "pruned"
    return "repeated" if present is None else "results" if present.result else "unfinished"
