"""One decision: what starts now and where, and what is stopped.

Every home works out the whole decision, for all owners, and is told its own part.
"""

from dataclasses import replace

from sweepflow.scheduler.policy.choice import Claims, choose, note_front
from sweepflow.scheduler.policy.fairness import Front, uses_at
from sweepflow.scheduler.policy.model import OURS, Owner, Queue, Start, StopRequest
from sweepflow.scheduler.policy.preemption import clear_lent_gpus, evict_services, preempt
from sweepflow.scheduler.policy.services import stop_needless
from sweepflow.scheduler.policy.state import QueueState


def decide(queue: Queue, now: float) -> list[Start]:
    """Return our jobs to start now. Asked again once they run, it starts nothing more."""
    started = decided(queue, now).started
    return [
        Start(run.job.key, run.allocation) for run in started if run.job.owner == OURS and not run.pending
    ]


def stops(queue: Queue, now: float) -> list[StopRequest]:
    """Return our running jobs to stop now. One that is `stopping` is not named again."""
    ours = {job.key: job for job in queue.entries if job.key in queue.running and job.owner == OURS}
    if not queue.loans and not any(job.service or job.preemptible for job in ours.values()):
        return []
    return [stop for stop in decided(queue, now).stops if stop.key in ours]


def account(queue: Queue, now: float) -> Owner:
    """Return our `Owner` brought up to `now`. Publish it, and pass it in with the next queue."""
    is_alone = queue.owners.keys() <= {OURS} and all(job.owner == OURS for job in queue.entries)
    front = (None if is_alone else decided(queue, now).turns.fronts.get(OURS)) or Front(0.0, "")
    use = uses_at(queue, now, [OURS])[OURS]
    return replace(queue.owner(OURS), use=use, at=now, front=front.key, front_since=front.since)


def decided(queue: Queue, now: float) -> QueueState:
    state = QueueState(queue, now)
    fill(state)
    return state


def fill(state: QueueState) -> None:
    """Start and stop all that is due. Each can change who is first in line, so each gets a fresh look."""
    state.started = []
    state.stops = []
    if state.turns.fronts:
        _drop_old_fronts(state)
    if state.shapes.loans:
        clear_lent_gpus(state)
    if state.serving:
        stop_needless(state)
    while True:
        claims = Claims(state)
        choice = choose(state, claims)
        if state.yielding and preempt(state, choice):
            continue
        for job_class in claims.binding if state.turns.are_taken else ():
            note_front(state, job_class)
        if choice:
            state.start(choice)
        elif not (state.serving and (stop_needless(state) or evict_services(state))):
            return


def _drop_old_fronts(state: QueueState) -> None:
    state.turns.fronts = {
        owner: front
        for owner, front in state.turns.fronts.items()
        if (job_class := state.line.class_of.get(state.ranks.get(front.key, -1))) and job_class.owner == owner
    }
