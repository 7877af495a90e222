"""Decides whether services may start, how long they will last, and when they are no longer needed.

Two rules rule out a deadlock. A service starts only if its user fits beside all that then serve. And one
whose users cannot run is stopped, whatever has led to that.
"""

from bisect import bisect_left
from collections.abc import Sequence

from sweepflow.scheduler.policy.line import JobClass
from sweepflow.scheduler.policy.room import Placement, Room
from sweepflow.scheduler.policy.state import QueueState, Started


def leaves_room(state: QueueState, job_class: JobClass, placements: Sequence[Placement]) -> bool:
    """Return whether, with services started in these places, their user could run beside all services.

    So that no service stands unused, the users that go before it must have room as well.
    """
    room = _beside_services(state)
    ahead = [
        (other.shapes[0], bisect_left(other.ranks, job_class.head) if other.owner == job_class.owner else 1)
        for other in state.line.classes()
        if other.services and len(other.shapes) == 1 and room.place_all(other.shapes)
    ]
    for placement in placements:
        room.take(placement)
    # Each home must come to the same answer, in whatever order it lists the owners.
    ahead.sort(key=lambda pair: (-pair[0].width, -pair[0].resources.cpus, -pair[0].resources.memory))
    if not all(room.place(shape, shape.usable) for shape, number in ahead if number):
        return False
    for shape, number in ahead:
        for _ in range(number):
            if (seat := room.place(shape, shape.usable)) is None:
                break
            room.take(seat)
    return room.place_all(job_class.later) is not None


def hours_to_serve(state: QueueState, rank: int) -> float:
    """Return how long the services of this turn would run, with their users one after another."""
    jobs = map(state.jobs.__getitem__, state.members(rank))
    return max(job.hours + state.services[job.key].hours for job in jobs)


def end_of(state: QueueState, run: Started) -> float:
    """Return when a running service ends, with its waiting users one after another."""
    service = state.services[run.job.key]
    ready = state.now if run.ready else max(state.now, run.due)
    return max([ready, *(user.due for user in service.running)]) + max(0.0, service.hours)


def stop_needless(state: QueueState) -> bool:
    """Stop the services that have no user left, or none that can run. Return whether there were any."""
    before = len(state.stops)
    vacant = [
        run
        for key, run in state.serving.items()
        if not state.services[key].running and not run.stopping and run not in state.started
    ]
    for run in vacant:
        if not state.services[run.job.key].unended:
            state.stop(run, "unused")
    # One at a time, the newest first, since each makes room for the users of the others.
    for run in sorted(vacant, key=lambda run: (-run.since, state.turns.name(run.job.owner), -run.rank)):
        if not run.stopping and not _has_prospects(state, run):
            state.stop(run, "idle", "none of the jobs that use it can run for now")
    return len(state.stops) > before


def _has_prospects(state: QueueState, run: Started) -> bool:
    key, room = run.job.key, _beside_services(state)
    return any(key in each.services and room.place_all(each.shapes) for each in state.line.classes())


def _beside_services(state: QueueState) -> Room:
    room = state.shapes.empty.copy()
    for run in state.serving.values():
        if not run.stopping:
            room.take(run.placement)
    return room
