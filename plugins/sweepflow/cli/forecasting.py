"""`simulate`."""

import shutil
import time
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from sweepflow.cli.loading import load_plan
from sweepflow.cli.options import Args, File, Json, QueueOrder, Sets, Variant, order_of, source_of
from sweepflow.cli.output import aside, gpu_list, print_json, print_table
from sweepflow.store.home import Home
from sweepflow.words import clock, count, span

if TYPE_CHECKING:
    from sweepflow.results.forecast import Schedule


def simulate(
    file: File,
    variant: Variant = None,
    sets: Sets = None,
    args: Args = None,
    gpus: Annotated[int | None, Option(min=1, max=4096, metavar="N", help="As if there were N GPUs.")] = None,
    order: QueueOrder = None,
    assume_files: Annotated[bool, Option("--assume-files", help="Take files from outside as there.")] = False,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Ignore a run in progress.")] = False,
    remaining: Annotated[bool, Option("--remaining", help="Leave out the jobs that are done.")] = False,
    plot: Annotated[bool, Option("--plot", help="Draw a Gantt chart, one row for each GPU.")] = False,
    as_json: Json = False,
) -> None:
    """Forecast the schedule, the finish time and the first look, with the policy that real runs use."""
    from sweepflow.cli.target import machine_here
    from sweepflow.results.forecast import WhatIf, forecast
    from sweepflow.results.gantt import gantt

    home, compiled = Home.current(), load_plan(source_of(file, variant, sets, args))
    what_if = WhatIf(
        gpus,
        order_of(order),
        assume_files,
        "scratch" if from_scratch else "remaining" if remaining else "present",
    )
    schedule = forecast(home, compiled, machine_here(home), what_if)
    for note in schedule.notes:
        aside(note)
    chart = "\n".join(gantt(schedule, shutil.get_terminal_size((120, 24)).columns)) if plot else ""
    if as_json:
        print_json(_schedule_json(schedule))
        if chart:
            aside(chart)
    else:
        _print_schedule(schedule, chart)
    raise Exit(1 if schedule.blocked else 0)


def _schedule_json(schedule: "Schedule") -> dict[str, object]:
    return {
        "makespan_hours": schedule.makespan,
        "lower_bound_hours": schedule.lower_bound,
        "first_look_hours": schedule.first_look,
        "jobs": [
            {"id": slot.key, "start": slot.start, "end": slot.end, "gpus": slot.gpus}
            for slot in schedule.slots
        ],
        "blocked": [{"id": job, "reason": reason} for job, reason in schedule.blocked.items()],
    }


def _print_schedule(schedule: "Schedule", chart: str) -> None:
    def when(hours: float) -> str:
        return f"{span(hours * 3600)} ({clock(now + hours * schedule.seconds_per_hour, now)})"

    now = time.time()
    if chart:
        print(chart)
    else:
        rows = ((s.key, f"{s.start:.2f}", f"{s.end:.2f}", gpu_list(s.gpus)) for s in schedule.slots)
        print_table(("job", "start h", "end h", "GPUs"), rows, right=(1, 2))
    ratio = f", so {schedule.makespan / schedule.lower_bound:.3f} × that" if schedule.lower_bound else ""
    print(f"\nOn {count(len(schedule.gpus), 'GPU')} it ends in {when(schedule.makespan)}.")
    print(f"The lower bound is {span(schedule.lower_bound * 3600)}{ratio}.")
    if schedule.first_look is not None:
        print(f"The first look comes in {when(schedule.first_look)}.")
    if schedule.blocked:
        print(f"\n{count(len(schedule.blocked), 'job')} would never start:")
        print_table(("job", "why"), schedule.blocked.items())


COMMANDS = (simulate,)
