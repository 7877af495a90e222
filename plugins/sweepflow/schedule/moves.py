"""Small changes to an order, for the search to try."""

from collections.abc import Mapping, Sequence
from math import inf
from random import Random

from sweepflow.schedule.model import Entry
from sweepflow.schedule.ordering import Tiers
from sweepflow.schedule.state import Started

_EXCHANGES = 0.85
_PAIRS_LOOKED_AT = 12


class Moves:
    """The ways on from one order, given the schedule that it leads to."""

    def __init__(self, order: Tiers, runs: Sequence[tuple[Started, float]]) -> None:
        self._order = order
        self._runs = {run.job.key: run for run, _ in runs}
        self._gpu_ends = {gpu: end for run, end in runs for gpu in run.gpus}
        self._sizes = [len(tier) for tier in order]

    def pick(self, rng: Random) -> Tiers:
        pair = self._evening_pair(rng) if rng.random() < _EXCHANGES else None
        return self._exchanged(*pair) if pair else self._shuffled(rng)

    def _shuffled(self, rng: Random) -> Tiers:
        """Swap two jobs of a tier, or move one. All that follows may change, for better or worse."""
        index = self._some_tier(rng)
        tier = list(self._order[index])
        one, other = rng.sample(range(len(tier)), 2)
        if rng.random() < 0.5:
            tier[one], tier[other] = tier[other], tier[one]
        else:
            tier.insert(other, tier.pop(one))
        return (*self._order[:index], tuple(tier), *self._order[index + 1 :])

    def _evening_pair(self, rng: Random) -> tuple[Started, Started] | None:
        """Of a few pairs of equally wide jobs, the one whose exchange best evens out their GPUs' ends."""
        best, best_gain = None, -inf
        tier = self._order[self._some_tier(rng)]
        for _ in range(_PAIRS_LOOKED_AT):
            one, other = (self._runs.get(job.key) for job in rng.choices(tier, k=2))
            if not (one and other and one.gpus != other.gpus and len(one.gpus) == len(other.gpus)):
                continue
            moved = one.job.hours - other.job.hours
            gain = moved * (self._end(one) - self._end(other) - moved)
            if moved and gain > best_gain:
                best, best_gain = (one, other), gain
        return best

    def _exchanged(self, one: Started, other: Started) -> Tiers:
        """The order in which jobs would start if these two traded GPUs and all else stayed on its own."""
        starts = {key: run.since for key, run in self._runs.items()}
        for old, new in (one, other), (other, one):
            gpus = set(old.gpus)
            for key, run in self._runs.items():
                if run.since > old.since and not gpus.isdisjoint(run.gpus):
                    starts[key] += new.job.hours - old.job.hours
        starts[one.job.key], starts[other.job.key] = other.since, one.since
        return tuple(_by_start(tier, starts) for tier in self._order)

    def _some_tier(self, rng: Random) -> int:
        return rng.choices(range(len(self._order)), self._sizes)[0]

    def _end(self, run: Started) -> float:
        return max(self._gpu_ends[gpu] for gpu in run.gpus)


def _by_start(tier: Sequence[Entry], starts: Mapping[str, float]) -> tuple[Entry, ...]:
    return tuple(sorted(tier, key=lambda job: starts.get(job.key, inf)))
