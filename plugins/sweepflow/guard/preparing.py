"""What comes before an attempt: reading its inputs, and choosing the folder in which it runs."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sweepflow.guard.assignment import Assignment
from sweepflow.state.staleness import Findings, matching_archive, what_changed, why_stale
from sweepflow.store.folder import JobFolder
from sweepflow.store.inputs import changed_input, read_inputs
from sweepflow.store.paths import job_env
from sweepflow.store.records import Freed, InputState, Record
from sweepflow.store.requests import read_requests

_INPUT_SECONDS = 5.0


def inputs_of(assignment: Assignment, env: Mapping[str, str]) -> dict[str, InputState]:
    """Read the inputs, for a while if one is unreadable: on record as such, it makes the result stale."""
    deadline = time.monotonic() + _INPUT_SECONDS
    states = read_inputs(assignment.job, env, assignment.copy)
    while any(state.content == "unreadable" for state in states.values()) and time.monotonic() < deadline:
        time.sleep(_INPUT_SECONDS / 20)
        states = read_inputs(assignment.job, env, assignment.copy)
    return states


def prepare_folder(assignment: Assignment, folder: JobFolder) -> Record:
    """Return the record that the attempt is added to. What the folder held stays, or is archived."""
    record = _choose_folder(assignment, folder)
    if record.last and record.last.freed:
        _move_emptied(record.last.freed, folder, folder.emptied(record.last.number))
    return record


def _move_emptied(freed: Freed, folder: JobFolder, target: Path) -> None:
    """Move away what `gc` has left of checkpoints' folders, or the job would try to resume from one."""
    for name in freed.files:
        if name.endswith("/") and (emptied := folder.path / name).is_dir():
            place = target / name.lstrip("/")
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(emptied, place)


def _choose_folder(assignment: Assignment, folder: JobFolder) -> Record:
    record, job = folder.record(), assignment.job

    def results(before: str) -> str:
        return assignment.used.get(before, "")

    if record.last is None:
        return record
    if not record.result:
        env = job_env(job, assignment.inherited) | dict(record.last.variables)
        changed = changed_input(job, env, record.last.inputs, assignment.copy)
        if not what_changed(job, record.last, results, Findings(changed_input=changed)):
            return record
    if record.last.freed and not why_stale(job, record.last, folder.path, results, assignment.inherited):
        asked = read_requests(assignment.store, assignment.run_id)[job.id]
        if asked.remakes or not assignment.redo:
            return replace(folder.start_afresh(), remakes=record.result)
    archived = None if assignment.redo else matching_archive(job, folder, results, assignment.inherited)
    if archived and (kept := archived.record()) and not kept.result:
        folder.restore(archived)
        return kept
    return folder.start_afresh()
