"""Ready jobs that ask for the same things, so that one look at a lane answers for all of them."""

from bisect import bisect_left, insort
from collections.abc import Sequence

from sweepflow.schedule.reservations import Demand

_BLOCK = 256


class Lane:
    """Jobs that differ only in rank and length."""

    def __init__(self, demand: Demand, experiment: str | None, hours: Sequence[float]) -> None:
        self.demand = demand
        self.width = demand.gpus
        # Set only where the experiment has a `max_parallel`; other experiments share their lanes.
        self.experiment = experiment
        self.ranks: list[int] = []
        self._hours = hours
        # The shortest job in each block of ranks. Without it, every gap in a schedule would
        # be offered to each of the thousands of jobs that are too long for it.
        self._shortest: dict[int, float] = {}

    def add(self, rank: int) -> None:
        insort(self.ranks, rank)
        if self._shortest:
            self._shortest.pop(rank // _BLOCK, None)

    def remove(self, rank: int) -> None:
        del self.ranks[bisect_left(self.ranks, rank)]
        self._shortest.pop(rank // _BLOCK, None)

    def first_within(self, limit: float) -> int | None:
        """The most urgent job that takes at most `limit` hours."""
        ranks, hours, low = self.ranks, self._hours, 0
        while low < len(ranks):
            block = ranks[low] // _BLOCK
            high = bisect_left(ranks, (block + 1) * _BLOCK, low)
            if block not in self._shortest:
                self._shortest[block] = min(map(hours.__getitem__, ranks[low:high]))
            if self._shortest[block] <= limit:
                return next(rank for rank in ranks[low:high] if hours[rank] <= limit)
            low = high
        return None
