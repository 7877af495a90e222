"""Stopping the jobs whose tasks a person has cleared or marked, also while they wait in Slurm's queue."""

from collections.abc import Collection, Iterable

from sweepflow.airflow.dispatcher.tables import TaskRow
from sweepflow.campaign.actions import withdraw
from sweepflow.campaign.board import Campaign
from sweepflow.store.records import Run, Stop


def enforce(campaign: Campaign, tasks: Iterable[TaskRow], running: Collection[str]) -> None:
    experiment, tickets = campaign.experiment, campaign.experiment.tickets()
    for task in (task for task in tasks if task.task_id in running or task.task_id in tickets):
        if task.state == "running":
            continue
        folder, ticket = experiment.folder(task.task_id), tickets.get(task.task_id)
        record = folder.record()
        if record.running and (last := record.last):
            if why := _meant(task, campaign.run, last.run_id, last.max_tries, last.started):
                folder.ask_to_stop(last, why)
        elif ticket and not ticket.stop:
            why = _meant(task, campaign.run, ticket.run_id, ticket.max_tries, ticket.sent)
            if why and not ticket.is_spent(record):
                withdraw(experiment, [task.task_id], why)


def _meant(task: TaskRow, run: Run, run_id: str, max_tries: int, since: float) -> Stop | None:
    """Airflow's own troubles lead to a retry. Only a person ends a task while it has retries left.

    The last three describe the try that started or sent the job.
    """
    ours = run_id == run.id
    if (ours and max_tries > task.max_tries) or (not ours and since > run.started):
        return None
    if task.state == "restarting" or (ours and task.max_tries > max_tries):
        return "cleared"
    if task.state == "success":
        return "marked success"
    if (task.state == "failed" and task.try_number <= task.max_tries) or (ours and task.state == "skipped"):
        return "marked failed"
    return None
