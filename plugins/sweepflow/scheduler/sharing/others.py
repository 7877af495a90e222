"""Puts the other participants' jobs into a queue, as far as the leases bear them out."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sweepflow.plan import Allocation
from sweepflow.resources.leases import Leases
from sweepflow.scheduler.policy import OURS, Loan, Owner, Queue, QueuedJob, Running
from sweepflow.scheduler.sharing.notices import LOANS, Holding, Participant, name_of, participants, user_name
from sweepflow.store.loans import LentGpu, lent_gpus
from sweepflow.util.graph import topological_order

# The notice of a home's dispatcher.
QUEUE = "queue"

# No estimate of another's counts for more, and no time that it names for longer ago.
_LONGEST_HOURS = 24.0 * 365
_PASSED_OVER = "its home does not take its turn"


def on_the_machine(
    queue: Queue, leases: Leases, now: float, *, part: str = QUEUE, passed_over: Collection[str] = ()
) -> Queue:
    """Return the queue with what others hold, wait for and have lent.

    `part` names the notice that the queue stands for. The waiting jobs of the `passed_over` do not count.
    """
    home, machine = leases.home, leases.machine
    own_name, held = name_of(home, part), _held_by(queue.running.values())
    found = [] if machine.kind == "workers" else participants(leases.folder, own_name if queue.owners else "")
    own = next((each.notice.owner for each in found if each.name == own_name), Owner(at=now))
    owner = replace(queue.owners.get(OURS, own), user=user_name(os.geteuid()), home=own_name)
    queue = replace(queue, owners={OURS: owner}, taken=leases.unavailable(set(queue.gpus) - held))
    index = {gpu.uuid: gpu.index for gpu in machine.gpus}
    others = [each for each in found if each.name != own_name and index.keys() & set(each.notice.uuids)]
    shares = {(gpu, each.token): each.share for gpu, own in leases.claims().items() for each in own if others}
    for other in others:
        waits = not other.hangs and other.name not in passed_over
        queue = _with(queue, other, index, shares, now, waits=waits)
    lent = [(each.user, each.notice.loans) for each in found if each.name != name_of(home, LOANS)]
    loans = _loans([(owner.user, lent_gpus(home)), *lent], queue, index, now)
    return replace(
        queue,
        owners=_counted_once(queue.owners),
        loans=(*loans, *_out_of_reach(others, index, owner.user)),
        claimed=leases.shared_by_others({running.token for running in queue.running.values()}),
    )


def own_key(job: QueuedJob) -> str:
    """Return a job's key as its own home knows it."""
    return job.key.removeprefix(_prefix(job.owner)) if job.owner != OURS else job.key


def _prefix(name: str) -> str:
    """Return what sets another's keys apart. No experiment has a tilde in its name."""
    return f"{name}~"


def _held_by(running: Iterable[Running]) -> set[int]:
    return {gpu for each in running for gpu in each.allocation.gpus}


def _with(
    queue: Queue,
    other: Participant,
    index: Mapping[str, int],
    shares: dict[tuple[int, str], float],
    now: float,
    *,
    waits: bool,
) -> Queue:
    notice, taken, running = other.notice, dict(queue.taken), {}

    def named(key: str) -> str:
        return _prefix(other.name) + key if key else ""

    def past(moment: float) -> float:
        return min(max(moment, now - _LONGEST_HOURS), now)

    for job in (job for job in notice.jobs if job.key in notice.running):
        holding = notice.running[job.key]
        if allocation := _borne_out(job, holding, index, taken, shares):
            saved = holding.saved and past(holding.saved)
            running[named(job.key)] = Running(
                allocation, past(holding.since), holding.ready, saved, holding.stopping, holding.token
            )
    reach = len(index.keys() & set(notice.uuids))
    jobs = [
        _renamed(job, other.name, named, None if waits or job.key in notice.running else _PASSED_OVER)
        for job in _without_cycles(notice.jobs)
        if (named(job.key) in running if job.key in notice.running else job.resources.gpus <= reach)
    ]
    listed = {job.key for job in jobs}
    owner = replace(notice.owner, user=other.user, home=other.name, front=named(notice.owner.front))
    return replace(
        queue,
        entries=(*queue.entries, *jobs),
        running={**queue.running, **{key: each for key, each in running.items() if key in listed}},
        taken={gpu: why for gpu, why in queue.taken.items() if gpu not in _held_of(running, listed)},
        owners={
            **queue.owners,
            other.name: replace(owner, at=past(owner.at), front_since=past(owner.front_since)),
        },
        reservations={
            **queue.reservations,
            **{named(k): tuple(index[u] for u in v if u in index) for k, v in notice.reservations.items()},
        },
        max_parallel={**queue.max_parallel, **{named(k): v for k, v in notice.max_parallel.items()}},
        entry_max_parallel={
            **queue.entry_max_parallel,
            **{named(k): v for k, v in notice.entry_max_parallel.items()},
        },
    )


def _held_of(running: Mapping[str, Running], keys: Collection[str]) -> set[int]:
    return _held_by(each for key, each in running.items() if key in keys and not each.allocation.share)


def _borne_out(
    job: QueuedJob,
    holding: Holding,
    index: Mapping[str, int],
    taken: dict[int, str],
    shares: dict[tuple[int, str], float],
) -> Allocation | None:
    """Return where the job runs, if those GPUs are leased. It uses them up, so no second job names them."""
    gpus = tuple(index[uuid] for uuid in dict.fromkeys(holding.uuids) if uuid in index)
    if len(gpus) != job.resources.gpus:
        return None
    if job.resources.is_shared and (share := shares.pop((gpus[0], holding.token), 0.0)):
        return Allocation(gpus, share=share)
    if not taken.keys() >= set(gpus):
        return None
    for gpu in gpus:
        del taken[gpu]
    return Allocation(gpus)


def _without_cycles(jobs: Sequence[QueuedJob]) -> list[QueuedJob]:
    keys = {job.key for job in jobs}
    sound = set(topological_order({job.key: keys & {*job.waits_on, *job.uses} for job in jobs}))
    return [job for job in jobs if job.key in sound]


def _renamed(job: QueuedJob, owner: str, named: Callable[[str], str], paused: str | None) -> QueuedJob:
    return replace(
        job,
        key=_prefix(owner) + job.key,
        owner=owner,
        hours=min(job.hours, _LONGEST_HOURS),
        waits_on=tuple(map(named, job.waits_on)),
        uses=tuple(map(named, job.uses)),
        experiment=named(job.experiment),
        reservation=named(job.reservation or "") or None,
        entry=named(job.entry),
        gang=named(job.gang),
        paused=paused or job.paused,
    )


def _counted_once(owners: Mapping[str, Owner]) -> dict[str, Owner]:
    """Return the owners with each home's past use on only one of them. All of a home's publish it."""
    homes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for key, owner in sorted(owners.items(), key=lambda pair: (-pair[1].use, pair[1].home)):
        homes[tuple(owner.home.split("-")[:2])].append(key)
    first = {keys[0] for keys in homes.values()}
    return {key: owner if key in first else replace(owner, use=0.0) for key, owner in owners.items()}


def _loans(
    lent: Iterable[tuple[str, Sequence[LentGpu]]], queue: Queue, index: Mapping[str, int], now: float
) -> Iterator[Loan]:
    """Yield the loans. Nobody can put a borrower first on more GPUs than would be their own fair share."""
    users = {owner.user for owner in queue.owners.values()}
    given: dict[str, int] = defaultdict(int)
    for user, gpus in lent:
        for each in (each for each in gpus if each.uuid in index and each.until / 3600 > now):
            given[user] += bool(each.to)
            is_theirs = each.to != user and given[user] <= math.ceil(len(index) / len(users | {user}))
            yield Loan(user, (index[each.uuid],), each.until / 3600, each.to if is_theirs else "", each.now)


def _out_of_reach(others: Sequence[Participant], index: Mapping[str, int], us: str) -> Iterator[Loan]:
    """Yield, as endless loans, the GPUs of ours that another user's `SWEEPFLOW_GPUS` leaves out."""
    for user in sorted({each.user for each in others} - {us}):
        theirs = {uuid for each in others if each.user == user for uuid in each.notice.uuids}
        if gpus := tuple(gpu for uuid, gpu in index.items() if uuid not in theirs):
            yield Loan(user, gpus, math.inf)
