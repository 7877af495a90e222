"""`run`: hand an experiment to Airflow, and follow it."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Exit, Option

from sweepflow.cli.options import Args, File, QueueOrder, Sets, Variant, order_of, source_of
from sweepflow.cli.output import aside, say, warn
from sweepflow.errors import UsageError
from sweepflow.store.home import Home
from sweepflow.words import count, span

if TYPE_CHECKING:
    from sweepflow.campaign.freshness import Prospect
    from sweepflow.store.records import Request


def run(
    file: File,
    variant: Variant = None,
    sets: Sets = None,
    args: Args = None,
    only: Annotated[
        list[str] | None, Option(metavar="ID|AXIS=VALUE", help="Only these jobs, and what they need.")
    ] = None,
    rehearse: Annotated[
        float | None,
        Option(min=1e-6, max=3600, metavar="SECONDS_PER_HOUR", help="Sleep in place of each job."),
    ] = None,
    order: QueueOrder = None,
    rerun_stale: Annotated[
        bool, Option("--rerun-stale", help="Run stale jobs again, whatever it costs.")
    ] = False,
    keep_stale: Annotated[bool, Option("--keep-stale", help="Keep the results of stale jobs.")] = False,
    detach: Annotated[bool, Option("--detach", help="Return once the run has begun.")] = False,
) -> None:
    """Run an experiment on Airflow's scheduler, which is started if none is up."""
    from sweepflow.campaign.fit import refuse_misfits
    from sweepflow.campaign.opening import foresee
    from sweepflow.campaign.selection import parse_where
    from sweepflow.catalog.refresh import compile_source
    from sweepflow.cli.progress import follow
    from sweepflow.cli.target import machine_here
    from sweepflow.embedded.launch import launch, visiting
    from sweepflow.store.activity import is_active
    from sweepflow.store.experiment import Experiment
    from sweepflow.store.records import Request

    if rerun_stale and keep_stale:
        raise UsageError("--rerun-stale and --keep-stale exclude each other", "give one of them")
    home = Home.current()
    compiled = compile_source(home, source_of(file, variant, sets, args))
    plan, experiment, machine = compiled.plan, Experiment(home, compiled.plan.name), machine_here(home)
    warn(plan.warnings)
    request = Request(
        only=tuple(term for term in only or () if "=" not in term),
        where=parse_where(term for term in only or () if "=" in term),
        stale="rerun" if rerun_stale else "keep" if keep_stale else "auto",
        rehearse=rehearse or 0.0,
        order=order_of(order) if order != plan.order else None,
    )
    prospects = foresee(plan, experiment, request, os.environ)
    refuse_misfits(plan, machine, [job for job, each in prospects.items() if each.kind != "done"], request)
    if machine.kind == "fallback" and any(job.gpus for job in plan.jobs):
        aside(f"This machine has no GPU, so jobs run on {len(machine.gpus)} virtual ones.")
    if not is_active(experiment):
        request = _settle_stale(prospects, request)
    with visiting(home, say, stay=detach):
        run_id = launch(home, compiled, request, say)
        if detach:
            return say(f"{plan.name} has begun. `sweepflow status {plan.name}` shows how it goes.")
        status = follow(home, plan.name, run_id)
    raise Exit(status)


def _settle_stale(prospects: "Mapping[str, Prospect]", request: "Request") -> "Request":
    """Nothing costly is redone, or passed over, unasked."""
    from sweepflow.campaign.freshness import CHEAP_SECONDS
    from sweepflow.campaign.opening import stale_seconds

    stale, cost = {job: each for job, each in prospects.items() if each.at_stake}, stale_seconds(prospects)
    if not stale:
        return request
    summary = f"{count(len(stale), 'stale job')}, which took {span(cost)} in all"
    for job, each in list(stale.items())[:8]:
        aside(f"{job} is stale: {each.reason}")
    if request.stale == "auto" and cost >= CHEAP_SECONDS:
        if not sys.stdin.isatty():
            raise UsageError(
                f"there are {summary}", "say --rerun-stale or --keep-stale; `plan --diff` lists them"
            )
        request = replace(request, stale="rerun" if typer.confirm(f"Run again {summary}?") else "keep")
    aside(f"{'Keeping' if request.stale == 'keep' else 'Running again'} {summary}.")
    return request


COMMANDS = (run,)
