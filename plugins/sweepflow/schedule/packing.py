"""Searches for the order that ends soonest: a few rules of thumb first, then simulated annealing."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from random import Random

from sweepflow.schedule.claim import INSTANT
from sweepflow.schedule.judge import Judge, Score
from sweepflow.schedule.model import Entry, Queue
from sweepflow.schedule.ordering import Order, Orders
from sweepflow.schedule.playback import Playback

# Simulation steps at an effort of 1.
_BUDGET = 1_000_000
# At first, an order this much worse (as a share of the whole) is readily taken as a way to a better one.
_HEAT = 0.003


def pack(
    queue: Queue,
    now: float = 0.0,
    *,
    experiments: Collection[str],
    start_from: Mapping[str, float] | None = None,
    effort: float = 1.0,
) -> dict[str, float]:
    """A priority for each entry of `experiments` that is not running, with its whole part unchanged.

    The same arguments give the same answer, and its forecast never ends later than that of the order it
    starts from: the queue's own, or `start_from`, an earlier answer. A job whose whole part has been
    edited since that answer goes by its new priority.
    """
    earlier = start_from or {}
    priorities = {
        job.key: _starting_priority(job, earlier)
        for job in queue.entries
        if job.experiment in experiments and job.key not in queue.running
    }
    queue = reprioritised(queue, priorities)
    orders = Orders(queue, experiments)
    if orders.given and effort > 0:
        priorities |= _Search(queue, now, orders, _BUDGET * effort).run()
    return priorities


def reprioritised(queue: Queue, priorities: Mapping[str, float]) -> Queue:
    """The same queue with these priorities. Keys that are not in it are ignored."""
    return replace(queue, entries=tuple(_with(job, priorities.get(job.key)) for job in queue.entries))


def _with(job: Entry, priority: float | None) -> Entry:
    return job if priority is None or priority == job.priority else replace(job, priority=priority)


def _starting_priority(job: Entry, earlier: Mapping[str, float]) -> float:
    priority = earlier.get(job.key, job.priority)
    return priority if priority // 1 == job.priority // 1 else job.priority


class _Search:
    def __init__(self, queue: Queue, now: float, orders: Orders, budget: float) -> None:
        self._orders = orders
        self._now = now
        self._judge = Judge(queue, now, budget)
        self._start = self._best = self._judge.score(queue)
        self._best_priorities: Mapping[str, float] = {}
        # Where the search stands. A neighbour differs from this queue in a few entries, so is quick to make.
        self._queue, self._order, self._cost = queue, orders.given, self._start.cost

    def run(self) -> Mapping[str, float]:
        judge, rng = self._judge, Random(0)
        for order in self._rules_of_thumb():
            if judge.spent < 1:
                self._try(order, 0.0)
        while judge.spent < 1:
            heat = _HEAT * self._start.forecast * (1 - judge.spent)
            self._try(self._orders.neighbour(self._order, rng), heat * rng.expovariate(1))
        return self._best_priorities

    def _rules_of_thumb(self) -> Iterator[Order]:
        """On a big plan these are nearly all that the budget pays for."""
        chain = _chain_hours(self._queue, self._now)
        yield self._orders.sorted_by(lambda job: (-chain.get(job.key, 0.0), -job.gpus))
        yield self._orders.sorted_by(lambda job: (-job.gpus, -chain.get(job.key, 0.0)))

    def _try(self, order: Order, tolerance: float) -> None:
        priorities = self._orders.priorities(order)
        queue = reprioritised(self._queue, priorities)
        score = self._judge.score(queue, self._cost + tolerance)
        if score.cost > self._cost + tolerance:
            return
        self._queue, self._order, self._cost = queue, order, score.cost
        if self._is_best(score):
            self._best, self._best_priorities = score, priorities

    def _is_best(self, score: Score) -> bool:
        return score.cost < self._best.cost - INSTANT and score.forecast <= self._start.forecast


def _chain_hours(queue: Queue, now: float) -> dict[str, float]:
    """For each job that can run, the longest chain of work that begins with it."""
    playback = Playback(queue, now)
    playback.play()
    chain: dict[str, float] = {}
    for run, _ in reversed(playback.runs):
        hours = chain[run.job.key] = chain.get(run.job.key, 0.0) + run.job.hours
        for key in run.job.waits_on:
            chain[key] = max(chain.get(key, 0.0), hours)
    return chain
