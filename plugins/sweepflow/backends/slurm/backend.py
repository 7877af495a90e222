"""Slurm as a back end, for `submit --to slurm` and for `backend: slurm` under Airflow."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sweepflow.backends.base import Backend, Refused, SubmitOptions, Terminal
from sweepflow.backends.handover import Handover
from sweepflow.backends.slurm import client
from sweepflow.backends.slurm.backlog import backlog_of, release
from sweepflow.backends.slurm.batches import Batch, batches_of
from sweepflow.backends.slurm.feeder import feed, start_feeder
from sweepflow.backends.slurm.polling import poll
from sweepflow.backends.slurm.resources import has_part_of_a_gpu, resources_of, settings_of, warning_of
from sweepflow.backends.slurm.scripts import BatchScript, ScriptWriter, submitter, time_limit
from sweepflow.backends.slurm.sending import NotAllSent, send, tickets_of
from sweepflow.catalog.registry import cache_plan
from sweepflow.errors import ServiceError, UsageError
from sweepflow.guard.environment import inheritable
from sweepflow.plan import Job, Plan
from sweepflow.state.graph import upstream
from sweepflow.state.task import TaskContext
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import write_text
from sweepflow.store.records import Run, Ticket
from sweepflow.store.requests import add_request, read_requests
from sweepflow.store.snapshots import join_run
from sweepflow.util.words import count, some

# A job that gets into Slurm's queue lets this many try next, so that much room is filled quickly.
_FOLLOWERS = 2


class SlurmBackend(Backend):
    replaces_outdated = True

    def submit(self, handover: Handover, options: SubmitOptions, terminal: Terminal) -> None:
        name = handover.experiment.name
        folder = (options.out or handover.experiment.cluster_files).absolute()
        waiting = backlog_of(handover.run_state.inputs.tickets)
        with_slurm = tuple(job for job in handover.away if job not in waiting)
        for jobs, state in ((handover.done, "done"), (with_slurm, "with Slurm")):
            if jobs:
                terminal.remark(f"Not sent again, being {state} already: {count(len(jobs), 'job')}.")
        if handover.recalled:
            terminal.remark(f"Out of date in Slurm's queue, and taken back: {some(handover.recalled, 8)}.")
        if not handover.jobs:
            if not options.dry_run:
                handover.recall()
            if waiting and not options.dry_run:
                return _send_the_rest(terminal, handover, folder)
            return terminal.say("There is nothing to send.")
        submission = Submission.of(handover, dry_run=options.dry_run)
        scripts = submission.scripts
        for note in submission.unhonoured():
            terminal.remark(f"On Slurm {note}.")
        if options.dry_run and options.out is None:
            texts = {script.file_name: script.text for script in scripts} | {"submit.sh": submitter(scripts)}
            return terminal.say("\n".join(f"# {file}\n{text}" for file, text in texts.items()))
        if options.dry_run:
            submission.write(folder)
            _print_scripts(terminal, scripts, ["-"] * len(scripts))
            return terminal.say(f"Nothing was sent. {folder / 'submit.sh'} would send {_jobs_in(scripts)}.")
        try:
            ids = submission.send(folder)
        except NotAllSent as error:
            _print_scripts(terminal, scripts, error.ids)
            raise ServiceError(f"{error.message}\n{_so_far(scripts, error.ids, name)}", error.fix) from None
        _print_scripts(terminal, scripts, ids)
        if len(ids) < len(scripts):
            return _send_the_rest(terminal, handover, folder)
        return terminal.say(
            f"Sent {_jobs_in(scripts)}; the scripts are in {folder}. `sweepflow status {name}` follows them."
        )

    def poll(self, experiment: Experiment, *, at_once: bool = False) -> None:
        poll(experiment.home, at_once=at_once)

    def submit_job(self, job: Job, context: TaskContext, env: Mapping[str, str]) -> str:
        inputs, plan = context.inputs, context.head.plan
        experiment, earlier = inputs.experiment, inputs.tickets.get(job.id)
        if earlier and earlier.stop:
            with suppress(ServiceError):
                self.poll(experiment, at_once=True)
        batch = Batch(((job,),), resources_of(job, plan), before=())
        script = ScriptWriter(experiment, plan, context.cached_plan.key, env).script(batch)
        ticket = Ticket(
            "slurm",
            script.token,
            inputs.run.id,
            context.cached_plan.key,
            time.time(),
            generation=context.generation,
            redo=inputs.is_retried(job.id) or inputs.run.request.redo_done,
            limits=batch.resources.limits,
            priority=job.priority,
        )
        try:
            ids = send(experiment, [script], ticket, env, experiment.cluster_files)
        except ServiceError as error:
            if isinstance(error, Refused) or (isinstance(error, NotAllSent) and error.is_final):
                raise
            return f"{error.message}. It is sent again if Slurm turns out not to have it"
        if not ids:
            return "Slurm cannot take the job just now. It is sent later, unless Slurm turns out to have it"
        with experiment.changing_tickets() as tickets:
            release(tickets, ticket.limits, _FOLLOWERS)
        notes = "".join(f". On Slurm {note}" for note in _gpu_notes(job, plan))
        return f"Sent {experiment.cluster_files / script.file_name} as Slurm's job {ids[0]}{notes}"


def _gpu_notes(job: Job, plan: Plan) -> Iterator[str]:
    """Yield what the job asks of its GPUs that Slurm cannot give."""
    if job.share and not settings_of(job, plan).get("shards") and not has_part_of_a_gpu(job, plan):
        yield "a share of a GPU takes a whole one; if the cluster has shards, say how many with `shards`"
    if job.gpu_memory:
        yield "`gpu_memory` chooses no card and no share; name a kind of card with `gres` or `constraint`"


def _send_the_rest(terminal: Terminal, handover: Handover, folder: Path) -> None:
    experiment = handover.experiment
    feeder = _take_over_backlog(handover, folder)
    tickets = experiment.tickets()
    waiting = backlog_of(tickets)
    terminal.say(
        f"Slurm has {count(sum(bool(ticket.id) for ticket in tickets.values()), 'job')} of {experiment.name}."
    )
    if waiting:
        terminal.remark(f"{some(list(waiting), 8)}: {next(iter(waiting.values())).reason}")
        terminal.say(
            f"Process {feeder} stays on this machine to send the other {count(len(waiting), 'job')}."
        )
    terminal.say(f"The scripts are in {folder}. `sweepflow status {experiment.name}` follows the jobs.")


def _print_scripts(terminal: Terminal, scripts: Sequence[BatchScript], ids: Sequence[str]) -> None:
    rows = [
        (slurm_id, script.name, len(script.batch.jobs), _shape(script), _limit(script))
        for script, slurm_id in zip(scripts, ids, strict=False)
    ]
    if rows:
        terminal.print_table(("Slurm id", "name", "jobs", "as", "time limit"), rows, right=(2,))


def _shape(script: BatchScript) -> str:
    return f"an array of {len(script.batch.bundles)}" if script.batch.is_array else "one job"


def _limit(script: BatchScript) -> str:
    resources = script.batch.resources
    if resources.minutes:
        return time_limit(resources.minutes)
    return dict(resources.options).get("time") or "the partition's"


def _jobs_in(scripts: Sequence[BatchScript]) -> str:
    return count(sum(len(script.batch.jobs) for script in scripts), "job")


def _so_far(scripts: Sequence[BatchScript], ids: Sequence[str], name: str) -> str:
    if not ids:
        return "Nothing was queued."
    return (
        f"Already queued: {_jobs_in(scripts[: len(ids)])}, as Slurm's {some(ids, 20)}. "
        f"The same command sends the rest, and `sweepflow cancel {name}` takes these back."
    )


@dataclass(frozen=True)
class Submission:
    """The scripts of one `submit`, rendered and then sent."""

    handover: Handover
    plan_key: str
    scripts: Sequence[BatchScript]

    @classmethod
    def of(cls, handover: Handover, *, dry_run: bool) -> "Submission":
        experiment, plan = handover.experiment, handover.compiled.plan
        cached_plan = cache_plan(experiment.home, handover.compiled)
        # A script can be sent by hand at any later time.
        cached_plan.pin()
        key = cached_plan.key
        batches = batches_of(
            handover.jobs, plan, _away(handover, dry_run=dry_run), _array_size(guess=dry_run)
        )
        return cls(handover, key, list(map(ScriptWriter(experiment, plan, key, os.environ).script, batches)))

    def unhonoured(self) -> Iterator[str]:
        """Yield what the file asks for that only sweepflow's own queue does."""
        plan, jobs = self.handover.compiled.plan, self.handover.jobs
        if plan.reservations:
            yield "reservations are left out, since Slurm chooses the GPUs"
        if (plan.max_parallel or plan.entry_max_parallel) and len(self.scripts) > 1:
            yield "`max_parallel` holds within each array only"
        if plan.order == "packed" or len({job.priority for job in jobs}) > 1:
            yield "jobs are sent in order of priority, and Slurm decides when each starts"
        if plan.notify:
            yield "`notify` needs Airflow; Slurm has `mail-type` and `mail-user`"
        if any(job.preemptible for job in jobs):
            yield "`preemptible` does nothing; the cluster's partitions and QOS decide that"
        yield from dict.fromkeys(note for job in jobs for note in _gpu_notes(job, plan))
        warnings = (warning_of(job, settings_of(job, plan)) for job in jobs)
        if any(warning and not warning.requeue for warning in warnings):
            yield "`signal` only warns a job; with `requeue: true` it is also stopped and queued again"

    def write(self, folder: Path) -> None:
        for script in self.scripts:
            write_text(folder / script.file_name, script.text, durable=False, mode=0o777)
        write_text(folder / "submit.sh", submitter(self.scripts), durable=False, mode=0o777)

    def send(self, folder: Path) -> list[str]:
        """Return Slurm's id for each script that it took. The jobs of the others go to the backlog."""
        handover = self.handover
        _require_secrets(handover)
        experiment, snapshot = handover.experiment, handover.compiled.plan.snapshot
        run = handover.open_run()
        handover.recall()
        add_request(experiment, run.id, "retry", _ended_in(run, handover))
        if snapshot:
            join_run(experiment, run.id, snapshot, [job.id for job in handover.jobs], renew=True)
        blank = Ticket("slurm", "", run.id, self.plan_key, time.time())
        if waiting := next(iter(backlog_of(experiment.tickets()).values()), None):
            # These may need jobs that Slurm does not have yet, and must not overtake them.
            blank = replace(blank, site=waiting.site, send_after=time.time())
            with experiment.changing_tickets() as tickets:
                for script in self.scripts:
                    for job, ticket in tickets_of(script, blank, ""):
                        tickets[job] = replace(ticket, reason=waiting.reason)
            return []
        return send(experiment, self.scripts, blank, inheritable(os.environ), folder)


def _take_over_backlog(handover: Handover, folder: Path) -> int | None:
    """Send what Slurm takes of the backlog, and start a feeder for any rest. Return its process id.

    All of it goes with this shell's environment and this plan, in which an edited job was taken back.
    """
    experiment = handover.experiment
    if not backlog_of(experiment.tickets()):
        return None
    _require_secrets(handover)
    key = cache_plan(experiment.home, handover.compiled).key
    with experiment.changing_tickets() as tickets:
        tickets.update({job: replace(ticket, plan=key) for job, ticket in backlog_of(tickets).items()})
    env = inheritable(os.environ)
    feed(experiment, env, folder)
    return start_feeder(experiment, env, folder) if backlog_of(experiment.tickets()) else None


def _ended_in(run: Run, handover: Handover) -> Iterator[str]:
    """Yield the jobs to be sent that have had their turn in this run already."""
    requests = read_requests(handover.experiment, run.id)
    for job in handover.jobs:
        last = handover.run_state.inputs.record(job.id).last
        if requests[job.id].ending or (last and last.run_id == run.id and not last.succeeded):
            yield job.id


def _require_secrets(handover: Handover) -> None:
    waiting = backlog_of(handover.experiment.tickets())
    jobs = [*handover.jobs, *(job for job in handover.compiled.plan.jobs if job.id in waiting)]
    if unset := sorted({name for job in jobs for name in job.secrets.values()} - set(os.environ)):
        raise UsageError(f"the secret {unset[0]} is not set", f"export {unset[0]} before `sweepflow submit`")


def _away(handover: Handover, *, dry_run: bool) -> dict[str, str]:
    tickets = handover.run_state.inputs.tickets
    awaited = {before for job in handover.jobs for before in upstream(job)}
    for job in awaited.intersection(handover.away):
        # Jobs behind the backlog join it, and get their scripts when they are sent.
        if job not in tickets or not (tickets[job].id or (tickets[job].send_after and not dry_run)):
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
