"""Which copy of the project's source each job of a run works in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sweepflow.errors import UsageError
from sweepflow.plan import Snapshot
from sweepflow.store.code import Copy, code_of, take_snapshot, work_tree
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import locked, read_record, write_record
from sweepflow.store.records import AIRFLOW_RETRIES


@dataclass(frozen=True)
class _Joined:
    copy: str
    max_tries: int = AIRFLOW_RETRIES


@dataclass(frozen=True)
class _Copies:
    copies: Mapping[str, Copy] = field(default_factory=dict)
    jobs: Mapping[str, _Joined] = field(default_factory=dict)


def join_run(
    experiment: Experiment,
    run_id: str,
    snapshot: Snapshot,
    jobs: Iterable[str],
    max_tries: int = AIRFLOW_RETRIES,
) -> dict[str, Copy]:
    """Each job's copy. A job that is new to the run gets the source as it is now.

    So does one whose task was cleared: people clear a task after mending its code.
    """
    file, jobs = experiment.run_file(run_id, "copies.json"), list(jobs)
    with locked(experiment.snapshots.with_suffix(".lock")):
        known = read_record(file, _Copies) or _Copies()
        joining = [job for job in jobs if job not in known.jobs or known.jobs[job].max_tries < max_tries]
        if joining:
            copy = _take(experiment, snapshot)
            name = Path(copy.path).name
            known = _Copies(
                {**known.copies, name: copy},
                {**known.jobs, **dict.fromkeys(joining, _Joined(name, max_tries))},
            )
            write_record(file, known)
    return {job: known.copies[known.jobs[job].copy] for job in jobs}


def _take(experiment: Experiment, snapshot: Snapshot) -> Copy:
    top = work_tree(Path(snapshot.root).expanduser())
    if top is None:
        raise UsageError(
            f"`snapshot` copies a git work tree, and {snapshot.root} is in none",
            "run `git init` there, or name one with `snapshot: {root: ...}`",
        )
    path = take_snapshot(top, experiment.snapshots, snapshot.max_bytes, leave_out=experiment.home.root)
    return Copy(str(top), str(path), code_of(top))
