"""What `submit` hands to a cluster, and the run that stands for it in the records."""

import os
import time
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

from sweepflow.backends.base import backend_named
from sweepflow.catalog.registry import Compiled, choose
from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan
from sweepflow.resources.inventory import USUAL_COUNT, virtual_machine
from sweepflow.state.fit import why_not_submittable
from sweepflow.state.graph import upstream
from sweepflow.state.opening import with_reruns, with_source
from sweepflow.state.resolve import State
from sweepflow.state.run import RunContext, RunState
from sweepflow.state.staleness import PlannedAction
from sweepflow.store.experiment import Experiment, is_active
from sweepflow.store.records import Cluster, Run, RunOptions, Ticket


@dataclass(frozen=True)
class Handover:
    experiment: Experiment
    compiled: Compiled
    # As a new run would find things, so a job that failed earlier is waiting here.
    run_state: RunState
    planned: Mapping[str, PlannedAction]
    # What can be sent, each after the jobs that it waits for.
    jobs: tuple[Job, ...]
    # Jobs that wait for something that a cluster knows nothing of, each with the reason.
    withheld: Mapping[str, str]
    done: tuple[str, ...]
    # Sent earlier, and not ended.
    away: tuple[str, ...]
    # Queued, and to be taken back: edited or removed since, or behind a job that is sent again.
    recalled: tuple[str, ...]

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        compiled: Compiled,
        request: RunOptions,
        planned: Mapping[str, PlannedAction],
        to: Cluster,
    ) -> "Handover":
        """Work out what can be sent, and change nothing."""
        plan, going = compiled.plan, _going(experiment)
        if going and going.cluster != to:
            where = going.cluster.capitalize() if going.cluster else "Airflow"
            raise UsageError(
                f"{plan.name} is running on {where}", f"wait for it, or `sweepflow cancel {plan.name}`"
            )
        run = with_reruns(Run("", time.time(), request, cluster=to), planned)
        run_state = RunContext(experiment.home, plan, run, virtual_machine(USUAL_COUNT)).run_state()
        tickets, jobs, withheld = run_state.inputs.tickets, dict[str, Job](), dict[str, str]()
        done, away = [], []
        recalled = [
            job for job in tickets if job not in plan.by_id and not run_state.inputs.record(job).running
        ]
        for job in run_state.context.in_order:
            job_state = run_state.job_states[job.id]
            if job_state.sent and _is_outdated(job, tickets[job.id], jobs):
                recalled.append(job.id)
                jobs[job.id] = job
            elif job.id not in planned:
                continue
            elif job_state.state is State.RUNNING or job_state.sent:
                away.append(job.id)
            elif job_state.finished or job_state.state is State.PRUNED or planned[job.id].kind == "returns":
                done.append(job.id)
            elif job_state.paused or job_state.ended:
                withheld[job.id] = job_state.reason
            elif before := next((each for each in upstream(job) if each in withheld), None):
                withheld[job.id] = f"waits for {before}, which is not sent"
            else:
                jobs[job.id] = job
        _require_submittable(plan, jobs.values())
        lists = tuple(done), tuple(away), tuple(recalled)
        return cls(experiment, compiled, run_state, planned, tuple(jobs.values()), withheld, *lists)

    def recall(self) -> None:
        """Take the outdated jobs back from the cluster's queue."""
        if self.recalled and (cluster := self.run_state.inputs.run.cluster):
            backend_named(cluster).cancel(self.experiment, self.recalled, "cleared")

    def open_run(self, *, resume: Run | None = None) -> Run:
        """Put the plan in force and record the run: `resume`, or the one that is going, or a new one."""
        choose(self.experiment.home, self.compiled)
        run = self.run_state.inputs.run
        if earlier := resume or _going(self.experiment):
            request = _either(earlier.request, run.request)
            run = replace(run, id=earlier.id, started=earlier.started, request=request)
        else:
            run = replace(run, id=time.strftime("submit_%Y-%m-%d_%H-%M-%S_") + os.urandom(2).hex())
        run = with_source(self.experiment, self.compiled.plan, run)
        self.experiment.save_run(run)
        return run


def _require_submittable(plan: Plan, jobs: Iterable[Job]) -> None:
    """Raise a UsageError that names each entry which needs a queue of ours."""
    refused = {job.name: why for job in jobs if (why := why_not_submittable(job, plan))}
    if refused:
        reasons = "".join(f"\n  {entry} {why}" for entry, why in refused.items())
        raise UsageError(
            f"{plan.source.path}: nothing is sent, since{reasons}",
            "use `sweepflow run`, where a search also works with `backend: slurm`; "
            "or send the other jobs with --only",
        )


def _is_outdated(job: Job, ticket: Ticket, to_send: Container[str]) -> bool:
    edited = ticket.fingerprint not in ("", job.fingerprint)
    outdated = edited or any(before in to_send for before in upstream(job))
    return outdated and backend_named(ticket.cluster).replaces_outdated


def _either(old: RunOptions, new: RunOptions) -> RunOptions:
    """Return a choice of jobs that covers both."""
    if (old.only, old.where) == (new.only, new.where):
        return new
    by_ids = old.only and new.only and not (old.where or new.where)
    return replace(new, only=tuple(dict.fromkeys(old.only + new.only)) if by_ids else (), where={})


def _going(experiment: Experiment) -> Run | None:
    run = experiment.latest_run()
    return run if run and is_active(experiment, run) else None
