"""Which pool each task should be in, given what the policy decided."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweepflow.airflow.dispatcher.tables import TaskRow
from sweepflow.airflow.pools import DEFAULT, STAGING, Place, parked, place_on
from sweepflow.campaign.board import Board
from sweepflow.campaign.graph import upstream
from sweepflow.plan import Job

# Tasks with nothing to run still need a worker each for a moment. They must not crowd out the real ones.
_MOST_IDLE_TASKS = 3
_IN_FLIGHT = ("queued", "running")
_MOVABLE = (None, "scheduled", "up_for_retry", "up_for_reschedule", "restarting", *_IN_FLIGHT)


@dataclass(frozen=True)
class Decision:
    """For one run."""

    board: Board
    running: frozenset[str]
    # The GPUs of each job that runs or may start. None with the policy switched off.
    placed: Mapping[str, tuple[int, ...]] | None
    staged: frozenset[str] = frozenset()


def moves(decision: Decision, tasks: Sequence[TaskRow]) -> Iterator[tuple[TaskRow, Place]]:
    if decision.placed is None:
        return
    board, idle = decision.board, []
    for task in tasks:
        job = board.campaign.by_id.get(task.task_id)
        if job is None or task.state not in _MOVABLE:
            continue
        if board.standings[job.id].ended:
            idle.append(task)
        elif (place := _place(job, task, decision, decision.placed)) != (task.pool, task.slots):
            yield task, place
    yield from ((task, Place(DEFAULT)) for task in _next_idle(idle, board))


def _place(job: Job, task: TaskRow, decision: Decision, placed: Mapping[str, tuple[int, ...]]) -> Place:
    if job.id in placed:
        return place_on(job, decision.board.campaign.plan, placed[job.id])
    return Place(STAGING) if job.id in decision.staged or task.state in _IN_FLIGHT else parked(job)


def _next_idle(tasks: list[TaskRow], board: Board) -> list[TaskRow]:
    """Of the tasks whose jobs are done, skipped or blocked: first those that a real job waits for."""
    room = _MOST_IDLE_TASKS - sum(
        task.pool == DEFAULT and task.state in ("scheduled", *_IN_FLIGHT) for task in tasks
    )
    ready = [task for task in tasks if task.state == "scheduled" and task.pool != DEFAULT]
    if room <= 0 or not ready:
        return []
    awaited = {
        each for job in board.campaign.jobs if board.standings[job.id].pending for each in upstream(job)
    }
    return sorted(ready, key=lambda task: task.task_id not in awaited)[:room]
