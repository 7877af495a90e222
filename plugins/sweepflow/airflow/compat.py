"""All use of Airflow's internals: its tables, and what a DAG needs beyond its public interface."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.jobs.job import Job, most_recent_job
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun, DagRunNote
from airflow.models.errors import ParseImportError
from airflow.models.log import Log
from airflow.models.pool import Pool
from airflow.models.taskinstance import TaskInstance, TaskInstanceNote
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.definitions.param import ParamsDict

# Loaded with this module in the scheduler, it need not be loaded by each worker at its first task.
from airflow.sdk.execution_time import supervisor  # noqa: F401
from airflow.utils.session import create_session
from sqlalchemy import ColumnElement, case, delete, insert, or_, select, update
from sqlalchemy.exc import DBAPIError as DatabaseError
from sqlalchemy.exc import IntegrityError

from sweepflow.airflow.clears import TaskRow
from sweepflow.airflow.pools import TaskPlacement
from sweepflow.airflow.services.deployment import AirflowProbe
from sweepflow.store.records import AIRFLOW_RETRIES

__all__ = ["DatabaseError"]

_IDS_AT_ONCE = 500
# A task's note is ours while it has this author. Airflow gives an edited one the editor's.
_AUTHOR = "sweepflow"
_NOTE_LENGTH = 1000
_OUR_PART = "\n\nsweepflow: "
_SERVICE_JOBS = {"scheduler": "SchedulerJob", "dag-processor": "DagProcessorJob"}
# The audit log's names for the requests by which a person gives a task or a run its state.
_MARKS = (
    *("patch_task_instance", "patch_task_group_instances", "bulk_task_instances"),
    *("patch_dag_run", "bulk_dag_runs"),
)
_DELETIONS = ("delete_dag_run", "bulk_dag_runs", "delete_dag", "cli_dag_delete")
_EXPIRED = datetime(2000, 1, 1, tzinfo=UTC)
_QUEUED = {"state": "queued", "start_date": None, "end_date": None, "last_scheduling_decision": None}


@dataclass(frozen=True)
class RunRow:
    dag_id: str
    run_id: str
    state: str
    conf: Mapping[str, Any] | None
    paused: bool
    user: str | None


def link(before: Iterable[BaseOperator], task: BaseOperator) -> None:
    """Make the task follow the others. `set_upstream` hashes the whole DAG, which makes a large one slow."""
    for each in before:
        each.downstream_task_ids.add(task.task_id)
        task.upstream_task_ids.add(each.task_id)


def set_params(dag: DAG, params: dict[str, Any]) -> None:
    """Give a finished DAG its params. Given to its constructor, they are copied three times for each task."""
    dag.params = ParamsDict(params)


def running_runs(dag_ids: Collection[str]) -> list[RunRow]:
    return _runs(DagRun.dag_id.in_(dag_ids), DagRun.state == "running")


def one_run(dag_id: str, run_id: str) -> RunRow | None:
    return next(iter(_runs(DagRun.dag_id == dag_id, DagRun.run_id == run_id)), None)


def tasks_of(dag_id: str, run_id: str) -> list[TaskRow]:
    ti = TaskInstance
    columns = (
        ti.task_id,
        ti.state,
        ti.try_number,
        ti.max_tries,
        ti.pool,
        ti.pool_slots,
        ti.queue,
        ti.end_date,
    )
    with create_session() as session:
        rows = session.execute(select(*columns).where(ti.dag_id == dag_id, ti.run_id == run_id))
        return [TaskRow._make((*row, ended.timestamp() if ended else 0.0)) for *row, ended in rows]


def move(dag_id: str, run_id: str, task: TaskRow, place: TaskPlacement) -> bool:
    """Put a task in another pool, unless it has changed since it was read. Airflow's API offers no way to."""
    ti = TaskInstance
    unchanged = (ti.state == task.state, ti.pool == task.pool, ti.try_number == task.try_number)
    statement = (
        update(ti)
        .where(ti.dag_id == dag_id, ti.run_id == run_id, ti.task_id == task.task_id, *unchanged)
        .values(pool=place.pool, pool_slots=place.slots, queue=place.queue or task.queue)
        .execution_options(synchronize_session=False)
    )
    with create_session() as session:
        return session.connection().execute(statement).rowcount == 1


def schedule(dag_id: str, run_id: str, task: TaskRow) -> bool:
    """Schedule a task as the scheduler would once those before it end, unless it has changed meanwhile."""
    ti = TaskInstance
    statement = (
        update(ti)
        .where(ti.dag_id == dag_id, ti.run_id == run_id, ti.task_id == task.task_id)
        .where(ti.state == task.state, ti.try_number == task.try_number)
        .values(
            state="scheduled",
            scheduled_dttm=datetime.now(UTC),
            try_number=task.try_number + (task.state != "up_for_reschedule"),
        )
    )
    with create_session() as session:
        return session.connection().execute(statement).rowcount == 1


def end(dag_id: str, run_id: str, states: Mapping[str, str]) -> None:
    """Give tasks that have not started their final states, as Airflow does for an EmptyOperator."""
    ti, now = TaskInstance, datetime.now(UTC)
    untried = (or_(ti.state.is_(None), ti.state == "scheduled"), ti.max_tries == AIRFLOW_RETRIES)
    # A clear raises `max_tries` by the number of tries, so there must have been one.
    tries = case((ti.try_number == 0, 1), else_=ti.try_number)
    with create_session() as session:
        for state in set(states.values()):
            ids = [task for task in states if states[task] == state]
            for some in (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE)):
                session.connection().execute(
                    update(ti)
                    .where(ti.dag_id == dag_id, ti.run_id == run_id, ti.task_id.in_(some), *untried)
                    .values(state=state, try_number=tries, start_date=now, end_date=now, duration=0)
                )


def queue_again(run: RunRow) -> None:
    """Queue a run that has ended, as a clear does, unless it has changed since it was read."""
    statement = (
        update(DagRun)
        .where(DagRun.dag_id == run.dag_id, DagRun.run_id == run.run_id, DagRun.state == run.state)
        .values(**_QUEUED)
    )
    with create_session() as session:
        session.connection().execute(statement)


def was_marked(dag_id: str, run_id: str, task_id: str, since: float) -> bool:
    """Return whether the audit log has a request to set the task's state, or its run's, after that time."""
    return _was_asked(_MARKS, dag_id, run_id, task_id, since)


def _was_asked(events: Collection[str], dag_id: str, run_id: str, task_id: str | None, since: float) -> bool:
    query = select(Log.id).where(
        Log.event.in_(events),
        Log.dag_id.in_((dag_id, "~")),
        or_(Log.run_id.is_(None), Log.run_id.in_((run_id, "~"))),
        or_(Log.task_id.is_(None), Log.task_id == task_id),
        Log.dttm >= datetime.fromtimestamp(since, UTC),
    )
    with create_session() as session:
        return session.scalar(query.limit(1)) is not None


def was_deleted(dag_id: str, run_id: str, since: float) -> bool:
    """Return whether the audit log has a request to delete the run, or its DAG, after that time."""
    return _was_asked(_DELETIONS, dag_id, run_id, None, since)


def take_back(dag_id: str, run_id: str, task: TaskRow) -> None:
    """Let a task that Airflow ended by mistake be tried again, and those that failed on its account.

    The scheduler fails again any of them that has another reason to.
    """
    ti = TaskInstance
    mistaken = (ti.task_id == task.task_id) & (ti.state == task.state) & (ti.try_number == task.try_number)
    ended = (DagRun.dag_id == dag_id, DagRun.run_id == run_id, DagRun.state.in_(("success", "failed")))
    with create_session() as session:
        session.connection().execute(
            update(ti)
            .where(ti.dag_id == dag_id, ti.run_id == run_id, or_(mistaken, ti.state == "upstream_failed"))
            .values(state=None)
        )
        session.connection().execute(update(DagRun).where(*ended).values(**_QUEUED))


def silent_tasks(dag_ids: Collection[str], seconds: float) -> list[tuple[str, str]]:
    """Return the DAG and the id of each task that should have a process and has sent no heartbeat lately."""
    ti = TaskInstance
    query = select(ti.dag_id, ti.task_id).where(ti.dag_id.in_(dag_ids), *_silent_for(seconds))
    with create_session() as session:
        return [(row.dag_id, row.task_id) for row in session.execute(query)]


def expire(dag_id: str, task_id: str, seconds: float) -> None:
    """Backdate a silent task's heartbeat, so that the scheduler gives it up as it would after its timeout."""
    ti = TaskInstance
    statement = (
        update(ti)
        .where(ti.dag_id == dag_id, ti.task_id == task_id, *_silent_for(seconds))
        .values(last_heartbeat_at=_EXPIRED)
    )
    with create_session() as session:
        session.connection().execute(statement)


def end_other_schedulers() -> None:
    """Record that every earlier scheduler is dead, so that the new one takes up their tasks at once."""
    statement = (
        update(Job).where(Job.job_type == "SchedulerJob", Job.state == "running").values(state="failed")
    )
    with create_session(scoped=False) as session:
        session.connection().execute(statement)


def set_task_notes(dag_id: str, run_id: str, notes: Mapping[str, str]) -> None:
    """Make these our notes on the run's tasks, by id, and remove our others. A person's note stays."""
    ti, note = TaskInstance, TaskInstanceNote
    query = (
        select(ti.task_id, ti.id, note.ti_id, note.user_id, note.content)
        .outerjoin(note, note.ti_id == ti.id)
        .where(ti.dag_id == dag_id, ti.run_id == run_id)
    )
    with create_session() as session:
        changes = [
            (key, text)
            for task_id, key, has_note, author, content in session.execute(query)
            if (author == _AUTHOR or not has_note)
            and (text := notes.get(task_id, "")[:_NOTE_LENGTH]) != (content or "")
        ]
    for start in range(0, len(changes), _IDS_AT_ONCE):
        some = dict(changes[start : start + _IDS_AT_ONCE])
        # A task that is cleared meanwhile gets another id, and its note the next time.
        with suppress(IntegrityError), create_session() as session:
            session.connection().execute(delete(note).where(note.ti_id.in_(some), note.user_id == _AUTHOR))
            if rows := [
                {"ti_id": key, "user_id": _AUTHOR, "content": text} for key, text in some.items() if text
            ]:
                session.connection().execute(insert(note), rows)


def set_run_note(dag_id: str, run_id: str, text: str) -> None:
    """Make this our note on the run, or remove ours if it is empty. It follows a person's own note."""
    with create_session() as session:
        query = select(DagRun.id).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id)
        if (key := session.scalar(query)) is None:
            return
        note = session.get(DagRunNote, key)
        old = (note and note.content) or ""
        new = (old.partition(_OUR_PART)[0] + (text and _OUR_PART + text))[:_NOTE_LENGTH]
        if note and new != old:
            note.content = new or None
        elif new != old:
            session.connection().execute(insert(DagRunNote).values(dag_run_id=key, content=new))


def with_tables(probe: AirflowProbe) -> AirflowProbe:
    """Return the probe with what the database says of pools, DAGs and services."""
    dags = select(DagModel.dag_id, DagModel.is_paused).where(~DagModel.is_stale)
    errors = select(ParseImportError.filename, ParseImportError.stacktrace)
    with create_session() as session:
        jobs = {name: most_recent_job(kind, session=session) for name, kind in _SERVICE_JOBS.items()}
        return replace(
            probe,
            pools={row.pool: row.slots for row in session.execute(select(Pool.pool, Pool.slots))},
            dags={row.dag_id: row.is_paused for row in session.execute(dags)},
            import_errors={row.filename: row.stacktrace for row in session.execute(errors)},
            beating=tuple(name for name, job in jobs.items() if job and job.is_alive()),
        )


def make_pools(pools: Mapping[str, tuple[int, str]]) -> None:
    for name, (slots, description) in pools.items():
        Pool.create_or_update_pool(name, slots, description, include_deferred=False)


def _silent_for(seconds: float) -> tuple[ColumnElement[bool], ...]:
    since = datetime.now(UTC) - timedelta(seconds=seconds)
    beaten = TaskInstance.last_heartbeat_at
    return TaskInstance.state.in_(("running", "restarting")), beaten < since, beaten > _EXPIRED


def _runs(*conditions: ColumnElement[bool]) -> list[RunRow]:
    query = select(
        DagRun.dag_id,
        DagRun.run_id,
        DagRun.state,
        DagRun.conf,
        DagModel.is_paused,
        DagRun.triggering_user_name,
    ).join(DagModel, DagModel.dag_id == DagRun.dag_id)
    with create_session() as session:
        return [RunRow(*row) for row in session.execute(query.where(*conditions))]
