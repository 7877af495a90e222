"""Ending many tasks at once where their jobs have nothing to run.

Such a task normally starts, to say in its log why its job does not. For thousands of them that takes longer
than anybody would wait, and `status` gives the same reasons.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sweepflow.airflow.dispatcher.tables import TaskRow
from sweepflow.campaign.actions import end_each
from sweepflow.campaign.board import Board
from sweepflow.campaign.graph import upstream
from sweepflow.store.records import AIRFLOW_RETRIES, Ending, Task

_MOST_ONE_BY_ONE = 50
_TASK_STATES = {"done": "success", "skipped": "skipped", "cancelled": "failed", "blocked": "failed"}


def endable(board: Board, tasks: Sequence[TaskRow]) -> dict[str, str]:
    """Each job -> the state that its task would reach. Empty where they are few."""
    untried = {
        task.task_id: task.state
        for task in tasks
        if task.state in (None, "scheduled") and task.max_tries == AIRFLOW_RETRIES and _is_idle(task, board)
    }
    if len(untried) <= _MOST_ONE_BY_ONE:
        return {}
    finished = {task.task_id for task in tasks if Task(task.state).finished}
    found: dict[str, str] = {}
    for job in (job for job in board.campaign.in_order if job.id in untried):
        state = _TASK_STATES[board.standings[job.id].state]
        # Airflow itself marks what lies behind a failed task.
        follows = state != "failed" and all(each in finished or each in found for each in upstream(job))
        if untried[job.id] == "scheduled" or follows:
            found[job.id] = state
    return found


def note_endings(board: Board, states: Mapping[str, str]) -> None:
    """As their tasks would have: an ending lasts until the task is cleared."""
    facts, endings = board.facts, {}
    for job in states:
        if ending := facts.controls.endings.get(job):
            endings[job] = replace(ending, max_tries=AIRFLOW_RETRIES)
        elif (standing := board.standings[job]).state == "blocked":
            endings[job] = Ending("blocked", standing.reason, AIRFLOW_RETRIES)
    if endings:
        end_each(facts.experiment, facts.run.id, endings)


def _is_idle(task: TaskRow, board: Board) -> bool:
    """A job that ran in this run has a log to show."""
    standing = board.standings.get(task.task_id)
    if standing is None or standing.state not in _TASK_STATES:
        return False
    last = board.facts.record(task.task_id).last
    return last is None or last.run_id != board.facts.run.id
