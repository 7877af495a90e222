"""Works out each task's pool and node from what the policy decided."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sweepflow.airflow.clears import TaskRow
from sweepflow.airflow.pools import DEFAULT, SHARED, SLURM, STAGING, TaskPlacement, parked, place_on
from sweepflow.plan import Allocation, Job
from sweepflow.resources.nodes import ANY_NODE, celery_queue
from sweepflow.scheduler.loop import Decision, JobStarter
from sweepflow.scheduler.policy import Queue
from sweepflow.state.graph import upstream
from sweepflow.state.resolve import JobState, State
from sweepflow.state.run import RunState
from sweepflow.store.grants import Grant
from sweepflow.store.records import AIRFLOW_RETRIES, TaskSnapshot
from sweepflow.util.system_load import cores, slowdown

# A task that only reports, or sends its job to Slurm, needs a worker for a moment. Such errands must not
# crowd out the real jobs.
_MOST_ERRANDS = 3
_IN_FLIGHT = ("queued", "running")
_MOVABLE = (None, "scheduled", "up_for_retry", "up_for_reschedule", "restarting", *_IN_FLIGHT)

_MOST_ONE_BY_ONE = 50

_STARTS_A_CORE = 4
_LEAST_STARTS = 2
# GPUs wait this long for a task that Airflow has not scheduled, and are then given to others.
_UNSCHEDULED_SECONDS = 60.0
_UNSCHEDULED = "Airflow has not scheduled its task"


class TaskStarter(JobStarter):
    """Starts jobs through Airflow's tasks, which may be missing or unscheduled, and cost CPU to start."""

    def __init__(self) -> None:
        # When each job was first granted a start that it has not used yet.
        self._granted_at: dict[str, float] = {}

    def why_not_startable(self, key: str, run_state: RunState) -> str | None:
        task = run_state.dag_run.tasks.get(key.partition("/")[2]) if run_state.dag_run else None
        if task is None or task.state == "removed":
            return "Airflow has not read the edit yet"
        waited = time.monotonic() - self._granted_at[key] if key in self._granted_at else 0.0
        return _UNSCHEDULED if task.state is None and waited > _UNSCHEDULED_SECONDS else None

    def note_decision(self, queue: Queue, granted: Mapping[str, Grant]) -> None:
        passed_over = (entry.key for entry in queue.entries if entry.paused == _UNSCHEDULED)
        now = time.monotonic()
        self._granted_at = {key: self._granted_at.get(key, now) for key in (*granted, *passed_over)}

    def pace(
        self, granted: Mapping[str, Grant], staged: Sequence[str], run_states: Sequence[RunState]
    ) -> tuple[Mapping[str, Grant], Sequence[str]]:
        """Start a few tasks at a time, and fewer on a busy machine.

        Those that Airflow is ready to start go first. One that goes to a worker node is never held back.
        """
        dag_runs = {run_state.context.plan.name: run_state.dag_run for run_state in run_states}

        def state(key: str) -> str | None:
            name, _, job = key.partition("/")
            dag_run = dag_runs.get(name)
            return dag_run.tasks.get(job, TaskSnapshot()).state if dag_run else None

        local = [key for key in (*granted, *staged) if not (key in granted and granted[key].node)]
        waiting = [key for key in local if state(key) not in _IN_FLIGHT]
        waiting.sort(key=lambda key: (key not in granted, state(key) != "scheduled"))
        most = max(round(_STARTS_A_CORE * cores() / slowdown()), _LEAST_STARTS)
        room = most - sum(key in granted and state(key) in _IN_FLIGHT for key in local)
        held_back = set(waiting[max(room, 0) :])
        return (
            {key: grant for key, grant in granted.items() if key not in held_back},
            tuple(key for key in staged if key not in held_back),
        )


def moves(decision: Decision, tasks: Sequence[TaskRow]) -> Iterator[tuple[TaskRow, TaskPlacement]]:
    if decision.placed is None:
        return
    run_state, errands, to_send = decision.run_state, [], _to_send(decision.run_state)
    for task in tasks:
        job = run_state.context.by_id.get(task.task_id)
        if job is None or task.state not in _MOVABLE:
            continue
        if run_state.job_states[job.id].ended or job.id in to_send:
            errands.append(task)
        elif not _is_in(task, place := _place(job, task, decision, decision.placed)):
            yield task, place
    anywhere = TaskPlacement(DEFAULT, queue=ANY_NODE if run_state.context.machine.kind == "workers" else None)
    yield from ((task, anywhere) for task in _next_errands(errands, run_state))


def _is_in(task: TaskRow, place: TaskPlacement) -> bool:
    return (task.pool, task.slots) == (place.pool, place.slots) and place.queue in (None, task.queue)


def _place(job: Job, task: TaskRow, decision: Decision, placed: Mapping[str, Allocation]) -> TaskPlacement:
    run_state = decision.run_state
    if allocation := placed.get(job.id):
        place = place_on(job, run_state.context.plan, allocation.gpus)
        place = TaskPlacement(SHARED) if job.id in decision.sharing else place
        return place._replace(queue=celery_queue(allocation.node)) if allocation.node else place
    if job.id in decision.running:
        return TaskPlacement(SLURM) if run_state.inputs.record(job.id).attempts[-1].ticket else parked(job)
    if job.id in decision.staged or (task.state in _IN_FLIGHT and not run_state.context.on_cluster):
        return TaskPlacement(STAGING)
    return parked(job)


def _to_send(run_state: RunState) -> set[str]:
    """Return the jobs to send now. Slurm has a queue, so all that are ready go, up to `max_parallel`."""
    if not run_state.context.on_cluster:
        return set()
    plan, jobs, states = run_state.context.plan, run_state.context.in_start_order, run_state.job_states
    ready = [job for job in jobs if states[job.id].ready]
    ready.sort(key=lambda job: (-run_state.inputs.requests[job.id].bumped, job.priority))
    away = Counter(job.name for job in jobs if states[job.id].sent or states[job.id].state is State.RUNNING)
    room, found = min(_MOST_ERRANDS, (plan.max_parallel or len(jobs)) - away.total()), set[str]()
    for job in ready:
        if len(found) < room and away[job.name] < plan.entry_max_parallel.get(job.name, len(jobs)):
            away[job.name] += 1
            found.add(job.id)
    return found


def _next_errands(tasks: list[TaskRow], run_state: RunState) -> list[TaskRow]:
    """Return the errands to start now, beginning with those that a real job waits for."""
    room = _MOST_ERRANDS - sum(
        task.pool == DEFAULT and task.state in ("scheduled", *_IN_FLIGHT) for task in tasks
    )
    ready = [task for task in tasks if task.state == "scheduled" and task.pool != DEFAULT]
    if room <= 0 or not ready:
        return []
    pending = [job for job in run_state.context.jobs if run_state.job_states[job.id].pending]
    awaited = {each for job in pending for each in (job.id, *upstream(job))}
    return sorted(ready, key=lambda task: task.task_id not in awaited)[:room]


def endable(run_state: RunState, tasks: Sequence[TaskRow]) -> dict[str, str]:
    """Return the end state of each task whose job will not start, or nothing where they are few.

    Such a task normally starts, to say in its log why its job does not. For thousands of them that takes
    longer than anybody would wait, and `status` gives the same reasons.
    """
    untried = {
        task.task_id: task.state
        for task in tasks
        if task.state in (None, "scheduled")
        and task.max_tries == AIRFLOW_RETRIES
        and _is_idle(task, run_state)
    }
    if len(untried) <= _MOST_ONE_BY_ONE:
        return {}
    finished = {task.task_id for task in tasks if TaskSnapshot(task.state).finished}
    found: dict[str, str] = {}
    for job in (job for job in run_state.context.in_order if job.id in untried):
        state = _task_state(run_state.job_states[job.id]) or "failed"
        # Airflow itself marks what lies behind a failed task.
        follows = state != "failed" and all(each in finished or each in found for each in upstream(job))
        if untried[job.id] == "scheduled" or follows:
            found[job.id] = state
    return found


def _task_state(state: JobState) -> str | None:
    """Return the state in which the job's task would end without starting it, if it would."""
    if not state.chosen:
        return "skipped"
    if state.finished or state.state is State.PRUNED:
        return "success"
    return "failed" if state.state in (State.CANCELLED, State.BLOCKED) else None


def _is_idle(task: TaskRow, run_state: RunState) -> bool:
    """Return whether the task would only report. One whose job ran in this run has a log to show."""
    job_state = run_state.job_states.get(task.task_id)
    if job_state is None or not _task_state(job_state):
        return False
    last = run_state.inputs.record(task.task_id).last
    return last is None or last.run_id != run_state.inputs.run.id
