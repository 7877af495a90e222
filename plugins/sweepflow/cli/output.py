"""Prints tables and JSON to standard output, and everything beside them to standard error."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sweepflow.errors import Problem
from sweepflow.util.words import clock, some

if TYPE_CHECKING:
    from sweepflow.status.jobs import JobStatus, Status

_MOST_FAILURES_QUOTED = 10


def say(message: str) -> None:
    print(message, flush=True)


def remark(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(problems: Iterable[Problem]) -> None:
    for problem in problems:
        remark(f"warning: {problem}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1 if sys.stdout.isatty() else None))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[int] = ()
) -> None:
    print("\n".join(table_lines(header, rows, right=right)))


def table_lines(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[int] = ()
) -> list[str]:
    """Return the rows in aligned columns. `right` lists the columns that hold numbers."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    layout = "  ".join(f"{{:{'>' if i in right else '<'}{width}}}" for i, width in enumerate(widths))
    return [layout.format(*line).rstrip() for line in lines]


def gpu_list(gpus: Iterable[int], share: float = 0.0) -> str:
    """Return GPUs as "0,1", and a share of one as "3 (25%)"."""
    return ",".join(map(str, gpus)) + (f" ({share * 100:.3g}%)" if share else "")


def why(job: "JobStatus") -> str:
    """Return a job's reason, after the values that TPE chose for it: its id does not show those."""
    from sweepflow.status.searches import in_words

    return f"{in_words(job.values)}: {job.reason}" if job.values else job.reason


def remarks(status: "Status") -> list[str]:
    """Return a line for each search, and for each piece of advice."""
    return [each.text for each in status.searches] + [each.text for each in status.advice]


def timeless(note: str) -> str:
    """Return a note without its "in 40 s", so that it is no news when only that has changed."""
    return re.sub(r" in [\d.]+ (s|min|h)\b", "", note)


def headline(status: "Status") -> str:
    from sweepflow.state.resolve import State
    from sweepflow.status.jobs import tally

    now = time.time()
    name = f"{status.experiment} (rehearsal)" if status.rehearsal else status.experiment
    line = f"{name}: {tally(job.state for job in status.jobs if job.chosen)}"
    if over_budget := sum(job.over_budget for job in status.jobs):
        line += f", {over_budget} skipped for the budget"
    if left_out := sum(not job.chosen for job in status.jobs) - over_budget:
        line += f" ({left_out} not chosen)"
    if status.first_look:
        line += f"; first look about {clock(status.first_look, now)}"
    if status.expected_end:
        unforeseen = any(
            j.chosen and j.state in (State.WAITING, State.HELD) and not j.expected_end for j in status.jobs
        )
        line += f"; {'what can run ' if unforeseen else ''}ends about {clock(status.expected_end, now)}"
    return line


def print_failures(status: "Status") -> None:
    """Print each cause of failure once, with the last lines of one job that it ended."""
    from sweepflow.status.jobs import failures_by_cause

    groups = failures_by_cause(status.jobs)
    for group in groups[:_MOST_FAILURES_QUOTED]:
        first = group[0]
        print(f"\n{some([job.id for job in group], 6)} failed: {first.reason}")
        for line in first.lines:
            print(f"  | {line}")
        if first.attempts:
            print(f"  whole log: sweepflow logs {status.experiment} {first.id}")
    if rest := [job.id for group in groups[_MOST_FAILURES_QUOTED:] for job in group]:
        print(f"\nAlso failed: {some(rest, 10)}")
