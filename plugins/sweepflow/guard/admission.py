"""Waiting at the lease: for the dispatcher's grant, or with no dispatcher for any free GPUs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sweepflow.gpus.leases import Lease, Leases
from sweepflow.guard.assignment import Assignment, Exit
from sweepflow.store.bell import Bell
from sweepflow.store.files import stamp
from sweepflow.store.grants import Desk, key_of

# A task that was not called up gives its worker back soon. One that was waits longer, but not for long.
_PATIENCE = 3.0
_PATIENCE_WHEN_STAGED = 30.0
_LOOK_AGAIN = 0.1


class Refusal(Exception):
    def __init__(self, status: Exit, reason: str = "") -> None:
        self.status, self.reason = status, reason


@contextmanager
def admitted(assignment: Assignment, token: str, wanted: Callable[[], bool]) -> Iterator[Lease]:
    """The body runs within the queue's turn, so the dispatcher sees the job as waiting or as running."""
    desk, key = Desk(assignment.store.home), key_of(assignment.experiment, assignment.job.id)
    bell = Bell()
    bell.on_replace(desk.grants_file)
    began = called = time.monotonic()
    while wanted():
        if any(stamp(Path(file)) != was for file, was in assignment.judged_by.items()):
            raise Refusal(Exit.OUTDATED)
        candidates, staged = _allowed(assignment, desk, key)
        outcome: Lease | str = "waits for its turn in the queue"
        if candidates is not None:
            with desk.turn():
                if _allowed(assignment, desk, key)[0] == candidates:
                    outcome = Leases(desk.home, assignment.machine).take(
                        candidates, assignment.job.gpus, key, token
                    )
                if isinstance(outcome, Lease):
                    yield outcome
                    return
        now = time.monotonic()
        called = now if staged else called
        if now - called > _PATIENCE or now - began > _PATIENCE_WHEN_STAGED:
            raise Refusal(Exit.NO_GPU, str(outcome))
        bell.wait(_LOOK_AGAIN)
    raise Refusal(Exit.OUTDATED)


def _allowed(assignment: Assignment, desk: Desk, key: str) -> tuple[tuple[int, ...] | None, bool]:
    """The GPUs that the job may try for, if it may start at all, and whether its turn is near."""
    pulse = desk.pulse() if assignment.obeys_grants else None
    if pulse is None or not pulse.admits:
        return assignment.candidates, False
    grants = desk.grants()
    grant = grants.granted.get(key)
    if grant and (grant.after, len(grant.gpus), grant.node) == (
        assignment.after,
        assignment.job.gpus,
        assignment.machine.node,
    ):
        return grant.gpus, True
    return None, key in grants.staged
