"""Turns the clears and marks of Airflow's tasks into requests. Doing so twice changes nothing.

A job is stopped only on a positive sign that a person asked for it. Only a clear raises a task's `max_tries`
or makes it `restarting`. A final state is no such sign, since Airflow also fails a task whose state it cannot
write: for that, the audit log must show a mark.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sweepflow.state import actions
from sweepflow.state.resolve import TASK_ENDED, State
from sweepflow.state.run import RunState
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import AIRFLOW_RETRIES
from sweepflow.store.requests import Kind, Request, Requests, add_request, add_requests, read_requests

# A mark comes at most this long before the end that Airflow notes for the task.
_MARK_SECONDS = 600.0


class TaskRow(NamedTuple):
    """A task instance in Airflow's database."""

    task_id: str
    state: str | None
    try_number: int
    max_tries: int
    pool: str
    slots: int
    queue: str
    # Seconds since the epoch, or 0.
    ended: float = 0.0

    @property
    def max_tries_after_clear(self) -> int:
        """Return `max_tries` with any clear counted. Airflow raises a running task's only at its end."""
        return self.try_number + AIRFLOW_RETRIES if self.state == "restarting" else self.max_tries


def record_clears(experiment: Experiment, run_id: str, max_tries: Mapping[str, int]) -> None:
    """Add a retry for each task whose `max_tries` shows a clear that is not on record."""

    def news(requests: Requests) -> Iterator[Request]:
        found: dict[Kind, dict[str, int]] = {"retry": {}, "cleared": {}}
        for job, number in max_tries.items():
            if number > requests[job].max_tries:
                served = _is_served(experiment, run_id, job, number, requests)
                found["cleared" if served else "retry"][job] = number
        for kind, jobs in found.items():
            yield Request(kind, tuple(jobs), run_id, max_tries=tuple(jobs.values()))

    requests = read_requests(experiment, run_id)
    if any(number > requests[job].max_tries for job, number in max_tries.items()):
        add_requests(experiment, run_id, news)


def _is_served(experiment: Experiment, run_id: str, job: str, max_tries: int, requests: Requests) -> bool:
    """Return whether this clear needs no retry: `retry` has asked for it, or release 0.1.0 acted on it."""
    starts = (experiment.folder(job).record().last, experiment.tickets().get(job))
    ours = [each for each in starts if each and each.run_id == run_id]
    if requests[job].awaits_clear and all(each.generation < requests[job].generation for each in ours):
        return True
    return any(each.max_tries >= max_tries for each in ours)


@dataclass
class MarkRecorder:
    """Accounts for tasks that have ended although their jobs have not."""

    # Given a DAG, a run, a task and a time: whether a person set the task's state after that time.
    was_marked: Callable[[str, str, str, float], bool]
    # Gives a task that nobody ended another try.
    take_back: Callable[[str, str, TaskRow], None]
    # Once for each generation of a job, or a task that keeps failing would loop.
    _taken_back: set[tuple[str, str, str, int]] = field(default_factory=set)

    def record(self, run_state: RunState, tasks: Iterable[TaskRow]) -> bool:
        """Add the requests, and return whether anything has changed."""
        changes = [self._record(run_state, task) for task in tasks if self._is_unexplained(run_state, task)]
        return any(changes)

    @staticmethod
    def _is_unexplained(run_state: RunState, task: TaskRow) -> bool:
        state = run_state.job_states.get(task.task_id)
        if task.state not in ("success", "failed", "skipped") or state is None:
            return False
        inputs, job = run_state.inputs, task.task_id
        requests, last = inputs.requests[job], inputs.record(job).last
        served = last and (last.run_id, last.generation) == (inputs.run.id, requests.generation)
        if requests.ending or requests.accepted or (requests.awaits_clear and not (served or state.sent)):
            return False
        if state.is_cut:
            return False
        if job in run_state.context.users and state.pending:
            return True
        if task.state == "skipped":
            # Only a run that is marked, or an entry that is removed, skips the task of a job that has begun.
            begun = last if state.state is State.RUNNING else inputs.tickets.get(job)
            return bool(begun and begun.run_id == inputs.run.id)
        if task.state == "success" and state.chosen and not state.result:
            return True
        return state.state is State.RUNNING or state.sent or state.reason == TASK_ENDED

    def _record(self, run_state: RunState, task: TaskRow) -> bool:
        experiment, run, job = run_state.inputs.experiment, run_state.inputs.run, task.task_id
        requests, state = run_state.inputs.requests[job], run_state.job_states[job]
        since = max(task.ended - _MARK_SECONDS, requests.retried, run.started)
        marked = task.state == "skipped" or self.was_marked(experiment.name, run.id, job, since)
        key = (experiment.name, run.id, job, requests.generation)
        if job in run_state.context.users and state.pending and not (marked and task.state != "skipped"):
            # A service's task ended with its last user, and now another has come.
            self.take_back(experiment.name, run.id, task)
        elif marked and task.state == "success":
            actions.accept(experiment, run.id, run_state.context.by_id[job])
        elif marked:
            add_request(experiment, run.id, "fail", [job], "its task was marked failed")
        elif task.state == "success" and run_state.inputs.record(job).last is None and not state.sent:
            add_request(
                experiment, run.id, "fail", [job], "it was done, and its folder or record was deleted"
            )
        elif key not in self._taken_back and task.try_number <= task.max_tries:
            self._taken_back.add(key)
            self.take_back(experiment.name, run.id, task)
        else:
            return False
        return True
