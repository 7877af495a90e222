"""Which pool each task should be in, and on which node, given what the policy decided."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweepflow.airflow.dispatcher.tables import TaskRow
from sweepflow.airflow.pools import DEFAULT, SLURM, STAGING, Place, parked, place_on
from sweepflow.campaign.board import Board
from sweepflow.campaign.graph import upstream
from sweepflow.gpus.nodes import ANY_NODE, celery_queue
from sweepflow.plan import Job
from sweepflow.store.grants import Grant

# A task that only reports, or sends its job to Slurm, needs a worker for a moment. Such errands must not
# crowd out the real jobs.
_MOST_ERRANDS = 3
_IN_FLIGHT = ("queued", "running")
_MOVABLE = (None, "scheduled", "up_for_retry", "up_for_reschedule", "restarting", *_IN_FLIGHT)


@dataclass(frozen=True)
class Decision:
    """For one run."""

    board: Board
    running: frozenset[str]
    # Where each job runs or may start, except on nodes that are away. None with the policy switched off.
    placed: Mapping[str, Grant] | None
    staged: frozenset[str] = frozenset()


def moves(decision: Decision, tasks: Sequence[TaskRow]) -> Iterator[tuple[TaskRow, Place]]:
    if decision.placed is None:
        return
    board, errands, to_send = decision.board, [], _to_send(decision.board)
    for task in tasks:
        job = board.campaign.by_id.get(task.task_id)
        if job is None or task.state not in _MOVABLE:
            continue
        if board.standings[job.id].ended or job.id in to_send:
            errands.append(task)
        elif not _is_in(task, place := _place(job, task, decision, decision.placed)):
            yield task, place
    anywhere = Place(DEFAULT, queue=ANY_NODE if board.campaign.machine.kind == "workers" else None)
    yield from ((task, anywhere) for task in _next_errands(errands, board))


def _is_in(task: TaskRow, place: Place) -> bool:
    return (task.pool, task.slots) == (place.pool, place.slots) and place.queue in (None, task.queue)


def _place(job: Job, task: TaskRow, decision: Decision, placed: Mapping[str, Grant]) -> Place:
    board = decision.board
    if grant := placed.get(job.id):
        place = place_on(job, board.campaign.plan, grant.gpus)
        return place._replace(queue=celery_queue(grant.node)) if grant.node else place
    if job.id in decision.running:
        return Place(SLURM) if board.facts.record(job.id).attempts[-1].ticket else parked(job)
    if job.id in decision.staged or (task.state in _IN_FLIGHT and not board.campaign.on_cluster):
        return Place(STAGING)
    return parked(job)


def _to_send(board: Board) -> set[str]:
    """Slurm has its own queue, so all that is ready goes there, up to `max_parallel`."""
    if not board.campaign.on_cluster:
        return set()
    ready = sorted(
        (job for job in board.campaign.jobs if board.standings[job.id].ready), key=lambda job: job.priority
    )
    away = sum(each.sent or each.state == "running" for each in board.standings.values())
    room = min(_MOST_ERRANDS, (board.campaign.plan.max_parallel or len(board.standings)) - away)
    return {job.id for job in ready[: max(room, 0)]}


def _next_errands(tasks: list[TaskRow], board: Board) -> list[TaskRow]:
    """First those that a real job waits for."""
    room = _MOST_ERRANDS - sum(
        task.pool == DEFAULT and task.state in ("scheduled", *_IN_FLIGHT) for task in tasks
    )
    ready = [task for task in tasks if task.state == "scheduled" and task.pool != DEFAULT]
    if room <= 0 or not ready:
        return []
    pending = [job for job in board.campaign.jobs if board.standings[job.id].pending]
    awaited = {each for job in pending for each in (job.id, *upstream(job))}
    return sorted(ready, key=lambda task: task.task_id not in awaited)[:room]
