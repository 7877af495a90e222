"""Starting a task before the jobs that it waits for have ended, so that its own job follows them at once."""

import time
from collections.abc import Iterator, Sequence

from sweepflow.airflow.clears import TaskRow
from sweepflow.scheduler.loop import Decision
from sweepflow.state.graph import upstream
from sweepflow.store.experiment import Experiment
from sweepflow.store.folder import journal_of
from sweepflow.store.grants import GrantStore, key_of
from sweepflow.store.record_cache import RecordCache
from sweepflow.store.wakeup import DirWatcher

_LONGEST_SECONDS = 30.0
# How long a task goes on waiting once the dispatcher no longer expects its job to start soon.
_UNCALLED_SECONDS = 3.0
_POLL_SECONDS = 0.1


def to_schedule(decision: Decision, tasks: Sequence[TaskRow]) -> Iterator[TaskRow]:
    """Yield the tasks to start that Airflow would hold back until the running tasks before them end."""
    context, states = decision.run_state.context, {task.task_id: task.state for task in tasks}
    if decision.placed is None or context.on_cluster or context.machine.kind == "workers":
        return
    due = (decision.staged | decision.placed.keys()) - decision.running
    for task in tasks:
        if task.task_id in due and task.state in (None, "up_for_reschedule"):
            before = {states.get(each) for each in upstream(context.by_id[task.task_id])}
            if "running" in before and before <= {"running", "success"}:
                yield task


def await_end(experiment: Experiment, job: str, before: Sequence[str]) -> bool:
    """Wait until none of the jobs `before` runs. Return False if the job is not about to start after all."""
    grant_store, key = GrantStore(experiment.home), key_of(experiment.name, job)
    records, watcher = RecordCache(experiment), DirWatcher()
    watcher.on_append(journal_of(experiment.path))
    began = called = time.monotonic()
    while any(records[each].running for each in before):
        now = time.monotonic()
        called = now if key in grant_store.grants().staged else called
        if now - called > _UNCALLED_SECONDS or now - began > _LONGEST_SECONDS:
            return False
        watcher.wait(_POLL_SECONDS)
        records.refresh()
    return True
