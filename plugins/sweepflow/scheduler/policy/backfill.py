"""The claim of the first in line, and who may go ahead in spite of it: EASY backfill.

A claim is worked out afresh at every decision, so nothing remembers the start that was promised. Two
rules keep a stream of small jobs from pushing it back without bound:

- Slack is earned. A running job is taken to end later than its estimate by a tenth of the time that it
  has run, up to `slack`. A job that has just gone ahead has earned none, so the claimed start never
  jumps back: it recedes at a tenth of the clock's speed at most, and the clock catches up with it.
- An overdue job may end at any moment, or not for days. So it counts as ending now when we ask how soon
  the first in line could start, and as never ending when we ask what is to spare by then.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from operator import itemgetter

from sweepflow.scheduler.policy.line import JobClass
from sweepflow.scheduler.policy.room import Placement, Room
from sweepflow.scheduler.policy.services import end_of
from sweepflow.scheduler.policy.state import QueueState, Started

# Times closer than this (a third of a millisecond) are the same time: sums of estimates carry rounding.
INSTANT = 1e-7
_SLACK_PER_HOUR_RUN = 0.1
_TIME = itemgetter(0)

# When something comes free at the soonest, whether it is sure to by then, and what: a job's place, or a
# mask of GPUs that are no longer reserved.
_Release = tuple[float, bool, Started | int]


@dataclass(slots=True)
class BackfillWindow:
    job_class: JobClass
    # Any job may go ahead that takes at most this long.
    hours: float
    # The GPUs and the nodes that the first in line counts on, and how much of each thing that is counted.
    gpus: int
    nodes: set[str]
    amounts: dict[str, int]
    # What is sure to be free by then, and to be no longer reserved.
    room: Room
    opened: int
    # Such a claim lets the users of services pass, since those end only when their users have run.
    waits_for_service: bool

    def is_spared_by(self, placements: Sequence[Placement]) -> bool:
        """Return whether jobs could stay in these places for ever and not delay the first in line."""
        amounts, room, takes_gpus, counts = self.amounts, self.room, 0, []
        for placement in placements:
            takes_gpus |= placement.mask & self.gpus
            if amounts:
                counts += [count for count in placement.counts if count.name in amounts]
        if not takes_gpus and not counts:
            return True
        for placement in placements:
            room.take(placement)
        spared = (
            not takes_gpus and all(room.used[name] + amounts[name] <= limit for name, _, limit in counts)
        ) or _fit(room, self.job_class, self.opened) is not None
        for placement in placements:
            room.give(placement)
        return spared


def backfill_window(state: QueueState, job_class: JobClass) -> BackfillWindow | None:
    """Return the claim of the class's first turn. It has none unless running jobs' ends will make room."""
    if job_class.caps and _waits_for_its_elders(state, job_class):
        return None
    releases = sorted(_releases(state, job_class), key=_TIME)
    state.steps += 2 + len(releases) // 2
    room, opened, sure_opened = state.room.copy(), 0, 0
    start, placements, waits_for_service = inf, None, False
    unsure: list[Placement] = []
    for time, is_sure, what in releases:
        if time > start + INSTANT:
            break
        if isinstance(what, int):
            opened |= what
            sure_opened |= what if is_sure else 0
        else:
            room.give(what.placement)
            waits_for_service |= what.job.service and not what.stopping
            if not is_sure:
                unsure.append(what.placement)
        if placements is None and (placements := _fit(room, job_class, opened)):
            start = time
    if placements is None or (job_class.later and _fit(state.room, job_class, 0)):
        return None
    gpus, nodes, amounts = 0, set(), dict[str, int]()
    for shape, placement in zip(job_class.shapes, placements, strict=True):
        nodes.add(node := placement.allocation.node)
        for site in shape.sites:
            if site.node == node:
                gpus |= (
                    (room.open_to(shape) if shape.beside else room.free) & site.mask & (shape.usable | opened)
                )
        for name, amount, _ in placement.counts:
            amounts[name] = amounts.get(name, 0) + amount
    for placement in unsure:
        room.take(placement)
    return BackfillWindow(
        job_class, start - state.now, gpus, nodes, amounts, room, sure_opened, waits_for_service
    )


def _fit(room: Room, job_class: JobClass, opened: int) -> Sequence[Placement] | None:
    if shape := job_class.only:
        placement = room.place(shape, shape.usable | opened)
        return (placement,) if placement else None
    return room.place_all(job_class.shapes, opened=opened)


def _waits_for_its_elders(state: QueueState, job_class: JobClass) -> bool:
    """Return whether more urgent jobs alone fill a `max_parallel`. Idle GPUs would not help it then."""
    for cap in job_class.caps:
        if state.room.used[cap.name] + job_class.caps.count(cap) > cap.limit and not any(
            run.rank > job_class.head and cap in run.placement.counts for run in state.running.values()
        ):
            return True
    return False


def _releases(state: QueueState, job_class: JobClass) -> list[_Release]:
    now, slack = state.now, state.queue.slack
    releases: list[_Release] = []
    for run in state.running.values():
        if run.job.service and not run.stopping:
            if run.job.key not in job_class.services:
                releases.append((end_of(state, run), False, run))
        elif run.due <= now or run.stopping:
            releases.append((now, False, run))
        elif slack and now > run.since:
            earned = (now - run.since) * _SLACK_PER_HOUR_RUN
            releases.append((run.due + (earned if earned < slack else slack), True, run))
        else:
            releases.append((run.due, True, run))
    if state.shapes.reservations:
        releases += list(_returning(state, job_class, releases))
    return releases


def _returning(state: QueueState, job_class: JobClass, releases: Sequence[_Release]) -> Iterator[_Release]:
    """Yield the reserved GPUs that come back once some running jobs have ended."""
    reserved = state.shapes.reservations.get(job_class.owner)
    last = (
        {name: keys for name, keys in reserved.members.items() if keys <= state.running.keys()}
        if reserved
        else {}
    )
    if not reserved or not last:
        return
    ends = {what.job.key: (time, is_sure) for time, is_sure, what in releases if not isinstance(what, int)}
    lent = state.shapes.lent_by(job_class.owner)
    for gpu, names in reserved.groups.items():
        keys = [key for name in names for key in last.get(name, ())]
        if names <= last.keys() and not lent >> gpu & 1 and all(key in ends for key in keys):
            yield max(ends[key][0] for key in keys), all(ends[key][1] for key in keys), 1 << gpu
