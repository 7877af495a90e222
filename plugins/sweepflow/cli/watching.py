"""`status` and `logs`."""

import sys
import time
from dataclasses import asdict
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


def status(exp: AnyExp = None, variant: Variant = None, real: Real = False, as_json: Json = False) -> None:
    """Show what each job is doing, and why it waits. Works with Airflow down."""
    from sweepflow.catalog.listing import listings
    from sweepflow.cli.target import Target

    if exp:
        one = Target.named(exp, variant, real=real).status()
        return print_json(asdict(one)) if as_json else _print_status(one, every_job=True)
    home = Home.current()
    targets = (Target.of(home, listing, real=real) for listing in listings(home))
    found = [target.status() for target in targets if target.run or target.experiment.recorded_jobs()]
    if as_json:
        jobs = [{"experiment": each.experiment, **asdict(job)} for each in found for job in each.jobs]
        summaries = [{key: value for key, value in vars(each).items() if key != "jobs"} for each in found]
        return print_json({"jobs": jobs, "experiments": summaries})
    for each in found:
        _print_status(each, every_job=len(found) == 1)
        print()
    return None if found else print(f"Nothing has run in {home.root} yet.")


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
    failed = [job for job in status.jobs if job.state == "failed" and job.chosen]
    for job in failed[:_MOST_FAILURES_QUOTED]:
        print(f"\n{job.id} failed: {job.reason}")
        for line in job.lines:
            print(f"  | {line}")
        if job.attempts:
            print(f"  whole log: sweepflow logs {status.experiment} {job.id}")
    if rest := failed[_MOST_FAILURES_QUOTED:]:
        print(f"\nAlso failed: {some([job.id for job in rest], 10)}")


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
    from sweepflow.store.activity import is_active

    folder, token, read_to = target.experiment.folder(job), "", 0
    while True:
        record = folder.record()
        if record.last and record.last.token != token:
            token, read_to = record.last.token, 0
        if record.last:
            read_to = _copy(folder.log(record.last.number), read_to)
        if not (record.running and folder.guarded()):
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
