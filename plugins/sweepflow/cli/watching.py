"""`status` and `logs`."""

import gc
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sweepflow.cli.options import AnyExp, Exp, Json, Real, Variant
from sweepflow.cli.output import aside, gpu_list, print_json, print_table
from sweepflow.cli.reporting import report
from sweepflow.errors import UsageError
from sweepflow.store.home import Home
from sweepflow.words import clock, some

if TYPE_CHECKING:
    from sweepflow.cli.target import Target
    from sweepflow.results.status import Status

_MOST_FAILURES_QUOTED = 10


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
    if watch and as_json:
        raise UsageError("--watch and --json exclude each other", "give one of them")
    if watch:
        from sweepflow.cli.screen import keep_showing

        return keep_showing(lambda: _statuses(exp, variant, real))
    # A large plan is many objects and no garbage, and this process is about to end.
    gc.disable()
    found = _statuses(exp, variant, real)
    if as_json:
        return print_json(_as_data(found[0]) if exp else _all_as_data(found))
    for each in found:
        _print_status(each, every_job=len(found) == 1)
        if not exp:
            print()
    return None if found else print(f"Nothing has run in {Home.current().root} yet.")


def logs(
    exp: Exp,
    job: Annotated[str, Argument(metavar="JOB", help="A job's id, or a glob that fits one.")],
    variant: Variant = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the job has ended.")] = False,
    attempt: Annotated[int | None, Option(min=1, metavar="N", help="Default: the latest.")] = None,
    real: Real = False,
) -> None:
    """Print all that a job has printed."""
    from sweepflow.campaign.selection import check_choice, matching
    from sweepflow.cli.target import Target

    target = Target.named(exp, variant, real=real)
    if "/" in job or not target.experiment.folder(job).record().attempts:
        jobs = target.board().campaign.jobs
        check_choice(jobs, [job], {})
        ids = (
            [job] if any(each.id == job for each in jobs) else [each.id for each in matching(jobs, [job], {})]
        )
        if len(ids) > 1:
            raise UsageError(f"{job} stands for several jobs", f"name one: {some(ids)}")
        job = ids[0]
    folder = target.experiment.folder(job)
    made = len(folder.record().attempts)
    if attempt and attempt > made:
        raise UsageError(f"{job} has no attempt {attempt}", f"its folder holds {made}")
    if follow and not attempt:
        _follow(target, job)
    elif made:
        _copy(folder.log(attempt or made), 0)
    else:
        aside(f"{job} has not started yet.")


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


def _statuses(exp: str | None, variant: str | None, real: bool) -> "list[Status]":
    from sweepflow.catalog.listing import listings
    from sweepflow.cli.target import Target

    if exp:
        return [Target.named(exp, variant, real=real).status()]
    home = Home.current()
    targets = (Target.of(home, listing, real=real) for listing in listings(home))
    return [target.status() for target in targets if target.run or target.experiment.recorded_jobs()]


def _as_data(status: "Status") -> dict[str, object]:
    return vars(status) | {"jobs": [vars(job) for job in status.jobs]}


def _all_as_data(found: "list[Status]") -> dict[str, object]:
    return {
        "jobs": [{"experiment": each.experiment, **vars(job)} for each in found for job in each.jobs],
        "experiments": [{key: value for key, value in vars(each).items() if key != "jobs"} for each in found],
    }


def _print_status(status: "Status", *, every_job: bool) -> None:
    jobs = [job for job in status.jobs if every_job or (job.chosen and job.state != "done")]
    if jobs:
        rows = ((job.id, job.state, gpu_list(job.gpus), job.attempts or "", job.reason) for job in jobs)
        print_table(("job", "state", "GPUs", "attempts", "why"), rows, right=(3,))
    print_failures(status)
    print("\n" * bool(jobs) + headline(status))
    for note in status.notes:
        print(note)


def _follow(target: "Target", job: str) -> None:
    """Through its retries too."""
    from sweepflow.cli.target import catch_up
    from sweepflow.guard.verdict import is_here
    from sweepflow.store.activity import is_active

    folder, token, read_to = target.experiment.folder(job), "", 0
    while True:
        catch_up(target.experiment)
        record = folder.record()
        if record.last and record.last.token != token:
            token, read_to = record.last.token, 0
        if record.last:
            read_to = _copy(folder.log(record.last.number), read_to)
        if not (record.running and (folder.guarded() or not is_here(record.attempts[-1]))):
            due = is_active(target.experiment) and target.board().standings.get(job)
            if (not due or due.ended) and folder.record() == record:
                return
        time.sleep(0.3)


def _copy(log: Path, start: int) -> int:
    if not log.exists():
        return start
    with log.open("rb") as file:
        file.seek(start)
        while chunk := file.read(1 << 20):
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
        return file.tell()


COMMANDS = (status, logs, report)
