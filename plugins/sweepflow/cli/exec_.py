"""`exec` and `shell`: one command or a terminal on GPUs, with no file and no Airflow."""

import os
import sys
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from sweepflow.errors import UsageError
from sweepflow.plan import Resources
from sweepflow.store.home import Home

Gpus = Annotated[float, Option(metavar="N", help="How many GPUs, or a share of one such as 0.25.")]
GpuMemory = Annotated[
    str | None, Option(metavar="SIZE", help="A share of one GPU by its memory, such as 10GB.")
]
Time = Annotated[
    str | None, Option(metavar="LIMIT", help="End it after this long, such as 2h. It may then start sooner.")
]


def exec_(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    gpus: Gpus = 1,
    gpu_memory: GpuMemory = None,
    time: Time = None,
    detach: Annotated[bool, Option("--detach", help="Return at once, and keep its output in a log.")] = False,
) -> None:
    """Run one command on GPUs, when it is your turn."""
    _run(command, _asked(gpus, gpu_memory), time, None, detach=detach)


def shell(
    gpus: Gpus = 1,
    gpu_memory: GpuMemory = None,
    time: Time = None,
    idle: Annotated[
        str, Option(metavar="TIME", help="End it when its GPUs have been idle this long.")
    ] = "30m",
) -> None:
    """Open a shell on GPUs, when it is your turn."""
    if not sys.stdin.isatty():
        raise UsageError("`shell` needs a terminal", "use `sweepflow exec -- COMMAND`, or `ssh -t`")
    _run([os.environ.get("SHELL") or "bash"], _asked(gpus, gpu_memory), time, idle, detach=False)


def _asked(gpus: float, gpu_memory: str | None) -> Resources:
    from sweepflow.resources.capacity import size_setting

    if not (0 <= gpus < 1 or (gpus >= 1 and float(gpus).is_integer())):
        raise UsageError(
            f"--gpus {gpus:g} cannot be given", "give a whole number, or a share of one like 0.25"
        )
    if gpu_memory and not gpus:
        raise UsageError("--gpu-memory needs a GPU", "leave out --gpus 0")
    memory = size_setting("--gpu-memory", gpu_memory, "10GB") if gpu_memory else 0
    return (
        Resources(1, share=gpus, gpu_memory=memory)
        if 0 < gpus < 1
        else Resources(int(gpus), gpu_memory=memory)
    )


def _run(command: list[str], asked: Resources, time: str | None, idle: str | None, *, detach: bool) -> None:
    from sweepflow.cli.machine import local_machine
    from sweepflow.oneoff.command import Request, run

    request = Request(command, asked, _seconds(time) or 0.0, _seconds(idle), detach)
    home = Home.current()
    raise Exit(run(home, partial(local_machine, home), request))


def _seconds(text: str | None) -> float | None:
    if text is None:
        return None
    from sweepflow.spec import duration_seconds

    return duration_seconds(text)
