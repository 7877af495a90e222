"""The guard's process: reads an assignment from standard input, waits for its GPUs, and makes one attempt."""

import json
import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sweepflow.guard.assignment import Assignment, Exit
from sweepflow.guard.attempt import Guard
from sweepflow.guard.retrying import is_transient
from sweepflow.guard.tree import Signals
from sweepflow.resources.leases import Lease, Leases
from sweepflow.store.files import GLANCE, is_disk_full, stamp, try_lock
from sweepflow.store.grants import GrantStore, key_of
from sweepflow.store.wakeup import DirWatcher
from sweepflow.util.codec import decode

# A task that was not called up gives its worker back soon. One that was waits longer, but not for long.
_WAIT_SECONDS = 3.0
_STAGED_WAIT_SECONDS = 30.0
_POLL_SECONDS = 0.1


class Refusal(Exception):
    """The guard will not start the job. Carries its exit status and the reason."""

    def __init__(self, status: Exit, reason: str = "") -> None:
        self.status, self.reason = status, reason


@contextmanager
def admitted(assignment: Assignment, token: str, wanted: Callable[[], bool]) -> Iterator[Lease]:
    """Wait for the job's turn and yield its lease, or raise `Refusal`.

    The body runs within the queue's turn, so the dispatcher sees the job as waiting or as running.
    """
    grant_store, key = GrantStore(assignment.store.home), key_of(assignment.experiment, assignment.job.id)
    watcher = DirWatcher()
    watcher.on_replace(grant_store.grants_file)
    began = called = time.monotonic()
    while wanted():
        if any(stamp(Path(file)) != was for file, was in assignment.judged_by.items()):
            raise Refusal(Exit.OUTDATED)
        allowed, staged = _allowed(assignment, grant_store, key)
        outcome: Lease | str = "waits for its turn in the queue"
        if allowed is not None:
            with grant_store.turn():
                if _allowed(assignment, grant_store, key)[0] == allowed:
                    leases = Leases(grant_store.home, assignment.machine)
                    outcome = leases.take_for(assignment.asked, allowed, key, token)
                if isinstance(outcome, Lease):
                    yield outcome
                    return
        now = time.monotonic()
        called = now if staged else called
        if now - called > _WAIT_SECONDS or now - began > _STAGED_WAIT_SECONDS:
            raise Refusal(Exit.NO_GPU, str(outcome))
        watcher.wait(_POLL_SECONDS)
    raise Refusal(Exit.OUTDATED)


def _allowed(
    assignment: Assignment, grant_store: GrantStore, key: str
) -> tuple[tuple[int, ...] | None, bool]:
    """Return the GPUs to try (None if the job may not start), and whether its turn is near."""
    heartbeat = grant_store.heartbeat() if assignment.obeys_grants else None
    if heartbeat is None or not heartbeat.admits:
        return assignment.candidates, False
    grants = grant_store.grants()
    grant = grants.granted.get(key)
    if grant and grant.after == assignment.after:
        allocation = grant.allocation
        if allocation.matches(assignment.asked) and allocation.node == assignment.machine.node:
            return allocation.gpus, True
    return None, key in grants.staged


def main() -> Exit:
    """Run the assignment on standard input, and return the guard's exit status."""
    signals = Signals()
    assignment = decode(Assignment, json.load(sys.stdin))
    folder = assignment.folder
    try:
        if try_lock(folder.lock, GLANCE) is None:
            return _refuse(Exit.NO_GPU, "another task is about to start this job")
        last = folder.record().last
        if (last.token if last else "") != assignment.after or (last and last.outcome == "running"):
            return Exit.OUTDATED
        guard = Guard(assignment, signals)
        with admitted(assignment, guard.token, lambda: _is_awaited() and not signals.terminated) as lease:
            guard.begin(lease)
    except Refusal as refusal:
        return _refuse(refusal.status, refusal.reason)
    except OSError as error:
        if not is_transient(error):
            raise
        trouble = "the disk is full" if is_disk_full(error) else f"storage error ({error.strerror})"
        return _refuse(Exit.NO_ROOM, f"{trouble}: {error.filename or folder.path}")
    guard.run()
    return Exit.ATTEMPTED


def _is_awaited() -> bool:
    """Return whether the task is still there to read our output."""
    output = select.poll()
    output.register(sys.stdout, select.POLLHUP | select.POLLERR)
    return not output.poll(0)


def _refuse(status: Exit, reason: str) -> Exit:
    print(reason)
    return status


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        from sweepflow.guard.server import serve

        serve(int(sys.argv[2]), main)
        sys.exit()
    status = main()
    sys.stdout.flush()
    # The next job is starting just now, and has better use for the CPU than the interpreter's clean-up.
    os._exit(status)
