"""Sending scripts, with a ticket for each job written first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sweepflow.backends.slurm import client
from sweepflow.backends.slurm.scripts import Script, dependency
from sweepflow.errors import ServiceError
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import locked, write_text
from sweepflow.store.tickets import Ticket

# Tickets are written for this many scripts at a time, since each writing takes the whole file.
_AT_A_TIME = 50
# Each job's own script says which GPUs it gets.
_ABOUT_GPUS = ("CUDA_VISIBLE_DEVICES", "SBATCH_GRES", "SBATCH_GPU")
# Tells an allocation that its jobs had tickets, so that one without is not to run any more.
TICKETED_VARIABLE = "SWEEPFLOW_TICKETED"


class NotAllSent(ServiceError):
    def __init__(self, cause: ServiceError, script: Path, ids: Sequence[str]) -> None:
        super().__init__(f"Slurm did not take {script}: {cause.message}", cause.fix)
        # Of the scripts before it.
        self.ids = ids
        self.is_final = isinstance(cause, client.Refused)


def send(
    experiment: Experiment, scripts: Sequence[Script], blank: Ticket, env: Mapping[str, str], folder: Path
) -> list[str]:
    """Slurm's id for each script. `blank` has what all of the tickets share."""
    env = {name: value for name, value in env.items() if not name.startswith(_ABOUT_GPUS)}
    with locked(experiment.sending_lock, shared=True):
        blank = replace(blank, site=client.cluster_name())
        return _send(experiment, scripts, blank, env | {TICKETED_VARIABLE: "1"}, folder)


def _send(
    experiment: Experiment, scripts: Sequence[Script], blank: Ticket, env: Mapping[str, str], folder: Path
) -> list[str]:
    ids: list[str] = []
    for start in range(0, len(scripts), _AT_A_TIME):
        some = scripts[start : start + _AT_A_TIME]
        with experiment.changing_tickets() as tickets:
            tickets.update(pair for script in some for pair in _tickets(script, blank, ""))
        # A script that got no answer keeps its tickets, and polling finds out whether Slurm has it.
        unsent = list(some)
        try:
            for script in some:
                file = folder / script.file_name
                write_text(file, script.text, durable=False, mode=0o777)
                script.logs.mkdir(parents=True, exist_ok=True)
                unsent.remove(script)
                waits = dependency(script.batch.before, ids.__getitem__)
                ids.append(client.submit(file, (*script.arguments, *waits), env))
        except ServiceError as error:
            if isinstance(error, client.Refused):
                unsent.append(script)
            raise NotAllSent(error, file, ids) from None
        finally:
            _note(experiment, blank, dict(zip(some, ids[start:], strict=False)), unsent)
    return ids


def _note(
    experiment: Experiment, blank: Ticket, sent: Mapping[Script, str], unsent: Sequence[Script]
) -> None:
    with experiment.changing_tickets() as tickets:
        for script, slurm_id in sent.items():
            for job, ticket in _tickets(script, blank, slurm_id):
                if job in tickets and tickets[job].token == ticket.token:
                    tickets[job] = replace(ticket, stop=tickets[job].stop)
        for job in (each.id for script in unsent for each in script.batch.jobs):
            tickets.pop(job, None)


def _tickets(script: Script, blank: Ticket, slurm_id: str) -> Iterator[tuple[str, Ticket]]:
    for number, bundle in enumerate(script.batch.bundles):
        element = number if script.batch.is_array else None
        ticket = replace(blank, token=script.token, element=element, reason="being sent to Slurm")
        if slurm_id:
            whole = slurm_id if element is None else f"{slurm_id}_{element}"
            ticket = replace(
                ticket, id=whole, reason=f"Slurm's job {whole}", errors=str(script.errors(whole))
            )
        yield from ((job.id, replace(ticket, fingerprint=job.fingerprint)) for job in bundle)
