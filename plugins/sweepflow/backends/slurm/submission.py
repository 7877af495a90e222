"""`submit --to slurm`: a whole hand-over, rendered and then sent."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweepflow.backends.handover import Handover
from sweepflow.backends.slurm import client
from sweepflow.backends.slurm.batches import batches_of
from sweepflow.backends.slurm.polling import poll
from sweepflow.backends.slurm.scripts import Script, Writer, submitter
from sweepflow.backends.slurm.sending import send
from sweepflow.campaign import actions
from sweepflow.campaign.graph import upstream
from sweepflow.campaign.snapshots import join_run
from sweepflow.catalog.adoption import cache_plan
from sweepflow.errors import ServiceError, UsageError
from sweepflow.guard.environment import inheritable
from sweepflow.store.files import write_text
from sweepflow.store.records import AIRFLOW_RETRIES
from sweepflow.store.tickets import Ticket


@dataclass(frozen=True)
class Submission:
    handover: Handover
    plan_key: str
    scripts: Sequence[Script]

    @classmethod
    def of(cls, handover: Handover, *, dry_run: bool) -> "Submission":
        experiment, plan = handover.experiment, handover.compiled.plan
        key = cache_plan(experiment.home, handover.compiled).key
        batches = batches_of(handover.jobs, plan, _away(handover), _array_size(guess=dry_run))
        return cls(handover, key, list(map(Writer(experiment, plan, key, os.environ).script, batches)))

    def unhonoured(self) -> Iterator[str]:
        """What the file asks for that only sweepflow's own queue does."""
        plan = self.handover.compiled.plan
        if plan.reservations:
            yield "reservations are left out, since Slurm chooses the GPUs"
        if plan.max_parallel and len(self.scripts) > 1:
            yield "`max_parallel` holds within each array only"
        if plan.order == "packed" or len({job.priority for job in self.handover.jobs}) > 1:
            yield "jobs are sent in order of priority, and Slurm decides when each starts"
        if plan.notify:
            yield "`notify` needs Airflow; Slurm has `mail-type` and `mail-user`"

    def write(self, folder: Path) -> None:
        for script in self.scripts:
            write_text(folder / script.file_name, script.text, durable=False, mode=0o777)
        write_text(folder / "submit.sh", submitter(self.scripts), durable=False, mode=0o777)

    def send(self, folder: Path) -> list[str]:
        handover = self.handover
        if unset := sorted(
            {name for job in handover.jobs for name in job.secrets.values()} - set(os.environ)
        ):
            raise UsageError(
                f"the secret {unset[0]} is not set", f"export {unset[0]} before `sweepflow submit`"
            )
        experiment, snapshot = handover.experiment, handover.compiled.plan.snapshot
        run = handover.open_run()
        recall(handover)
        actions.reopen(experiment, run.id, handover.jobs)
        # As for a task that was cleared: its retries count afresh, and it gets the source as it is now.
        max_tries = AIRFLOW_RETRIES + run.additions
        if snapshot:
            join_run(experiment, run.id, snapshot, [job.id for job in handover.jobs], max_tries)
        blank = Ticket("slurm", "", run.id, self.plan_key, time.time(), max_tries=max_tries)
        return send(experiment, self.scripts, blank, inheritable(os.environ), folder)


def recall(handover: Handover) -> None:
    if handover.recalled:
        actions.withdraw(handover.experiment, handover.recalled, "cleared")
        poll(handover.experiment.home, at_once=True)


def _away(handover: Handover) -> dict[str, str]:
    tickets = handover.board.facts.tickets
    awaited = {before for job in handover.jobs for before in upstream(job)}
    for job in awaited.intersection(handover.away):
        if job not in tickets or not tickets[job].id:
            raise UsageError(
                f"Slurm cannot wait for {job}, which it does not know", "submit again once it has ended"
            )
    return {job: tickets[job].id for job in handover.away if job in tickets and tickets[job].id}


def _array_size(*, guess: bool) -> int:
    try:
        return client.most_in_an_array()
    except ServiceError as error:
        if guess:
            return client.USUAL_ARRAY_SIZE
        raise ServiceError(error.message, error.fix or "see that `sinfo` works here") from None
