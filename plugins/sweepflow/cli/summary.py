"""The lines that sum a run up: its headline and its failures."""

import time
from typing import TYPE_CHECKING

from sweepflow.words import clock, some

if TYPE_CHECKING:
    from sweepflow.results.status import Status

_MOST_FAILURES_QUOTED = 10


def headline(status: "Status") -> str:
    from sweepflow.results.status import tally

    now, name = time.time(), status.experiment + " (rehearsal)" * status.rehearsal
    line = f"{name}: {tally(job.state for job in status.jobs if job.chosen)}"
    if left_out := sum(not job.chosen for job in status.jobs):
        line += f" ({left_out} not chosen)"
    if status.first_look:
        line += f"; first look about {clock(status.first_look, now)}"
    if status.expected_end:
        unforeseen = any(
            j.chosen and j.state in ("waiting", "held") and not j.expected_end for j in status.jobs
        )
        line += f"; {'what can run ' * unforeseen}ends about {clock(status.expected_end, now)}"
    return line


def print_failures(status: "Status") -> None:
    """One job's last lines stand for all that failed in the same way."""
    from sweepflow.results.status import failures_by_cause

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
