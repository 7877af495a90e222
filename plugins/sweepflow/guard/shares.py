"""Watching a job on a shared GPU: which of the neighbours is to blame when the card runs full."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from sweepflow.guard import causes
from sweepflow.guard.causes import Failure
from sweepflow.guard.monitoring import Sample
from sweepflow.resources.leases import Lease, Leases
from sweepflow.util.words import size

# By how much a job may pass its share unremarked, and the part of the card from which it counts as full.
_TOLERANCE = 1.05
_FULL = 0.95
_HEADROOM = 1.25
_SAMPLES_KEPT = 5


class ShareWatch:
    """Compares each sample of the card with the job's share. `claimed` gives the neighbours' shares."""

    def __init__(self, share: float, card_bytes: int, claimed: Callable[[], float]) -> None:
        self._share = share
        self._card = card_bytes
        self._claimed = claimed
        self._recent: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        self._peak = 0

    @classmethod
    def of(cls, leases: Leases, lease: Lease, token: str) -> "ShareWatch | None":
        """Return the watch for the attempt with this token, if its lease is a share."""

        def claimed() -> float:
            return sum(each.share for each in leases.claims_on(lease.gpus[0]) if each.token != token)

        return cls(lease.share, lease.gpus[0].memory, claimed) if lease.share else None

    def check(self, sample: Sample) -> Failure | None:
        """Return a failure if the job has outgrown its share, and leaves its neighbours too little."""
        self._recent.append(sample)
        self._peak = max(self._peak, sample.own or 0)
        if not sample.own or sample.own <= self._share * self._card * _TOLERANCE:
            return None
        neighbours = self._claimed() * self._card
        if neighbours and sample.own + max(neighbours, sample.used - sample.own) > self._card * _FULL:
            return self._outgrown(f"it took {size(sample.own)}")
        return None

    def review(self, failure: Failure) -> Failure:
        """Return the failure of a job that has ended. On a share, running out of memory uses no retry."""
        if failure.cause != causes.CUDA_MEMORY:
            return failure
        room = (1 - self._share) * self._card * _TOLERANCE
        others = max((each.used - each.own for each in self._recent if each.own is not None), default=0)
        if others > room and self._peak <= self._share * self._card * _TOLERANCE:
            return Failure(causes.CROWDED, f"others held {size(others)} of the card", failure.lines)
        return replace(self._outgrown("it ran out of memory"), lines=failure.lines)

    @property
    def next_share(self) -> float:
        """The share to ask for after outgrowing this one. It is at least twice as large, so this ends."""
        measured = self._peak * _HEADROOM / self._card if self._card else 0.0
        return min(max(2 * self._share, math.ceil(measured * 100) / 100), 1.0)

    def _outgrown(self, how: str) -> Failure:
        larger = f"{self.next_share:.3g}" if self.next_share < 1 else "a whole GPU"
        return Failure(causes.OUTGROWN, f"{how} with a share of {self._share:.3g}, and now asks for {larger}")
