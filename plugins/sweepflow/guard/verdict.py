"""Recording how an attempt ended, also for one whose guard was killed before it could."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sweepflow.guard import causes
from sweepflow.guard.assignment import Assignment
from sweepflow.guard.causes import Failure
from sweepflow.guard.retrying import confirmed_lack, retried
from sweepflow.plan import Job
from sweepflow.resources.cgroups import remove_abandoned
from sweepflow.resources.leases import processes_of
from sweepflow.resources.nodes import this_node
from sweepflow.store.files import lock_if_free
from sweepflow.store.folder import JobFolder
from sweepflow.store.logs import last_lines
from sweepflow.store.paths import expand
from sweepflow.store.records import Attempt, Record, Stop
from sweepflow.store.trainer_states import keep_states

# Stops that only save GPU time. A job that has ended well before one reached it keeps its result.
NEEDLESS_ONCE_DONE: tuple[Stop, ...] = ("pruned", "preempted", "paused", "service lost")


def conclude(
    assignment: Assignment,
    record: Record,
    attempt: Attempt,
    stop: Stop | None,
    failure: Failure | None,
    review: Callable[[Attempt], Attempt] | None = None,
    give_up: Callable[[], bool] = lambda: False,
) -> None:
    """Record the verdict, as `review` amends it. Storage errors are waited out until `give_up` holds."""
    attempt = judged(assignment.job, record, attempt, stop, failure)
    if review:
        attempt = review(attempt)
    _record(assignment.folder, record, attempt, give_up)


def recover(folder: JobFolder, job: Job) -> None:
    """If the job is on record as running and has no guard: stop what is left of it, and say so."""
    from sweepflow.guard.stopping import stop_unguarded

    with lock_if_free(folder.lock) as held:
        record = folder.record()
        if held and record.running and is_here(attempt := record.attempts[-1]):
            # Finding the processes takes a while on a busy machine, and the job may finish meanwhile.
            exited: list[bool] = []
            stop_unguarded(
                partial(processes_of, attempt.token),
                stop_signal_of(job),
                job.grace,
                before_signal=lambda: exited.append(folder.exit_status(attempt.number).exists()),
            )
            remove_abandoned(attempt.token)
            finished = all(exited) and _finished_unwatched(folder, job, attempt)
            _write_off(folder, job, None if finished else "interrupted", None, "its guard was lost")


def stop_signal_of(job: Job) -> signal.Signals:
    return signal.Signals[f"SIG{job.stop_signal}"]


def is_here(attempt: Attempt) -> bool:
    """Return whether this process could see the attempt's processes."""
    return not attempt.ticket and attempt.node == this_node()


def overrule(
    folder: JobFolder, job: Job, stop: Stop | None, failure: Failure | None, detail: str = ""
) -> None:
    """Say how an attempt elsewhere ended, if it has no verdict or only that it was interrupted."""
    last = folder.record().last
    if last and last.outcome == "running" and _finished_unwatched(folder, job, last):
        _write_off(folder, job, None, None, detail)
    elif last and (last.outcome == "running" or (last.outcome == "interrupted" and stop != "interrupted")):
        _write_off(folder, job, stop, failure, detail)


def _write_off(folder: JobFolder, job: Job, stop: Stop | None, failure: Failure | None, detail: str) -> None:
    record = folder.record()
    attempt = record.attempts[-1]
    asked = folder.stop_asked(attempt)
    if asked in NEEDLESS_ONCE_DONE and not (stop or failure):
        asked = None
    detail = (asked and folder.stop_detail(attempt)) or detail
    attempt = replace(attempt, ended=attempt.ended or _last_seen(folder, attempt), detail=detail)
    failure = failure and replace(failure, lines=tuple(last_lines(folder.log(attempt.number), 8)))
    _record(folder, record, judged(job, record, attempt, asked or stop, failure))


def interrupt(folders: Sequence[JobFolder]) -> None:
    """Stop these jobs so that they are queued again, and wait until they have stopped."""
    for folder in folders:
        folder.ask_to_stop(folder.record().attempts[-1], "interrupted")
    while any(folder.guarded() for folder in folders):
        time.sleep(0.1)


def judged(job: Job, record: Record, attempt: Attempt, stop: Stop | None, failure: Failure | None) -> Attempt:
    """Return the attempt with its outcome, and whether another follows.

    A job that we stopped is never done, whatever its exit status. A service is, once nobody needs it.
    """
    same_round = [
        each for each in record.attempts if each.is_of_round(attempt) and each.token != attempt.token
    ]
    if stop == "marked success":
        return replace(attempt, outcome="accepted")
    if stop == "interrupted":
        retry = causes.deserves_retry(job, causes.INTERRUPTED, same_round)
        return replace(attempt, outcome="interrupted", cause=causes.INTERRUPTED, retry=retry)
    if stop == "unused":
        return replace(attempt, outcome="done")
    if stop == "pruned" or stop == "preempted":
        return replace(attempt, outcome=stop, cause=stop, retry=stop == "preempted")
    if stop:
        return replace(
            attempt, outcome="stopped", cause=stop, retry=stop not in ("cancelled", "marked failed")
        )
    if failure is None:
        return replace(attempt, outcome="done")
    retry = causes.deserves_retry(job, failure.cause, same_round)
    return replace(
        attempt,
        outcome="failed",
        cause=failure.cause,
        detail=failure.detail,
        lines=failure.lines,
        retry=retry,
    )


def _record(
    folder: JobFolder, record: Record, attempt: Attempt, give_up: Callable[[], bool] = lambda: False
) -> None:
    """Write the verdict, waiting out storage errors: giving up would make a finished job run again."""

    def save() -> None:
        with suppress(OSError):
            folder.reserved_space.unlink()
        folder.save_attempt(record, attempt)

    if attempt.outcome == "done":
        keep_states(folder.path)
    retried(save, give_up)
    with suppress(OSError):
        folder.forget_stop(attempt)
    if attempt.node:
        retried(partial(folder.node_heartbeat.unlink, missing_ok=True), give_up)
    if attempt.cause == "cancelled":
        retried(folder.undo_redo, give_up)


def _finished_unwatched(folder: JobFolder, job: Job, attempt: Attempt) -> bool:
    """Return whether the job ended well with no guard to see it.

    False if it has a check that only a guard can make.
    """
    note = folder.exit_status(attempt.number)
    if (
        job.service
        or not note.exists()
        or note.read_text() != "0\n"
        or attempt.fingerprint != job.fingerprint
    ):
        return False
    return not any(
        output.kind == "command"
        or output.optional
        or confirmed_lack(output, expand(output.value, {**os.environ, **attempt.variables}), folder.path)
        for output in job.outputs
    )


def _last_seen(folder: JobFolder, attempt: Attempt) -> float:
    """Return when the attempt last wrote its log or exit status.

    After a reboot the present says nothing of when the job ended.
    """
    traces = (folder.log(attempt.number), folder.exit_status(attempt.number))
    return max([attempt.started, *(trace.stat().st_mtime for trace in traces if trace.exists())])
