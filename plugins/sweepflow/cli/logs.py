"""`logs`: print a job's output."""

import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sweepflow.cli.options import Exp, Real, Variant
from sweepflow.cli.output import remark
from sweepflow.errors import UsageError
from sweepflow.util.words import some

if TYPE_CHECKING:
    from sweepflow.cli.target import Target
    from sweepflow.store.oneoffs import OneOffFiles


def logs(
    exp: Exp,
    job: Annotated[str, Argument(metavar="JOB", help="A job's id, or a glob that fits one.")] = "",
    variant: Variant = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the job has ended.")] = False,
    attempt: Annotated[int | None, Option(min=1, metavar="N", help="Default: the latest.")] = None,
    real: Real = False,
) -> None:
    """Print all that a job has printed, or a detached `exec` with that id."""
    from sweepflow.cli import oneoffs

    if command := oneoffs.named(exp):
        return _of_one_off(command, follow=follow)
    if not job:
        raise UsageError("say which job", f"`sweepflow status {exp}` lists them")
    return _of_job(exp, job, variant, attempt, follow=follow, real=real)


def _of_one_off(files: "OneOffFiles", *, follow: bool) -> None:
    if not files.log.exists():
        raise UsageError(f"{files.id} prints to its terminal", "only `exec --detach` keeps a log")
    read_to = _copy(files.log, 0)
    while follow and (record := files.record()) and files.state(record) != "ended":
        time.sleep(0.3)
        read_to = _copy(files.log, read_to)
    _copy(files.log, read_to)


def _of_job(
    exp: str, job: str, variant: str | None, attempt: int | None, *, follow: bool, real: bool
) -> None:
    from sweepflow.cli.target import Target
    from sweepflow.state.selection import check_choice, matching

    target = Target.named(exp, variant, real=real)
    if "/" in job or not target.experiment.folder(job).record().attempts:
        jobs = target.run_state().context.jobs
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
        remark(f"{job} has not started yet.")


def _follow(target: "Target", job: str) -> None:
    """Print the job's output until it has ended, through its retries too."""
    from sweepflow.cli.target import catch_up
    from sweepflow.guard.verdict import is_here
    from sweepflow.store.experiment import is_active

    folder, token, read_to = target.experiment.folder(job), "", 0
    while True:
        catch_up(target.experiment)
        record = folder.record()
        if record.last and record.last.token != token:
            token, read_to = record.last.token, 0
        if record.last:
            read_to = _copy(folder.log(record.last.number), read_to)
        if not (record.running and (folder.guarded() or not is_here(record.attempts[-1]))):
            due = is_active(target.experiment) and target.run_state().job_states.get(job)
            if (not due or due.ended) and folder.record() == record:
                return
        time.sleep(0.3)


def _copy(log: Path, start: int) -> int:
    if not log.exists():
        return start
    with log.open("rb") as file:
        file.seek(start)
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return file.tell()
