"""The notes by which Airflow's own pages say why a task has not run, and what is special about a run."""

import time
from collections.abc import Mapping, Sequence

from sweepflow.airflow import compat
from sweepflow.airflow.presentation import broken_file_notice, plain_markdown
from sweepflow.catalog.registry import ExperimentRef
from sweepflow.scheduler.queue import now_hours
from sweepflow.state.resolve import State
from sweepflow.state.run import RunState
from sweepflow.status.outlook import expected_queue, slow_starts
from sweepflow.store.grants import key_of

_LEAST_SECONDS = 3.0
# On a large plan, rest this many times as long as writing the notes took.
_REST_FACTOR = 50


class NoteWriter:
    """Keeps the notes of the live runs up to date, every few seconds."""

    def __init__(self) -> None:
        self._due = 0.0

    def update(self, run_states: Sequence[RunState], refs: Mapping[str, ExperimentRef]) -> None:
        if not run_states or time.monotonic() < self._due:
            return
        began = time.monotonic()
        reasons = expected_queue(run_states, now_hours())[1] | slow_starts(run_states)
        for run_state in run_states:
            write_notes(run_state, refs[run_state.context.plan.name], reasons)
        self._due = began + max(_LEAST_SECONDS, (time.monotonic() - began) * _REST_FACTOR)


def write_notes(run_state: RunState, ref: ExperimentRef, reasons: Mapping[str, str]) -> None:
    """Write one run's notes. `reasons` are the queue's, by key."""
    run = run_state.inputs.run
    compat.set_task_notes(ref.name, run.id, task_notes(run_state, reasons))
    remarks = []
    if run.error:
        remarks.append(f"No job can start: {plain_markdown(run.error)}")
    if run.request.rehearse:
        remarks.append("This is a rehearsal: jobs only sleep, and nothing counts as done.")
    if ref.error:
        remarks.append(broken_file_notice(ref))
    compat.set_run_note(ref.name, run.id, " ".join(remarks))


def task_notes(run_state: RunState, reasons: Mapping[str, str]) -> dict[str, str]:
    """Return, for each job that waits or will not start, why."""
    notes = {}
    for job, state in run_state.job_states.items():
        if not state.chosen:
            notes[job] = f"Skipped: {state.why_skipped}"
        elif state.pending or state.state in (State.BLOCKED, State.CANCELLED, State.PRUNED):
            reason = None if state.paused else reasons.get(key_of(run_state.context.plan.name, job))
            if reason := reason or state.reason:
                notes[job] = f"{state.state.capitalize()}: {reason}"
    return {job: plain_markdown(note) for job, note in notes.items()}
