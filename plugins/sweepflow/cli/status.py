"""`status`: show what each job is doing."""

import gc
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sweepflow.cli.options import AnyExp, Json, Real, Variant
from sweepflow.cli.output import (
    gpu_list,
    headline,
    print_failures,
    print_json,
    print_table,
    remark,
    remarks,
    why,
)
from sweepflow.errors import RecordError, UsageError
from sweepflow.store.home import Home

if TYPE_CHECKING:
    from sweepflow.status.jobs import Status


def status(
    exp: AnyExp = None,
    variant: Variant = None,
    real: Real = False,
    watch: Annotated[
        bool, Option("--watch", "-w", help="Keep one screen up to date, until nothing is running.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what each job is doing, and why it waits. Works with Airflow down."""
    from sweepflow.cli import oneoffs
    from sweepflow.store.oneoffs import live_one_offs

    if watch and as_json:
        raise UsageError("--watch and --json exclude each other", "give one of them")
    if exp and (command := oneoffs.named(exp)):
        if watch:
            raise UsageError("--watch takes no one-off command", f"follow it with `sweepflow logs -f {exp}`")
        return oneoffs.show(command, as_json=as_json)
    if watch:
        from sweepflow.cli.status_watch import keep_showing

        return keep_showing(lambda: _statuses(exp, variant, real))
    # A large plan is many objects and no garbage, and this process is about to end.
    gc.disable()
    found, commands = _statuses(exp, variant, real), [] if exp else live_one_offs(Home.current())
    if as_json and exp:
        return print_json(_as_data(found[0]))
    if as_json:
        return print_json(_all_as_data(found) | {"commands": list(map(oneoffs.as_data, commands))})
    for each in found:
        _print_status(each, every_job=len(found) == 1, name_first=not exp)
        if not exp:
            print()
    if commands:
        return oneoffs.print_one_offs(commands)
    return None if found else print(f"No experiment has run in {Home.current().root} yet.")


def _statuses(exp: str | None, variant: str | None, real: bool) -> "list[Status]":
    from sweepflow.catalog.registry import find_experiment, registered_names
    from sweepflow.cli.target import Target

    if exp:
        return [Target.named(exp, variant, real=real).status()]
    home = Home.current()
    found = []
    for name in registered_names(home):
        try:
            target = Target.of(home, find_experiment(home, name), real=real)
            if target.run or target.experiment.recorded_jobs():
                found.append(target.status())
        except RecordError as error:
            remark(f"warning: {name} cannot be shown: {error}")
    return found


def _as_data(status: "Status") -> dict[str, object]:
    return _without_jobs(status) | {"jobs": [vars(job) for job in status.jobs]}


def _without_jobs(status: "Status") -> dict[str, object]:
    lists = {"searches": list(map(vars, status.searches)), "advice": list(map(vars, status.advice))}
    return {key: value for key, value in vars(status).items() if key != "jobs"} | lists


def _all_as_data(found: "list[Status]") -> dict[str, object]:
    return {
        "jobs": [{"experiment": each.experiment, **vars(job)} for each in found for job in each.jobs],
        "experiments": list(map(_without_jobs, found)),
    }


def _print_status(status: "Status", *, every_job: bool, name_first: bool) -> None:
    """Print one experiment. One that was asked for by name has its summary last, where the eye lands."""
    from sweepflow.state.resolve import State
    from sweepflow.status.jobs import SKIPPED

    if name_first:
        print(headline(status))
    settled = (State.DONE, State.PRUNED)
    jobs = [job for job in status.jobs if every_job or (job.chosen and job.state not in settled)]
    if jobs:
        rows = (
            (
                job.id,
                SKIPPED if job.over_budget else job.state,
                gpu_list(job.gpus, job.share),
                job.attempts or "",
                why(job),
            )
            for job in jobs
        )
        print_table(("job", "state", "GPUs", "attempts", "why"), rows, right=(3,))
    print_failures(status)
    if not name_first:
        print(f"\n{headline(status)}" if jobs else headline(status))
    for note in (*remarks(status), *status.notes):
        print(note)
