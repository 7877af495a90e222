"""Finds orders that end soon by simulated annealing, then picks the one of them that jitter hurts least."""

from collections.abc import Iterator, Mapping
from random import Random
from statistics import fmean
from typing import NamedTuple

from sweepflow.schedule.claim import INSTANT
from sweepflow.schedule.judge import Judge, Score
from sweepflow.schedule.model import Queue
from sweepflow.schedule.moves import Moves
from sweepflow.schedule.ordering import Orders, Tiers, reprioritised

# The share of the budget that goes to annealing. The rest is for trials.
_ANNEALING = 0.85
# A climb settles into its final shape early, so several short ones find more than one long one.
_TRIES_PER_CLIMB = 400
# At first, an order this much worse (as a share of the whole) is readily taken as a way to a better one.
_HEAT = 0.003
# An order whose forecast is within this share of the best one's may still win in the trials.
_MARGIN = 0.001
_FINALISTS = 16
_FIRST_TRIALS = 6


class _Found(NamedTuple):
    end: float
    priorities: Mapping[str, float]


class _Point(NamedTuple):
    """A place to search on from."""

    queue: Queue
    order: Tiers
    score: Score


class Search:
    def __init__(self, queue: Queue, now: float, orders: Orders, budget: float) -> None:
        self._orders = orders
        self._judge = Judge(queue, now, budget)
        self._start = _Point(queue, orders.given, self._judge.forecast(queue))
        # By outcome, so that orders which come to the same schedule count once.
        self._found = {_outcome(self._start.score): _Found(self._start.score.end, {})}

    def run(self) -> Mapping[str, float]:
        """The priorities to change. There are none unless a better order turns up."""
        judge, rng = self._judge, Random(0)
        climbs = max(1, round(_ANNEALING / (judge.spent * _TRIES_PER_CLIMB)))
        guesses = [self._try(order, self._start) for order in self._rules_of_thumb() if judge.spent < 1]
        base = min([self._start, *guesses], key=lambda point: point.score.end)
        for climb in range(1, climbs + 1):
            self._anneal(base, rng, _ANNEALING * climb / climbs)
        return self._sturdiest(self._finalists()).priorities

    def _anneal(self, point: _Point, rng: Random, until: float) -> None:
        judge, begun, moves = self._judge, self._judge.spent, Moves(point.order, point.score.runs)
        while judge.spent < until:
            progress = (judge.spent - begun) / (until - begun)
            tolerance = _HEAT * point.score.end * (1 - progress) * rng.expovariate(1)
            tried = self._try(moves.pick(rng), point)
            # Gaps are closed first and the end is levelled last, since closing a gap upsets the end.
            if tried.score.cost(progress) <= point.score.cost(progress) + tolerance:
                point, moves = tried, Moves(tried.order, tried.score.runs)

    def _rules_of_thumb(self) -> Iterator[Tiers]:
        """On a big plan these are nearly all that the budget pays for."""
        chain = _chain_hours(self._start.score)
        yield self._orders.sorted_by(lambda job: (-chain.get(job.key, 0.0), -job.gpus))
        yield self._orders.sorted_by(lambda job: (-job.gpus, -chain.get(job.key, 0.0)))

    def _try(self, order: Tiers, near: _Point) -> _Point:
        """The queue is made from that of a point nearby, with which it shares most entries."""
        priorities = self._orders.priorities(order)
        queue = reprioritised(near.queue, priorities)
        score = self._judge.forecast(queue)
        if score.end < self._start.score.end - INSTANT:
            self._found.setdefault(_outcome(score), _Found(score.end, priorities))
        return _Point(queue, order, score)

    def _finalists(self) -> list[_Found]:
        """The best first, and then an even spread of the others, since the very best tend to be alike."""
        found = sorted(self._found.values(), key=lambda one: one.end)
        close = [one for one in found if one.end <= found[0].end * (1 + _MARGIN)]
        return close[:: -(-len(close) // _FINALISTS)]

    def _sturdiest(self, finalists: list[_Found]) -> _Found:
        """Successive halving: after each round of trials, the better half goes on to twice as many.

        The forecast counts as much as the trials, since jitter may well be smaller than they assume.
        """
        ends: dict[int, list[float]] = {index: [] for index in range(len(finalists))}
        trials = _FIRST_TRIALS
        while len(ends) > 1:
            for index, seen in ends.items():
                queue = reprioritised(self._start.queue, finalists[index].priorities)
                while len(seen) < trials:
                    if self._judge.spent >= 1:
                        return finalists[next(iter(ends))]
                    seen.append(self._judge.trial(queue, len(seen)))
            ranked = sorted(ends.items(), key=lambda item: finalists[item[0]].end + fmean(item[1]))
            ends, trials = dict(ranked[: len(ranked) // 2]), 2 * trials
        return finalists[next(iter(ends))]


def _outcome(score: Score) -> tuple[float, ...]:
    return tuple(sorted(end for _, end in score.runs))


def _chain_hours(score: Score) -> dict[str, float]:
    """For each job that can run, the longest chain of work that begins with it."""
    chain: dict[str, float] = {}
    for run, _ in reversed(score.runs):
        hours = chain[run.job.key] = chain.get(run.job.key, 0.0) + run.job.hours
        for key in run.job.waits_on:
            chain[key] = max(chain.get(key, 0.0), hours)
    return chain
