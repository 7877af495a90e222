"""Stopping the jobs whose tasks a person has cleared or marked."""

from collections.abc import Collection, Iterable

from sweepflow.airflow.dispatcher.tables import TaskRow
from sweepflow.campaign.board import Campaign
from sweepflow.store.records import Attempt, Run, Stop


def enforce(campaign: Campaign, tasks: Iterable[TaskRow], running: Collection[str]) -> None:
    for task in (task for task in tasks if task.task_id in running):
        if task.state == "running":
            continue
        folder = campaign.experiment.folder(task.task_id)
        record = folder.record()
        if record.running and (why := _meant(task, record.attempts[-1], campaign.run)):
            folder.ask_to_stop(record.attempts[-1], why)


def _meant(task: TaskRow, attempt: Attempt, run: Run) -> Stop | None:
    """Airflow's own troubles lead to a retry. Only a person ends a task while it has retries left."""
    ours = attempt.run_id == run.id
    if (ours and attempt.max_tries > task.max_tries) or (not ours and attempt.started > run.started):
        return None
    if task.state == "restarting" or (ours and task.max_tries > attempt.max_tries):
        return "cleared"
    if task.state == "success":
        return "marked success"
    if (task.state == "failed" and task.try_number <= task.max_tries) or (ours and task.state == "skipped"):
        return "marked failed"
    return None
