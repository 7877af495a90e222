"""`status --watch`: one screen that fits the terminal, or plain frames down a pipe."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sweepflow.cli.output import gpu_list, headline, remarks, say, timeless, why
from sweepflow.state.resolve import State
from sweepflow.status.jobs import JobStatus, Status, failures_by_cause
from sweepflow.util.words import count, some

StatusReader = Callable[[], Sequence[Status]]

_PIPE_SIZE = (80, 50)
_REFRESH_SECONDS = 1.0
# On a large plan, rest this many times as long as a refresh took.
_REST_FACTOR = 10
_STYLES = {"Running": "bold blue", "Failed": "bold red", "Held": "bold yellow", "Next": "bold"}


def keep_showing(read_statuses: StatusReader) -> None:
    (_on_terminal if sys.stdout.isatty() else _down_pipe)(_refreshes(read_statuses))


def frame(statuses: Sequence[Status], width: int, height: int) -> list[Text]:
    """Return one screen. Experiments with a run going share the height, and the others get a headline."""
    shown = [each for each in statuses if each.active] or statuses
    lines = [
        line for each in statuses if each not in shown for line in _wrapped(headline(each), width, "dim")
    ]
    for status in shown:
        lines += _experiment(status, width, (height - len(lines)) // (len(shown) - shown.index(status)))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height] or [Text("Nothing has run yet.")]


def _refreshes(read_statuses: StatusReader) -> Iterator[Sequence[Status]]:
    while True:
        began = time.process_time()
        statuses = read_statuses()
        yield statuses
        if not any(each.active for each in statuses):
            return
        time.sleep(max(_REFRESH_SECONDS, (time.process_time() - began) * _REST_FACTOR))


def _on_terminal(refreshes: Iterator[Sequence[Status]]) -> None:
    console = Console()
    with Live(console=console, auto_refresh=False) as live:
        for statuses in refreshes:
            live.update(Text("\n").join(frame(statuses, console.width, console.height - 1)), refresh=True)


def _down_pipe(refreshes: Iterator[Sequence[Status]]) -> None:
    """Print a frame when some job's state has changed, and not for the mere passing of time."""
    seen = None
    for statuses in refreshes:
        states = [
            (list(map(timeless, each.notes)), [(job.state, job.attempts) for job in each.jobs])
            for each in statuses
        ]
        if states != seen:
            seen, lines = states, [line.plain for line in frame(statuses, *_PIPE_SIZE)]
            say("\n".join([f"--- {time.strftime('%H:%M:%S')}", *lines]))


def _experiment(status: Status, width: int, height: int) -> list[Text]:
    lines = _wrapped(headline(status), width, "bold")
    lines += [line for remark in remarks(status) for line in _wrapped(remark, width, "")[:2]]
    lines += [line for note in status.notes for line in _wrapped(note, width, "yellow")[:2]]
    sections = {title: rows for title, rows in _sections(status, width).items() if rows}
    room = _share(height - len(lines) - len(sections), [len(rows) for rows in sections.values()])
    for (title, rows), most in zip(sections.items(), room, strict=True):
        kept = rows if len(rows) <= most else [*rows[: most - 1], f"… {len(rows) - most + 1:,} more lines"]
        lines += [Text(title, _STYLES[title]), *(Text(f"  {row}".expandtabs(2)) for row in kept)]
    return lines


def _sections(status: Status, width: int) -> dict[str, list[str]]:
    def having(state: State) -> list[JobStatus]:
        return [job for job in status.jobs if job.chosen and job.state is state]

    running = sorted(having(State.RUNNING), key=lambda job: job.gpus or (sys.maxsize,))
    waiting = sorted(having(State.WAITING), key=lambda job: job.expected_start or sys.maxsize)
    devices = [f"GPU {gpu_list(job.gpus, job.share)}" if job.gpus else "CPU" for job in running]
    widest = max(map(len, devices), default=0)
    rows = _columns(running, width - widest - 1)
    return {
        "Failed": list(_failures(status, having(State.BLOCKED))),
        "Running": [f"{device:<{widest}} {row}" for device, row in zip(devices, rows, strict=True)],
        "Held": _columns(having(State.HELD), width),
        "Next": _columns(waiting if status.active else [], width),
    }


def _failures(status: Status, blocked: list[JobStatus]) -> Iterator[str]:
    for group in failures_by_cause(status.jobs):
        yield f"{len(group)} × {group[0].reason}"
        yield f"    {some([job.id for job in group], 2)}"
        if group[0].lines:
            yield f"    | {group[0].lines[-1]}"
    if blocked:
        yield f"{count(len(blocked), 'job')} blocked: {some([job.id for job in blocked], 1)}"


def _columns(jobs: list[JobStatus], width: int) -> list[str]:
    """Return a row for each job. Long ids differ at their ends, so their beginnings are cut."""
    room = min(max((len(job.id) for job in jobs), default=0), max(width * 4 // 9, 8))
    names = (job.id if len(job.id) <= room else "…" + job.id[1 - room :] for job in jobs)
    return [f"{name:<{room}} {why(job)}" for name, job in zip(names, jobs, strict=True)]


def _share(room: int, wanted: list[int]) -> list[int]:
    """Share the room out: short sections get all that they want, and long ones equal parts of the rest."""
    given = list(wanted)
    for served, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        given[index] = max(min(wanted[index], room // (len(wanted) - served)), 1)
        room -= given[index]
    return given


def _wrapped(text: str, width: int, style: str) -> list[Text]:
    return [Text(line, style) for line in textwrap.wrap(text, width, subsequent_indent="  ")]
