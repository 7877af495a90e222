"""Looking at the files on which a job's state depends: its inputs, its outputs and its gates."""

import os
import time
from collections.abc import Callable, Mapping, Sequence

from sweepflow.plan import Gate, Job
from sweepflow.state.resolve import GateFile
from sweepflow.state.staleness import NO_FINDINGS, Findings, findings_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.paths import job_env, locate
from sweepflow.store.records import Attempt, Record

# The dispatcher looks at a result's files again after this long, or longer where there are many.
_LEAST_SECONDS = 5.0
_LOOKS_A_SECOND = 200


class ResultFiles:
    """What the files say of done jobs. Looking can walk large folders, so it is apart from resolving."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        # A job's id -> when it was looked at, its last attempt then, and what was found.
        self._seen: dict[str, tuple[float, Attempt, Findings]] = {}

    def look(self, results: Sequence[tuple[Job, Attempt]], env: Mapping[str, str], *, afresh: bool) -> None:
        """Read the files of these results. Without `afresh`, a recent reading is kept."""
        now = time.monotonic()
        longest = max(_LEAST_SECONDS, len(results) / _LOOKS_A_SECOND)
        for job, attempt in results:
            seen = self._seen.get(job.id)
            if afresh or seen is None or now - seen[0] > longest or seen[1] != attempt:
                folder = self._experiment.folder(job.id).path
                self._seen[job.id] = now, attempt, findings_of(job, attempt, folder, env)

    def of(self, job: str, record: Record) -> Findings:
        """Return what is known of the job's result."""
        seen = self._seen.get(job)
        return seen[2] if seen and seen[1] == record.last else NO_FINDINGS


def has_files(job: Job, record: Record) -> bool:
    """Return whether the job has a result, or was pruned, and files can tell something of that."""
    edited = record.last and record.last.fingerprint != job.fingerprint
    if record.last and record.last.outcome == "pruned":
        return bool(job.inputs or edited)
    return bool((job.inputs or job.outputs or edited) and record.result and not job.service)


def gate_files(
    job: Job, env: Mapping[str, str], record: Callable[[str], Record], *, rehearsal: bool
) -> tuple[GateFile, ...]:
    """Return how each gate of the job stands. In a rehearsal, a job's outputs count as written."""

    def file_of(gate: Gate) -> GateFile:
        done = [record(producer).attempts[-1] for producer in gate.producers if record(producer).result]
        written = bool(rehearsal and gate.producers) or is_written(gate, job, env, done)
        return GateFile(str(locate(gate.path, job, job_env(job, env))), written)

    return tuple(map(file_of, job.gates))


def is_written(gate: Gate, job: Job, env: Mapping[str, str], attempts: Sequence[Attempt]) -> bool:
    """Return whether the gate's file is there. One that none of its producers' `attempts` wrote is old."""
    path = os.path.normpath(locate(gate.path, job, job_env(job, env)))
    if attempts and all(path in attempt.unwritten for attempt in attempts):
        return False
    return any(attempt.dataset for attempt in attempts) or os.path.exists(path)  # noqa: PTH110
