"""`hold`, `release`, `retry`, `cancel` and `gc`."""

import os
import shutil
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sweepflow.cli.options import AnyExp, Exp, Jobs, Variant, Where
from sweepflow.cli.output import print_table, say
from sweepflow.errors import UsageError
from sweepflow.plan import VERDICT, Job
from sweepflow.store.home import Home
from sweepflow.words import count, size, some

if TYPE_CHECKING:
    from sweepflow.campaign.board import Board
    from sweepflow.cli.target import Target


def hold(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Keep jobs from starting until they are released. Running ones go on."""
    from sweepflow.campaign import actions

    board, chosen = _choose(_target(exp, variant, idle_rehearsal=False), jobs, where)
    held = [job for job in chosen if board.standings[job.id].state not in ("done", "running")]
    actions.hold(board.facts.experiment, board.facts.run.id, [job.id for job in held])
    _report("Held", held, chosen, "running or done")


def release(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Let held jobs start."""
    from sweepflow.campaign import actions

    board, chosen = _choose(_target(exp, variant, idle_rehearsal=False), jobs, where)
    controls = board.facts.controls
    held = [
        job
        for job in chosen
        if board.standings[job.id].state == "held"
        or job.id in controls.held
        or (job.hold and job.id not in controls.released and not board.facts.result(job.id))
    ]
    actions.release(board.facts.experiment, board.facts.run.id, held)
    _report("Released", held, chosen, "not held")


def cancel(exp: Exp, jobs: Jobs = None, where: Where = None, variant: Variant = None) -> None:
    """Stop jobs, or keep them from starting in this run. Running ones get their grace period."""
    from sweepflow.campaign import actions
    from sweepflow.store.activity import is_active

    target = _target(exp, variant)
    board, chosen = _choose(target, jobs, where)
    states = ("running", "waiting", "held") if is_active(target.experiment) else ("running",)
    open_jobs = [job for job in chosen if board.standings[job.id].state in states]
    actions.cancel(board.facts.experiment, board.facts.run.id, [job.id for job in open_jobs])
    for job in chosen:
        if board.standings[job.id].state == "failed":
            actions.give_up_redo(board.facts.experiment.folder(job.id))
    _report("Cancelled", open_jobs, chosen, "neither running nor queued")


def retry(
    exp: Exp,
    jobs: Jobs = None,
    where: Where = None,
    variant: Variant = None,
    done: Annotated[bool, Option("--done", help="Also run done jobs again, from nothing.")] = False,
) -> None:
    """Queue failed, cancelled and blocked jobs again, with all that they blocked."""
    from sweepflow.campaign import actions
    from sweepflow.embedded.rest import Api, wait_until
    from sweepflow.embedded.services import Services
    from sweepflow.store.activity import is_active

    target = _target(exp, variant)
    board, chosen = _choose(target, jobs, where)
    states = ("failed", "cancelled", "blocked", *["done"] * done)
    again = [job for job in chosen if board.standings[job.id].state in states]
    if again:
        services, run, name = Services(target.home), board.facts.run, target.listing.name
        with services.exclusively():
            was_up = services.alive()
            api = Api(services.start(say))
            if not run.id or api.run_state(name, run.id) is None:
                raise UsageError(
                    f"Airflow has no run of {name}", f"sweepflow run {target.listing.source.path}"
                )
            cleared = actions.with_followers(board, again)
            if not is_active(target.experiment):
                target.experiment.save_shell(run.id, os.environ)
            actions.reopen(target.experiment, run.id, cleared)
            api.clear(name, run.id, [*(job.id for job in cleared), VERDICT])
            wait_until(
                lambda: _has_noticed(target, api.run_state(name, run.id)), 120, "the run did not go on"
            )
        if not was_up:
            say("Airflow stays up; `sweepflow down` stops it.")
    _report("Queued again", again, chosen, "not failed, cancelled or blocked (--done takes done jobs too)")


def gc(
    exp: AnyExp = None,
    variant: Variant = None,
    delete: Annotated[bool, Option("--delete", "--yes", help="Delete what is listed.")] = False,
) -> None:
    """List the folders that were kept aside, with their sizes."""
    from sweepflow.results.leftovers import leftovers
    from sweepflow.store.experiment import Experiment

    home = Home.current()
    names = [_target(exp, variant).listing.name] if exp else sorted(path.name for path in home.runs.glob("*"))
    found = [each for name in names for each in leftovers(Experiment(home, name))]
    if not found:
        return say("Nothing is kept aside.")
    print_table(
        ("size", "what", "folder"), ((size(each.bytes), each.what, each.path) for each in found), right=(0,)
    )
    total = f"{count(len(found), 'folder')}, {size(sum(each.bytes for each in found))}"
    for each in found if delete else ():
        shutil.rmtree(each.path)
    return say(f"Deleted {total}." if delete else f"{total}. --delete deletes them.")


def _target(exp: str, variant: str | None, *, idle_rehearsal: bool = True) -> "Target":
    """Without `idle_rehearsal`, a rehearsal that has ended gives way to the real jobs."""
    from sweepflow.cli.target import Target
    from sweepflow.store.activity import is_active

    target = Target.named(exp, variant)
    keep = idle_rehearsal or is_active(target.experiment)
    return target if keep else Target.of(target.home, target.listing, real=True)


def _choose(
    target: "Target", patterns: list[str] | None, terms: list[str] | None
) -> "tuple[Board, list[Job]]":
    from sweepflow.campaign.selection import check_choice, matching, parse_where

    board, where = target.board(), parse_where(terms or ())
    check_choice(board.campaign.jobs, patterns or (), where)
    chosen = matching(board.campaign.jobs, patterns or (), where)
    if not chosen:
        raise UsageError("no job fits all of these together", "`status` lists the jobs")
    return board, chosen


def _has_noticed(target: "Target", run_state: str | None) -> bool:
    """Whether the dispatcher has seen the clear, so that the next `status` does not show the old failure."""
    mirror = target.experiment.mirror(target.run.id if target.run else "")
    return run_state != "queued" and (run_state != "running" or bool(mirror and mirror.active))


def _report(verb: str, acted_on: list[Job], chosen: list[Job], why_not: str) -> None:
    if acted_on:
        say(f"{verb} {count(len(acted_on), 'job')}: {some([job.id for job in acted_on], 8)}")
    if len(acted_on) < len(chosen):
        say(f"Left alone: {count(len(chosen) - len(acted_on), 'job')}, {why_not}")


COMMANDS = (hold, release, retry, cancel, gc)
