"""Runs each job of an allocation in turn, under a guard, on the GPUs that Slurm gave."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sweepflow.backends.base import feeding_lock
from sweepflow.backends.slurm import client
from sweepflow.backends.slurm.backlog import backlog_of, feeder_lock
from sweepflow.backends.slurm.feeder import feed
from sweepflow.backends.slurm.polling import poll
from sweepflow.backends.slurm.requeueing import TimeLimit
from sweepflow.backends.slurm.resources import settings_of, warning_of
from sweepflow.backends.slurm.sending import TICKETED_VARIABLE
from sweepflow.catalog.plans import CachedPlan
from sweepflow.errors import ServiceError, SweepflowError
from sweepflow.guard.assignment import Assignment
from sweepflow.guard.attempt import Guard
from sweepflow.guard.environment import inheritable
from sweepflow.guard.tree import Signals
from sweepflow.guard.verdict import overrule
from sweepflow.plan import Job
from sweepflow.resources.inventory import granted_machine
from sweepflow.resources.leases import Lease
from sweepflow.state.best import results_used
from sweepflow.state.graph import upstream
from sweepflow.state.late import late_values
from sweepflow.state.observe import is_written
from sweepflow.state.staleness import why_stale
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import GLANCE, is_locked, lock_if_free, try_lock
from sweepflow.store.records import Ticket
from sweepflow.store.requests import read_requests
from sweepflow.store.snapshots import join_run


class AllocationRunner:
    def __init__(self, cached_plan: CachedPlan, token: str) -> None:
        self._cached_plan, self._token, self._head = cached_plan, token, cached_plan.head()
        self._experiment = Experiment(cached_plan.home, self._head.plan.name)
        self._signals, self._was_ticketed = Signals(), os.environ.pop(TICKETED_VARIABLE, None)
        array, element = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
        self._id = f"{array}_{element}" if array else os.environ.get("SLURM_JOB_ID", "")
        self._limit = TimeLimit(self._id, self._signals)

    def run(self, jobs: list[str]) -> bool:
        """Run the jobs, and return whether all of them are done."""
        done = []
        for job in filter(None, map(self._cached_plan.job, jobs)):
            self._limit.watch(
                self._experiment.folder(job.id), warning_of(job, settings_of(job, self._head.plan))
            )
            try:
                done.append(not (self._signals.terminated or self._limit.is_requeued) and self._run_one(job))
            except SweepflowError as error:
                print(f"sweepflow: {job.id} is not run: {error.in_one_line()}", file=sys.stderr, flush=True)
                done.append(False)
        tickets = self._experiment.tickets()
        if all(job in tickets and tickets[job].stop for job in jobs):
            # So that Slurm shows it as cancelled, and mails nobody about a failure.
            with suppress(ServiceError):
                client.cancel([self._id])
        elif self._limit.is_up and any(self._is_unfinished(job) for job in jobs):
            self._limit.requeue()
        elif not self._signals.terminated:
            self._stand_in_for_the_feeder()
        return done == [True] * len(jobs)

    def _is_unfinished(self, job: str) -> bool:
        ticket = self._experiment.tickets().get(job)
        if ticket is None or ticket.token != self._token or ticket.stop:
            return False
        return not ticket.is_spent(self._experiment.folder(job).record())

    def _stand_in_for_the_feeder(self) -> None:
        """Send from the backlog if its feeder has gone, as login nodes are apt to end such processes."""
        experiment = self._experiment
        waiting = next(iter(backlog_of(experiment.tickets()).values()), None)
        if waiting is None or self._is_airflows(waiting) or is_locked(feeder_lock(experiment)):
            return
        with suppress(OSError, SweepflowError):
            poll(experiment.home, at_once=True)
            with lock_if_free(feeding_lock(experiment), GLANCE) as held:
                if held:
                    feed(experiment, os.environ, experiment.cluster_files)

    def _run_one(self, job: Job) -> bool:
        folder = self._experiment.folder(job.id)
        if (lock := try_lock(folder.lock, GLANCE)) is None:
            raise SweepflowError("it is running elsewhere")
        try:
            ticket = self._ticket(job)
            # What Slurm queued again after the loss of a node is still on record as running.
            overrule(folder, job, "interrupted", None)
            self._limit.review_earlier_round(folder, job)
            if self._limit.restarts and ticket.is_spent(folder.record()):
                # A bundle is requeued as a whole, and a script may requeue itself whatever its verdict.
                return bool(folder.record().result)
            while self._is_due(job, ticket):
                assignment = self._assignment(job, ticket)
                guard = Guard(assignment, self._signals)
                # The job holds its lock too, so that it is not started beside itself if its guard is killed.
                guard.begin(Lease(assignment.machine.gpus, ()), lock)
                guard.run(partial(self._limit.review, job))
                if self._limit.is_requeued:
                    break
                # Under Airflow a retry is a new submission, with a whole time limit of its own.
                if self._signals.terminated or self._is_airflows(ticket) or ticket.is_spent(folder.record()):
                    break
                ticket = self._ticket(job)
        finally:
            os.close(lock)
        return bool(folder.record().result)

    def _ticket(self, job: Job) -> Ticket:
        ticket = self._experiment.tickets().get(job.id) or self._ticket_for_a_script_sent_by_hand(job)
        if ticket.token != self._token:
            raise SweepflowError(f"it has been sent again, as Slurm's job {ticket.id}")
        if ticket.stop:
            raise SweepflowError(f"it was {ticket.stop}")
        return ticket

    def _ticket_for_a_script_sent_by_hand(self, job: Job) -> Ticket:
        if self._was_ticketed:
            raise SweepflowError("it was taken back")
        run = self._experiment.latest_run()
        ticket = Ticket(
            "slurm", self._token, run.id if run else "", self._cached_plan.key, time.time(), self._id
        )
        with self._experiment.changing_tickets() as tickets:
            return tickets.setdefault(job.id, ticket)

    def _is_due(self, job: Job, ticket: Ticket) -> bool:
        folder = self._experiment.folder(job.id)
        last = folder.record().last
        counts = last and last.succeeded and (last.ticket == ticket.token or not ticket.redo)
        if (
            last
            and last.freed
            and last.ticket != ticket.token
            and (run := self._experiment.run(ticket.run_id))
        ):
            counts = counts and job.id not in run.remake
        if last and counts and not why_stale(job, last, folder.path, self._result, os.environ):
            print(f"sweepflow: {job.id} is done already", flush=True)
            return False
        for need in filter(None, map(self._cached_plan.job, job.needs)):
            # Under Airflow a job is sent only once it may start, and then one of these may be pruned.
            if not (need.allow_failure or need.setting or self._result(need.id)):
                raise SweepflowError(f"it needs {need.id}, which is not done")
        for gate in job.gates:
            lasts = (self._experiment.folder(producer).record().last for producer in gate.producers)
            done = [last for last in lasts if last and last.succeeded]
            if (gate.producers and not done) or not is_written(gate, job, os.environ, done):
                raise SweepflowError(f"it waits for {gate.path}, which was not written")
        return True

    def _assignment(self, job: Job, ticket: Ticket) -> Assignment:
        plan, experiment = self._head.plan, self._experiment
        if unset := [name for name in job.secrets.values() if name not in os.environ]:
            raise SweepflowError(f"the secret {unset[0]} is not set")
        inherited = inheritable(os.environ, self._head.secrets) | {
            "SWEEPFLOW_SRUN": "srun --kill-on-bad-exit=1"
        }
        if cpus := inherited.get("SLURM_CPUS_PER_TASK"):
            # Some releases of srun do not take it over from sbatch.
            inherited["SRUN_CPUS_PER_TASK"] = cpus
        if settings_of(job, plan).get("gres") is False:
            # Slurm was asked for no GPUs, so it names none: the job has the node's first.
            inherited.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(job.gpus))))
        late, used = None, {before: self._result(before) for before in upstream(job)}
        if job.trial is not None or job.best_of:
            whole = self._cached_plan.plan()
            late = late_values(whole, experiment, job, lambda each: experiment.folder(each).record())
            used = results_used(job, whole.by_id, late.picks, self._result)
        assignment = Assignment(
            home=str(experiment.home.root),
            experiment=experiment.name,
            job=job,
            run_id=ticket.run_id,
            generation=self._generation(job, ticket),
            max_tries=ticket.max_tries,
            used=used,
            late=late,
            redo=ticket.redo,
            inherited=inherited,
            secrets={variable: os.environ[name] for variable, name in job.secrets.items()},
            machine=granted_machine(inherited.get("CUDA_VISIBLE_DEVICES", "")),
            ticket=ticket.token,
        )
        if not plan.snapshot:
            return assignment
        return replace(
            assignment,
            copy=join_run(experiment, ticket.run_id, plan.snapshot, [job.id], ticket.generation)[job.id],
        )

    def _generation(self, job: Job, ticket: Ticket) -> int:
        """Return the job's generation. A task's ticket carries it, and those of a `submit` do not."""
        if self._is_airflows(ticket):
            return ticket.generation
        return read_requests(self._experiment, ticket.run_id)[job.id].generation

    def _result(self, job: str) -> str:
        return self._experiment.folder(job).record().result

    def _is_airflows(self, ticket: Ticket) -> bool:
        run = self._experiment.run(ticket.run_id)
        return bool(run and not run.cluster)
