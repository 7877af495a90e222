"""`simulate`: forecast an experiment's schedule."""

import shutil
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from sweepflow.cli.options import (
    Args,
    File,
    Json,
    QueueOrder,
    Sets,
    Site,
    Variant,
    load_plan,
    order_of,
    source_of,
)
from sweepflow.cli.output import gpu_list, print_json, print_table, remark
from sweepflow.errors import UsageError
from sweepflow.store.home import Home
from sweepflow.util.words import clock, count, some, span

if TYPE_CHECKING:
    from sweepflow.status.deadline import DeadlineReport
    from sweepflow.status.forecast import Schedule


def simulate(
    file: File,
    variant: Variant = None,
    sets: Sets = None,
    args: Args = None,
    site: Site = None,
    gpus: Annotated[int | None, Option(min=1, max=4096, metavar="N", help="As if there were N GPUs.")] = None,
    order: QueueOrder = None,
    assume_files: Annotated[bool, Option("--assume-files", help="Take files from outside as there.")] = False,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Ignore a run in progress.")] = False,
    remaining: Annotated[bool, Option("--remaining", help="Leave out the jobs that are done.")] = False,
    deadline: Annotated[
        str | None, Option(metavar="TIME", help="What will be late, and what would help: 36h, 'fri 9am'.")
    ] = None,
    plot: Annotated[bool, Option("--plot", help="Draw a Gantt chart, one row for each GPU.")] = False,
    replay: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Try the early stopping on a finished experiment, or a CSV of curves."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Forecast the schedule, the finish time and the first look, with the policy that real runs use."""
    from sweepflow.cli.target import machine_here
    from sweepflow.spec.moments import local_now, seconds_until
    from sweepflow.status.deadline import assess
    from sweepflow.status.forecast import WhatIf, gantt, scenario_of, schedule_of

    if from_scratch and remaining:
        raise UsageError("--from-scratch and --remaining exclude each other", "give one of them")
    if replay is not None and (remaining or deadline or plot):
        raise UsageError("--replay does not go with --remaining, --deadline or --plot", "leave those out")
    left = None if deadline is None else seconds_until(deadline, local_now(), "--deadline", day_ends=True)
    home, compiled = Home.current(), load_plan(source_of(file, variant, sets, args, site))
    what_if = WhatIf(
        gpus,
        order_of(order),
        assume_files,
        "scratch" if from_scratch or replay is not None else "remaining" if remaining else "present",
        budgets=replay is None,
    )
    scenario = scenario_of(home, compiled, machine_here(home), what_if)
    if replay is not None:
        from sweepflow.cli.simulate_replay import show_replay

        raise Exit(show_replay(scenario, replay, as_json=as_json))
    schedule = schedule_of(scenario)
    verdict = None if left is None else assess(scenario, schedule, left)
    for note in schedule.notes:
        remark(note)
    chart = "\n".join(gantt(schedule, shutil.get_terminal_size((120, 24)).columns)) if plot else ""
    if as_json:
        print_json(_schedule_json(schedule) | ({"deadline": asdict(verdict)} if verdict else {}))
        if chart:
            remark(chart)
    else:
        _print_schedule(schedule, chart)
        if verdict:
            _print_deadline(schedule, verdict)
    raise Exit(1 if schedule.blocked else 0)


def _schedule_json(schedule: "Schedule") -> dict[str, object]:
    return {
        "makespan_hours": schedule.makespan,
        "lower_bound_hours": schedule.lower_bound,
        "first_look_hours": schedule.first_look,
        "jobs": [
            {"id": slot.key, "start": slot.start, "end": slot.end, "gpus": slot.allocation.gpus}
            for slot in schedule.slots
        ],
        "blocked": [{"id": job, "reason": reason} for job, reason in schedule.blocked.items()],
    }


def _when(schedule: "Schedule", hours: float) -> str:
    now = time.time()
    return f"{span(hours * 3600)} ({clock(now + hours * schedule.seconds_per_hour, now)})"


def _print_schedule(schedule: "Schedule", chart: str) -> None:
    if chart:
        print(chart)
    else:
        unit, scale = ("min", 60) if schedule.makespan < 1 else ("h", 1)
        rows = (
            (
                s.key,
                f"{s.start * scale:.2f}",
                f"{s.end * scale:.2f}",
                gpu_list(s.allocation.gpus, s.allocation.share),
            )
            for s in schedule.slots
        )
        print_table(("job", f"start {unit}", f"end {unit}", "GPUs"), rows, right=(1, 2))
    ratio = f", so {schedule.makespan / schedule.lower_bound:.3f} × that" if schedule.lower_bound else ""
    print(f"\nOn {count(len(schedule.gpus), 'GPU')} it ends in {_when(schedule, schedule.makespan)}.")
    print(f"The lower bound is {span(schedule.lower_bound * 3600)}{ratio}.")
    if schedule.first_look is not None:
        print(f"The first look comes in {_when(schedule, schedule.first_look)}.")
    if schedule.blocked:
        print(f"\n{count(len(schedule.blocked), 'job')} would never start:")
        print_table(("job", "why"), schedule.blocked.items())


def _print_deadline(schedule: "Schedule", deadline: "DeadlineReport") -> None:
    print(f"\nThe deadline is in {_when(schedule, deadline.hours)}.")
    if not deadline.late:
        spare = span(max(deadline.hours - schedule.makespan, 0) * 3600)
        print(
            f"Every job {'that can start ' * bool(schedule.blocked)}is done by then, with {spare} to spare."
        )
        return
    print(f"{count(len(deadline.late), 'job')} of {len(schedule.slots):,} will not be done by then:")
    rows = ((job.id, span((job.end - deadline.hours) * 3600)) for job in deadline.late)
    print_table(("job", "late by"), rows, right=(1,))
    print()
    others = "the others" if deadline.too_long else "all"
    if deadline.too_long:
        jobs = f"{count(len(deadline.too_long), 'job')} ({some(deadline.too_long)})"
        print(f"{jobs} would be late on any number of GPUs.")
    if drop := deadline.drop:
        which = "the least urgent" + " and the too long" * bool(deadline.too_long)
        jobs = f"{count(len(drop.jobs), 'job')}, {drop.gpu_hours:,.1f} GPU-hours"
        print(f"Without {which} ({jobs}), the rest end in {_when(schedule, drop.end)}:")
        print(f"  {' '.join(drop.jobs)}")
    if more := deadline.more_gpus:
        added = f"{more.gpus - len(schedule.gpus)} more"
        print(f"On {count(more.gpus, 'GPU')} ({added}), {others} end in {_when(schedule, more.end)}.")
    elif len(deadline.too_long) < len(deadline.late):
        print("More GPUs would not be enough: a limit on the number of jobs at once holds the rest back.")
