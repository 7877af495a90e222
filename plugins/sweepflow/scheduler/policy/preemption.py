"""Makes room for a waiting job by stopping others, and keeps that room for it until they have gone."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, takewhile
from math import floor, isfinite

from sweepflow.scheduler.policy.choice import Claims, choose, holdings, in_order, note_front
from sweepflow.scheduler.policy.line import JobClass
from sweepflow.scheduler.policy.model import QueuedJob, StopReason
from sweepflow.scheduler.policy.room import UNIT
from sweepflow.scheduler.policy.state import Choice, QueueState, Started

# After one preemption a job may run this long, or until its next checkpoint. Each further one doubles it.
PROTECTED_HOURS = 5 / 60
_MOST_DOUBLINGS = 30
# The stops after which a job waits for another turn.
COMES_BACK = ("preempted", "idle")

# The jobs that could be stopped for a turn, each with whether that takes its owner below its share.
_Victims = Mapping[Started, bool]


def protected_until(job: QueuedJob, since: float) -> float:
    """Return until when an attempt that has saved nothing is not preempted."""
    if job.preemptions < 1:
        return since
    return since + PROTECTED_HOURS * (1 << min(job.preemptions - 1, _MOST_DOUBLINGS))


def clear_lent_gpus(state: QueueState) -> None:
    for loan in state.shapes.loans:
        for run in list(state.running.values()) if loan.now else ():
            is_lenders = run.rank >= 0 and state.queue.owner(run.job.owner).user == loan.user
            if is_lenders and not run.stopping and (lent := set(loan.gpus).intersection(run.allocation.gpus)):
                state.stop(run, "preempted", f"GPU {min(lent)} has been lent")


def preempt(state: QueueState, before: Choice | None) -> bool:
    """Make room for one turn that comes before this one. Return whether that was done."""
    return _make_room(state, before, _preemptible, "preempted")


def evict_services(state: QueueState) -> bool:
    """Stop services that stand unused in the way of a job that goes before their users."""
    is_vacant = any(run.ready and not state.services[key].running for key, run in state.serving.items())
    return is_vacant and _make_room(state, None, _vacant_services, "idle")


def _make_room(
    state: QueueState,
    before: Choice | None,
    victims_for: Callable[[QueueState, JobClass], _Victims],
    why: StopReason,
) -> bool:
    last = before.job_class if before else None
    classes = list(takewhile(lambda each: each is not last, chain.from_iterable(in_order(state))))
    leaving = [run for run in state.yielding.values() if run.stopping]
    is_handing_over = any(run.stopping in COMES_BACK for run in leaving)
    found = None
    with state.without(leaving):
        for job_class in classes:
            victims = victims_for(state, job_class) if job_class.now else {}
            if (victims or is_handing_over) and (found := _turn_without(state, job_class, victims)):
                break
    if not found:
        return False
    choice, stopped = found
    job = state.jobs[choice.rank]
    for run in stopped:
        state.stop(run, why, f"it made room for {state.queue.name_of(job, run.job)}")
    note_front(state, choice.job_class)
    state.start(choice, pending=True)
    return True


def _turn_without(
    state: QueueState, job_class: JobClass, victims: _Victims
) -> tuple[Choice, Sequence[Started]] | None:
    """Return the class's first turn and the jobs to stop for it, if it would then be the next to start."""
    stopped = _cheapest(state, job_class, victims)
    if stopped is None:
        return None
    fronts = dict(state.turns.fronts)
    if stopped:
        note_front(state, job_class)
    with state.without(stopped):
        choice = choose(state, Claims(state))
    state.turns.fronts = fronts
    return (choice, stopped) if choice and choice.rank == job_class.head else None


def _cheapest(state: QueueState, job_class: JobClass, victims: _Victims) -> Sequence[Started] | None:
    """Return victims that are enough to make room, with none to spare and little work lost."""
    if state.room.place_all(job_class.now):
        return ()

    def order(cost: Callable[[Started], float]) -> list[Started]:
        return sorted(
            victims, key=lambda run: (victims[run], cost(run), state.turns.name(run.job.owner), -run.rank)
        )

    def lost(run: Started) -> float:
        return _unsaved(state, run) * (run.placement.held or 1)

    # Few narrow jobs may lose less than one wide job, or more.
    tries = (_enough(state, job_class, order(cost)) for cost in (lost, lambda run: _unsaved(state, run)))
    found = [runs for runs in tries if runs]
    return min(
        found, key=lambda runs: (sum(map(victims.__getitem__, runs)), sum(map(lost, runs))), default=None
    )


def _enough(state: QueueState, job_class: JobClass, order: Sequence[Started]) -> list[Started]:
    """Return the jobs that must go, sparing each that can be spared, from the last of the order on."""
    room, needed = state.room.copy(), []
    for run in order:
        room.give(run.placement)
    if not room.place_all(job_class.now):
        return []
    for run in reversed(order):
        room.take(run.placement)
        if not room.place_all(job_class.now):
            room.give(run.placement)
            needed.append(run)
    return needed


def _unsaved(state: QueueState, run: Started) -> float:
    return max(0.0, state.now - max(run.since, run.saved or run.since))


def _vacant_services(state: QueueState, job_class: JobClass) -> _Victims:
    if job_class.later:
        return {}
    wanted = {key for each in state.line.classes() if each.head <= job_class.head for key in each.services}
    return {
        run: False
        for key, run in state.serving.items()
        if run.ready
        and run.job.owner == job_class.owner
        and key not in wanted
        and not state.services[key].running
    }


def _preemptible(state: QueueState, job_class: JobClass) -> _Victims:
    job = state.jobs[job_class.head]
    # Packing reorders jobs within a whole number, so a fraction is no urgency.
    less_urgent = floor(job.priority) + 1 if isfinite(job.priority) else job.priority
    runs = [
        run
        for run in state.yielding.values()
        if (run.job.owner != job.owner or (run.job.priority >= less_urgent and run.rank > job_class.head))
        and not run.job.service
        and run not in state.started
        and (run.saved is not None or protected_until(run.job, run.since) <= state.now)
    ]
    victims = {run: False for run in runs if run.job.owner == job.owner}
    if len(victims) < len(runs) and job_class.has_gpus:
        victims.update(_over_their_share(state, job_class, [run for run in runs if run not in victims]))
    return victims


def _over_their_share(
    state: QueueState, job_class: JobClass, runs: Sequence[Started]
) -> Iterator[tuple[Started, bool]]:
    """Yield the jobs of users who hold more than their share, and likewise of the same user's other homes."""
    held = holdings(state)
    user = state.queue.owner(job_class.owner).user
    active = {*(+held), *(each.owner for each in state.line.classes() if each.has_gpus)}
    user_of = {owner: state.queue.owner(owner).user for owner in active | {run.job.owner for run in runs}}
    by_user = state.turns.by_user(held)
    share = len(state.shapes.gpus) * UNIT / len({user_of[owner] for owner in active})
    others = [(user_of[run.job.owner], run) for run in runs if user_of[run.job.owner] != user]
    yield from _beyond(state, job_class, by_user[user], share, by_user, others)
    share = by_user[user] / sum(user_of[owner] == user for owner in active)
    own = [(run.job.owner, run) for run in runs if user_of[run.job.owner] == user]
    yield from _beyond(state, job_class, held[job_class.owner], share, held, own)


def _beyond(
    state: QueueState,
    job_class: JobClass,
    has: int,
    share: float,
    held: Counter[str],
    runs: Sequence[tuple[str, Started]],
) -> Iterator[tuple[Started, bool]]:
    """Yield the jobs that a party which `has` so much may displace. `runs` and `held` go by party.

    It must stay within its share, so that it is not displaced in turn. One that has nothing may go beyond,
    with a job that cannot be displaced.
    """
    wants = sum(shape.width * min(shape.parts.values(), default=1) for shape in job_class.now) * UNIT
    if has + wants > share + 1 and (has or state.jobs[job_class.head].preemptible):
        return
    left = held.copy()
    for party, run in sorted(runs, key=lambda pair: (_unsaved(state, pair[1]), pair[1].placement.gpus)):
        if held[party] > share:
            yield run, left[party] <= share
            left[party] -= run.placement.held
