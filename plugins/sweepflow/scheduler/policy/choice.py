"""Picks the next turn: the first in order that fits, and that delays no first in line ahead of it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sweepflow.scheduler.policy.backfill import INSTANT, BackfillWindow, backfill_window
from sweepflow.scheduler.policy.fairness import Front
from sweepflow.scheduler.policy.line import JobClass
from sweepflow.scheduler.policy.room import UNIT, Placement
from sweepflow.scheduler.policy.services import hours_to_serve, leaves_room
from sweepflow.scheduler.policy.state import Choice, QueueState


@dataclass(slots=True)
class Claims:
    """The first in line among the jobs with GPUs, and among those without.

    Each is worked out only when a job behind it could start.
    """

    state: QueueState
    # The classes that have been found not to fit, in order.
    unfit: list[JobClass] = field(default_factory=list)
    _windows: dict[bool, BackfillWindow] = field(default_factory=dict)
    # The classes whose claim has held another back.
    binding: list[JobClass] = field(default_factory=list)

    def windows(self) -> Collection[BackfillWindow]:
        windows = self._windows
        for job_class in self.unfit:
            if job_class.has_gpus not in windows and (window := backfill_window(self.state, job_class)):
                windows[job_class.has_gpus] = window
        self.unfit.clear()
        return windows.values()


def choose(state: QueueState, claims: Claims) -> Choice | None:
    """Return the turn to take now, if there is one. It changes nothing in the state."""
    room, is_plain = state.room, not state.queue.promised
    for group in in_order(state):
        state.steps += 1 + len(group) // 2
        best: Choice | None = None
        for job_class in group:
            if best and job_class.head > best.rank:
                break
            if (shape := job_class.only) and is_plain:
                placement = room.place(shape, shape.usable)
                placements: Sequence[Placement] | None = (placement,) if placement else None
            else:
                placements = placements_for(state, job_class, job_class.head)
            if not placements:
                if job_class.can_starve:
                    claims.unfit.append(job_class)
            elif (choice := _past(claims, job_class, placements)) and not (best and best.rank < choice.rank):
                best = choice
        if best:
            return best
    return None


def placements_for(
    state: QueueState, job_class: JobClass, rank: int, closed: int = 0, avoided: Collection[str] = ()
) -> Sequence[Placement] | None:
    """Return where the jobs of this turn would go now, if there is room."""
    promised = state.queue.promised
    nodes = [promised.get(state.jobs[each].key, "") for each in state.members(rank)] if promised else ()
    placements = state.room.place_all(job_class.now, closed=closed, avoided=avoided, nodes=nodes)
    if placements and job_class.later and not leaves_room(state, job_class, placements):
        return None
    return placements


def _past(claims: Claims, job_class: JobClass, placements: Sequence[Placement]) -> Choice | None:
    """Return the class's most urgent turn that delays none of the claims."""
    state, head = claims.state, job_class.head
    windows = claims.windows()
    if job_class.services:
        windows = [window for window in windows if not window.waits_for_service]
    delayed = [window for window in windows if not window.is_spared_by(placements)]
    if not delayed:
        return Choice(job_class, head, placements)
    if elsewhere := _out_of_the_way(state, job_class, windows, delayed):
        return Choice(job_class, head, elsewhere)
    claims.binding += [window.job_class for window in delayed]
    hours = min([window.hours for window in delayed])
    if hours <= 0:
        return None
    if job_class.later:
        return Choice(job_class, head, placements) if hours_to_serve(state, head) <= hours + INSTANT else None
    rank = job_class.first_within(hours + INSTANT)
    if rank is None:
        return None
    if state.queue.promised and len(delayed) == len(windows):
        placements = placements_for(state, job_class, rank) or placements
    return Choice(job_class, rank, placements)


def _out_of_the_way(
    state: QueueState,
    job_class: JobClass,
    windows: Collection[BackfillWindow],
    delayed: Sequence[BackfillWindow],
) -> Sequence[Placement] | None:
    """Return a second-best place that no claim counts on: on other GPUs, or else on another node."""
    closed = 0
    for window in delayed:
        closed |= window.gpus
    shape = job_class.now[0]
    tries: list[Collection[str]] = [()] if shape.beside or state.room.free & shape.usable & ~closed else []
    if len(shape.sites) > 1:
        tries.append({node for window in delayed for node in window.nodes})
    for avoided in tries:
        placements = placements_for(state, job_class, job_class.head, closed, avoided)
        if placements and all(window.is_spared_by(placements) for window in windows):
            return placements
    return None


def in_order(state: QueueState) -> Sequence[Sequence[JobClass]]:
    """Return the classes in groups: each owner's front job, oldest first, then each owner's other jobs."""
    classes, turns = state.line.classes(), state.turns
    if not turns.are_taken:
        return (classes,)
    groups: dict[str, list[JobClass]] = {}
    for job_class in classes:
        groups.setdefault(job_class.owner, []).append(job_class)
    if len(groups) < 2 and not turns.fronts:
        return (classes,)
    fronts = []
    for owner in sorted(
        groups.keys() & turns.fronts, key=lambda each: (turns.fronts[each].since, turns.name(each))
    ):
        if front := _front_class(state, groups[owner], turns.fronts[owner]):
            groups[owner].remove(front)
            fronts.append([front])
    favoured = [
        each for each in groups if state.shapes.loans and state.shapes.lent_to(each) & state.room.free
    ]
    return [*fronts, *(groups[owner] for owner in turns.in_order(groups, holdings(state), favoured))]


def _front_class(state: QueueState, classes: Sequence[JobClass], front: Front) -> JobClass | None:
    """Return the class of an owner's front job, unless a more urgent job of that owner has come since."""
    rank = state.ranks.get(front.key, -1)
    found = state.line.class_of.get(rank)
    if found is None or found.head != rank or found not in classes:
        return None
    rivals = (
        each for each in classes[: classes.index(found)] if each.has_gpus == found.has_gpus and each.now
    )
    outranked = any(placements_for(state, each, each.head) or backfill_window(state, each) for each in rivals)
    return None if outranked else found


def note_front(state: QueueState, job_class: JobClass) -> None:
    """Let the class's first job keep its place, however the owners' standing changes while it waits."""
    front = state.turns.fronts.get(job_class.owner)
    rank = state.ranks.get(front.key, -1) if front else -1
    if state.turns.are_taken and (front is None or (rank in state.line.class_of and job_class.head < rank)):
        state.turns.fronts[job_class.owner] = Front(state.now, state.jobs[job_class.head].key)


def holdings(state: QueueState) -> Counter[str]:
    """Return how much GPU each owner holds, in `UNIT`s.

    GPUs on loan to it do not count. Nor does a service that waits for a user, which could otherwise wait
    for ever behind those who hold less.
    """
    held: Counter[str] = Counter()
    for run in state.running.values():
        job, placement = run.job, run.placement
        if not (job.service and run.ready and not state.services[job.key].running):
            lent = state.shapes.lent_to(job.owner) if state.shapes.loans else 0
            held[job.owner] += min(placement.load, UNIT) * (placement.mask & ~lent).bit_count()
    return held
