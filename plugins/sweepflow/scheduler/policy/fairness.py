"""Whose turn it is, among several people: who holds least, and then who has lately used least."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from math import isfinite, log
from typing import NamedTuple

from sweepflow.plan import Allocation
from sweepflow.scheduler.policy.model import Owner, Queue

HALF_LIFE_HOURS = 24.0
# Use is compared to this many digits, so that rounding breaks no tie.
_DIGITS = 6


def use_after(use: float, gpus: float, hours: float) -> float:
    """Return what `use` has become after holding `gpus` for `hours`. Older use counts for less."""
    kept = float(0.5 ** (max(0.0, hours) / HALF_LIFE_HOURS))
    return use * kept + gpus * (1 - kept) * HALF_LIFE_HOURS / log(2)


class Front(NamedTuple):
    """A job for which others have been held back. It stays first in line until it starts."""

    since: float
    key: str


class Turns:
    """Every owner's use and front job, as a queue is played forward."""

    def __init__(self, queue: Queue, now: float) -> None:
        self._queue = queue
        self._now = now
        keys = {*queue.owners, *(job.owner for job in queue.entries)}
        self.are_taken = len(keys) > 1
        self.owners = {key: queue.owner(key) for key in keys}
        self.fronts = {
            key: Front(each.front_since, each.front) for key, each in self.owners.items() if each.front
        }
        self._use = uses_at(queue, now, keys) if self.are_taken else {}

    def name(self, owner: str) -> tuple[str, str]:
        """Return what every home calls the owner."""
        found = self._queue.owner(owner)
        return found.user, found.home

    def advance(self, holdings: Iterable[tuple[str, Allocation]], now: float) -> None:
        held = dict.fromkeys(self._use, 0.0)
        for owner, allocation in holdings:
            if owner in held:
                held[owner] += _gpus(allocation)
        self._use = {key: use_after(use, held[key], now - self._now) for key, use in self._use.items()}
        self._now = now

    def by_user(self, held: Mapping[str, int]) -> Counter[str]:
        """Return the sum of each user's owners."""
        sums: Counter[str] = Counter()
        for owner, amount in held.items():
            sums[self._queue.owner(owner).user] += amount
        return sums

    def in_order(
        self, owners: Iterable[str], held: Mapping[str, int], favoured: Collection[str]
    ) -> list[str]:
        """Sort owners by their users' standing, then by their own. The favoured have a free GPU on loan."""
        use = {owner: round(each * 10**_DIGITS) for owner, each in self._use.items()}
        user_held, user_use = self.by_user(held), self.by_user(use)

        def standing(owner: str) -> tuple[bool, int, int, str, int, int, str]:
            user, home = self.name(owner)
            return (
                owner not in favoured,
                user_held[user],
                user_use[user],
                user,
                held.get(owner, 0),
                use[owner],
                home,
            )

        return sorted(owners, key=standing)


def uses_at(queue: Queue, now: float, owners: Iterable[str]) -> dict[str, float]:
    """Return each owner's use at `now`: what it had noted, and what its running jobs have added since."""
    noted = {key: _believable(queue.owner(key), now) for key in owners}
    uses = {key: use_after(owner.use, 0, now - owner.at) for key, owner in noted.items()}
    for job in queue.entries if queue.running else ():
        if job.owner in uses and (running := queue.running.get(job.key)):
            hours = now - max(noted[job.owner].at, running.since)
            uses[job.owner] += use_after(0, _gpus(running.allocation), hours)
    return uses


def _believable(owner: Owner, now: float) -> Owner:
    use = min(owner.use, 1e9) if owner.use > 0 else 0.0
    return replace(owner, use=use, at=owner.at if isfinite(owner.at) else now)


def _gpus(allocation: Allocation) -> float:
    return allocation.share if 0 < allocation.share < 1 else len(allocation.gpus)
