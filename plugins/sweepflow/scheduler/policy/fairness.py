"""Whose turn it is, among several people."""

from dataclasses import replace
from math import log

from sweepflow.scheduler.policy.model import OURS, Owner, Queue

HALF_LIFE_HOURS = 24.0


def use_after(use: float, gpus: float, hours: float) -> float:
    """Return what `use` has become after holding `gpus` for `hours`. Older use counts for less."""
    kept = float(0.5 ** (max(0.0, hours) / HALF_LIFE_HOURS))
    return use * kept + gpus * (1 - kept) * HALF_LIFE_HOURS / log(2)


def account(queue: Queue, now: float) -> Owner:
    """Return our `Owner` brought up to `now`. Keep it, and pass it in with the next queue."""
    owner = queue.owners.get(OURS, Owner())
    use = use_after(owner.use, 0, now - owner.at)
    for job in queue.entries:
        if job.owner == OURS and (running := queue.running.get(job.key)):
            gpus = running.allocation.share or len(running.allocation.gpus)
            use += use_after(0, gpus, now - max(owner.at, running.since))
    return replace(owner, use=use, at=now)
