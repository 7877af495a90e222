"""What starts now, and where."""

from collections.abc import Iterator
from operator import itemgetter

from sweepflow.schedule.claim import Claim, can_claim, stake_claim
from sweepflow.schedule.lane import Lane
from sweepflow.schedule.model import Queue, Start
from sweepflow.schedule.state import QueueState, Started


def decide(queue: Queue, now: float) -> list[Start]:
    """The jobs to start now. Asked again once they run, it starts nothing more."""
    return [Start(run.job.key, run.gpus) for run in fill(QueueState(queue), now)]


def fill(state: QueueState, now: float) -> list[Started]:
    """Start all that may start. Each start can change who is first in line, so each gets a fresh look."""
    started = []
    while choice := min(_candidates(state, now), default=None):
        rank, gpus, lane = choice
        started.append(state.start(lane, rank, gpus, now))
    return started


def first_in_line(state: QueueState) -> Lane | None:
    """On a filled state, the lane whose head has the claim."""
    return next((lane for lane in _by_urgency(state) if can_claim(state, lane)), None)


def _candidates(state: QueueState, now: float) -> Iterator[tuple[int, tuple[int, ...], Lane]]:
    """From each lane that could hold the next job to start, that job's rank and GPUs."""
    first: Lane | None = None
    claim: Claim | None = None
    state.steps += 1 + len(state.ready) // 2
    for lane in _by_urgency(state):
        rooms = state.rooms_for(lane)
        if not rooms:
            if first is None and can_claim(state, lane):
                first = lane
        elif first is None:
            yield lane.ranks[0], rooms[0], lane
            return
        else:
            claim = claim or stake_claim(state, first, now)
            passing = [
                (rank, gpus) for gpus in rooms if (rank := claim.first_to_pass(lane, gpus)) is not None
            ]
            if passing:
                yield *min(passing, key=itemgetter(0)), lane


def _by_urgency(state: QueueState) -> list[Lane]:
    return sorted(state.ready, key=lambda lane: lane.ranks[0])
