"""`gpus` and `lend`: the machine as everybody shares it."""

import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sweepflow.cli.options import Json
from sweepflow.cli.output import print_json, say, table_lines
from sweepflow.errors import UsageError
from sweepflow.store.home import Home
from sweepflow.util.words import clock, count, span

if TYPE_CHECKING:
    from sweepflow.status.machine import GpuState, MachineJob, MachineState

_REFRESH_SECONDS = 2.0
_WAITING_SHOWN = 3


def gpus(
    watch: Annotated[bool, Option("--watch", "-w", help="Keep the screen up to date, until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Show who holds each GPU, with what and until when, and who is waiting."""
    from sweepflow.cli.machine import shared_machine
    from sweepflow.status.machine import machine_state

    if watch and as_json:
        raise UsageError("--watch and --json exclude each other", "give one of them")
    home, shown = Home.current(), ""
    while True:
        machine = shared_machine(home)
        state = machine_state(home, machine)
        if as_json:
            return print_json(asdict(state))
        notes = ["This machine has no GPU. These are virtual."] if machine.kind == "fallback" else []
        text = "\n".join([*_lines(state), *notes, *machine.notes()])
        if text != shown:
            # Home, and clear the screen.
            say(("\033[H\033[2J" if sys.stdout.isatty() else "\n") + text if watch else text)
        if not watch:
            return None
        shown = text
        time.sleep(_REFRESH_SECONDS)


def lend(
    gpus: Annotated[str, Argument(metavar="[GPUS]", help="Their numbers, like 6,7 or 4-7.")] = "",
    until: Annotated[
        str | None, Option(metavar="TIME", help='A time such as "mon 9am" or 18:00, or a length such as 4h.')
    ] = None,
    to: Annotated[str, Option(metavar="USER", help="A colleague who is first in line for them.")] = "",
    now: Annotated[
        bool, Option("--now", help="Stop your jobs there. They save, and resume elsewhere.")
    ] = False,
    end: Annotated[bool, Option("--end", help="Take them back. Default: all that you have lent.")] = False,
) -> None:
    """Keep your jobs off some GPUs for a while."""
    from sweepflow.cli.machine import shared_machine
    from sweepflow.resources.leases import Leases
    from sweepflow.scheduler.sharing import lending

    home = Home.current()
    leases = Leases(home, shared_machine(home))
    if end and (until or to or now):
        raise UsageError("--end takes GPUs back, and goes with no other option", "sweepflow lend --end")
    if end:
        return say(lending.end_lending(leases, gpus))
    if not (gpus and until):
        raise UsageError("say which GPUs, and until when", 'sweepflow lend 6,7 --until "mon 9am"')
    return say(lending.lend(leases, gpus, until, to, now=now))


def _lines(state: "MachineState") -> Iterator[str]:
    now = time.time()
    rows = [row for gpu in state.gpus for row in _rows(gpu, now)]
    yield from table_lines(("GPU", "use", "user", "job", "for", "until about"), rows)
    by_user: dict[str, list[MachineJob]] = {}
    for job in state.waiting:
        by_user.setdefault(job.user, []).append(job)
    waiting = []
    for user, jobs in by_user.items():
        for job in jobs[:_WAITING_SHOWN]:
            asked = f"{job.share:.0%}" if job.share else job.gpus
            waiting.append((user, job.job, asked, clock(job.start, now) if job.start else "not known"))
        if more := len(jobs[_WAITING_SHOWN:]) + state.more_waiting.get(user, 0):
            waiting.append((user, f"and {count(more, 'more job')}", "", ""))
    yield ""
    yield from (
        table_lines(("waiting", "job", "GPUs", "starts about"), waiting) if waiting else ["Nobody waits."]
    )


def _rows(gpu: "GpuState", now: float) -> Iterator[tuple[object, ...]]:
    use = f"{gpu.memory_total / 1e9:.0f} GB" if gpu.memory_total else ""
    if gpu.memory_used is not None:
        use = f"{gpu.percent}%, {gpu.memory_used / 1e9:.0f} of {use}"
    rows = [
        (
            job.user,
            job.job + (f" ({job.share:.0%})" if job.share else ""),
            span(now - (job.start or now)),
            clock(job.end, now) if job.end else "not known",
        )
        for job in gpu.holders
    ]
    rows += [("", gpu.taken or "free", "", "")] if gpu.taken or not rows else []
    rows += [
        (each.user, f"has lent it{f' to {each.to}' if each.to else ''}", "", clock(each.until, now))
        for each in gpu.loans
    ]
    yield gpu.index, use, *rows[0]
    yield from (("", "", *row) for row in rows[1:])
