"""`hold`, `pause`, `release`, `bump`, `retry`, `cancel` and `accept`."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from sweepflow.cli.options import Exp, Jobs, Variant, Where
from sweepflow.cli.output import remark, say
from sweepflow.errors import UsageError
from sweepflow.store.grants import GrantStore
from sweepflow.util.words import count, first_lines, some

if TYPE_CHECKING:
    from sweepflow.cli.target import Target
    from sweepflow.state.actions import Action, JobAction


def hold(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Keep jobs from starting until they are released. Running ones go on."""
    _give(_job_action("hold", _target(exp, variant, idle_rehearsal=False), jobs, where))


def pause(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Let running jobs save, free their GPUs, and hold them. `release` resumes them."""
    from sweepflow.backends.base import poll_clusters

    target = _target(exp, variant, idle_rehearsal=False)
    if target.run and target.run.cluster:
        raise UsageError(
            f"{target.ref.name} was handed to {target.run.cluster.capitalize()}, so nothing would resume it",
            "`sweepflow cancel` stops its jobs, and `submit` sends them again",
        )
    _give(_job_action("pause", target, jobs, where))
    poll_clusters(target.experiment, at_once=True)


def bump(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Move jobs, and what they wait for, to the front of your own queue."""
    _give(_job_action("bump", _target(exp, variant), jobs, where))


def release(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Let held jobs start, and paused ones resume."""
    _give(_job_action("release", _target(exp, variant, idle_rehearsal=False), jobs, where))


def cancel(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Stop jobs, or keep them from starting in this run. Running ones get their grace period."""
    from sweepflow.backends.base import poll_clusters
    from sweepflow.cli import oneoffs

    if command := oneoffs.named(exp):
        return oneoffs.cancel(command)
    target = _target(exp, variant)
    _give(_job_action("cancel", target, jobs, where))
    return poll_clusters(target.experiment, at_once=True)


def retry(
    exp: Exp,
    jobs: Jobs = None,
    where: Where = None,
    variant: Variant = None,
    done: Annotated[bool, Option("--done", help="Also run done jobs again, from nothing.")] = False,
) -> None:
    """Queue failed, cancelled and blocked jobs again, with all that they blocked. Or finish a pruned one."""
    target = _target(exp, variant)
    if target.run and target.run.cluster:
        raise UsageError(
            f"{target.ref.name} was handed to {target.run.cluster.capitalize()}, not to Airflow",
            f"sweepflow submit {target.ref.source.path} --to {target.run.cluster}",
        )
    asked = _job_action("retry", target, jobs, where, done_too=done)
    if asked.jobs:
        _retry_in_airflow(target, asked)
    say("\n".join(asked.in_words()))
    if asked.still_blocked and not asked.jobs:
        raise Exit(2)
    states = asked.run_state.job_states
    if not asked.jobs and any(states[job.id].state == "pruned" for job in asked.chosen):
        say("Name a pruned job to let it finish.")
    if not done and any(states[job.id].finished for job in asked.chosen):
        say("--done takes done jobs too, and `sweepflow run` takes stale ones.")


def accept(
    exp: Exp,
    jobs: Jobs = None,
    where: Where = None,
    variant: Variant = None,
    note: Annotated[str, Option(metavar="TEXT", help="Why the change does not matter, for the record.")] = "",
) -> None:
    """Declare stale results good. They count again, until something else changes."""
    from sweepflow.cli.target import Target
    from sweepflow.state.accepting import accept_stale
    from sweepflow.state.selection import parse_where

    run_state = Target.named(exp, variant, real=True).run_state()
    done = accept_stale(run_state, jobs or (), parse_where(where or ()), note=note)
    say(f"Accepted {count(len(done.jobs), 'job')}{':' if done.jobs else '.'}")
    for line in first_lines([f"{job}: {reason}" for job, reason in done.jobs.items()], 20, "status"):
        say(f"  {line}")
    if done.behind:
        sources = list(dict.fromkeys(done.behind.values()))
        say(f"Made from a stale result: {some(list(done.behind), 8)}. Accept that too: {some(sources, 8)}")
    if done.left_alone:
        say(f"Left alone: {count(len(done.left_alone), 'job')}, not stale")


def _target(exp: str, variant: str | None, *, idle_rehearsal: bool = True) -> "Target":
    """Return the experiment to act on.

    Without `idle_rehearsal`, a rehearsal that has ended gives way to the real jobs.
    """
    from sweepflow.cli.target import Target
    from sweepflow.store.experiment import is_active

    target = Target.named(exp, variant)
    keep = idle_rehearsal or is_active(target.experiment)
    return target if keep else Target.of(target.home, target.ref, real=True)


def _job_action(
    action: "Action",
    target: "Target",
    patterns: list[str] | None,
    terms: list[str] | None,
    *,
    done_too: bool = False,
) -> "JobAction":
    from sweepflow.state.actions import JobAction
    from sweepflow.state.selection import check_choice, matching, parse_where

    run_state, where = target.run_state(), parse_where(terms or ())
    check_choice(run_state.context.jobs, patterns or (), where)
    chosen = matching(run_state.context.jobs, patterns or (), where)
    if not chosen:
        raise UsageError("no job fits all of these together", "`status` lists the jobs")
    return JobAction.of(action, run_state, chosen, done_too=done_too)


def _give(asked: "JobAction") -> None:
    asked.apply()
    say("\n".join(asked.in_words()))
    heartbeat = GrantStore(home := asked.run_state.inputs.experiment.home).heartbeat()
    if heartbeat and not heartbeat.reads_requests:
        from sweepflow.airflow.services.lifecycle import Services

        remark(
            "The Airflow that is running comes from an earlier release, and heeds this once it has restarted."
        )
        with (services := Services(home)).exclusively():
            services.start(say)


def _retry_in_airflow(target: "Target", asked: "JobAction") -> None:
    from sweepflow.airflow.services.lifecycle import Services
    from sweepflow.airflow.services.rest import Api, wait_until
    from sweepflow.store.experiment import is_active
    from sweepflow.store.files import locked

    services, run, name = Services(target.home), asked.run_state.inputs.run, target.ref.name
    with services.exclusively():
        was_up = services.alive()
        api = Api(services.start(say))
        if not run.id or api.run_state(name, run.id) is None:
            raise UsageError(f"Airflow has no run of {name}", f"sweepflow run {target.ref.source.path}")
        tasks, idle = asked.apply(), all(each.ended for each in asked.run_state.job_states.values())
        with locked(target.experiment.closing_lock):
            if idle or not is_active(target.experiment):
                target.experiment.save_shell(run.id, os.environ)
            api.clear(name, run.id, tasks)
        retried = [job.id for job in asked.jobs]
        wait_until(
            lambda: _has_noticed(target, retried, api.run_state(name, run.id)), 120, "the run did not go on"
        )
    if not was_up:
        say("Airflow stays up; `sweepflow down` stops it.")


def _has_noticed(target: "Target", jobs: list[str], run_state: str | None) -> bool:
    """Return whether the dispatcher has seen the clear, so that `status` shows no old failure."""
    from sweepflow.state.resolve import TASK_ENDED

    dag_run = target.experiment.dag_run(target.run.id if target.run else "")
    states = target.run_state().job_states
    seen = (
        dag_run and dag_run.active and all(states[job].reason != TASK_ENDED for job in jobs if job in states)
    )
    return run_state != "queued" and (run_state != "running" or bool(seen))
