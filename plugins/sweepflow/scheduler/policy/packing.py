"""Reorders jobs within their whole-number priorities so that the queue ends sooner."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import floor, inf, isfinite, nextafter
from random import Random
from statistics import fmean
from typing import NamedTuple

from sweepflow.scheduler.policy.backfill import INSTANT
from sweepflow.scheduler.policy.model import OURS, Queue, QueuedJob
from sweepflow.scheduler.policy.simulation import NO_JITTER, Jitter, Simulator
from sweepflow.scheduler.policy.state import Started

# For each whole-number priority, its jobs from first to last.
Tiers = tuple[tuple[QueuedJob, ...], ...]

_STEP = 1e-6

_EXCHANGES = 0.85
_PAIRS_LOOKED_AT = 12

# A step takes longer in a big queue. This many entries make it take about twice as long.
_STEPS_COST_DOUBLE_AT = 20_000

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
# An order gives way to a rule of thumb if it loses more with estimates this far off than it wins without.
_ERROR = 0.3
_ERROR_TRIALS = 32

# Simulation steps at an effort of 1.
_BUDGET = 1_250_000


def reprioritised(queue: Queue, priorities: Mapping[str, float]) -> Queue:
    """Return the same queue with these priorities. Keys that are not in it are ignored."""
    return replace(queue, entries=tuple(_with(job, priorities.get(job.key)) for job in queue.entries))


def _with(job: QueuedJob, priority: float | None) -> QueuedJob:
    return job if priority is None or priority == job.priority else replace(job, priority=priority)


class Orders:
    """Turns an order into priorities. Jobs trade places only within their whole-number priority.

    Handing out the same priorities again, rather than new ones, keeps those places where they were among
    the jobs of other experiments.
    """

    def __init__(self, queue: Queue, experiments: Collection[str]) -> None:
        tiers: dict[int, list[QueuedJob]] = {}
        for job in sorted(queue.entries, key=lambda job: job.priority):
            # A service starts in the turn of a user, so its own priority is of no account.
            if _is_packed(job, queue, experiments) and isfinite(job.priority) and not job.service:
                tiers.setdefault(floor(job.priority), []).append(job)
        # Where all jobs of a tier are alike and nothing waits on them, no order of it beats another.
        needed = {key for job in queue.entries for key in job.waits_on}
        self.given: Tiers = tuple(tuple(tier) for tier in tiers.values() if _varies(tier, needed))
        self._places = [_distinct([job.priority for job in tier]) for tier in self.given]

    def priorities(self, order: Tiers) -> Mapping[str, float]:
        return {
            job.key: place
            for tier, places in zip(order, self._places, strict=True)
            for job, place in zip(tier, places, strict=True)
        }

    def sorted_by(self, key: Callable[[QueuedJob], tuple[float, ...]]) -> Tiers:
        return tuple(tuple(sorted(tier, key=key)) for tier in self.given)


def _is_packed(job: QueuedJob, queue: Queue, experiments: Collection[str]) -> bool:
    return job.owner == OURS and job.experiment in experiments and job.key not in queue.running


def _varies(tier: Sequence[QueuedJob], needed: Collection[str]) -> bool:
    kinds = {
        (
            job.resources,
            job.hours,
            job.waits_on,
            job.experiment,
            job.reservation,
            job.entry,
            job.uses,
            job.key in needed and job.key,
        )
        for job in tier
    }
    return len(kinds) > 1


def _distinct(priorities: Sequence[float]) -> list[float]:
    """Return sorted priorities with their ties pulled apart, all still below the next whole number."""
    places = list(accumulate(priorities, lambda last, priority: max(priority, last + _STEP)))
    ceiling = float(floor(priorities[0]) + 1)
    for index in reversed(range(len(places))):
        ceiling = places[index] = max(floor(priorities[0]), min(places[index], nextafter(ceiling, -inf)))
    return places


class Moves:
    """The ways on from one order, given the schedule that it leads to."""

    def __init__(self, order: Tiers, runs: Sequence[tuple[Started, float]]) -> None:
        self._order = order
        self._runs = {run.job.key: run for run, _ in runs}
        self._gpu_ends = {gpu: end for run, end in runs for gpu in run.allocation.gpus}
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
        """Return the pair of equally wide jobs, of a few, whose exchange best evens out their GPUs' ends."""
        best, best_gain = None, -inf
        tier = self._order[self._some_tier(rng)]
        for _ in range(_PAIRS_LOOKED_AT):
            one, other = (self._runs.get(job.key) for job in rng.choices(tier, k=2))
            if not (
                one
                and other
                and one.allocation.gpus != other.allocation.gpus
                and len(one.allocation.gpus) == len(other.allocation.gpus)
            ):
                continue
            moved = one.job.hours - other.job.hours
            gain = moved * (self._end(one) - self._end(other) - moved)
            if moved and gain > best_gain:
                best, best_gain = (one, other), gain
        return best

    def _exchanged(self, one: Started, other: Started) -> Tiers:
        """Return the order in which jobs would start if these two traded GPUs and all others kept theirs."""
        starts = {key: run.since for key, run in self._runs.items()}
        for old, new in (one, other), (other, one):
            gpus = set(old.allocation.gpus)
            for key, run in self._runs.items():
                if run.since > old.since and not gpus.isdisjoint(run.allocation.gpus):
                    starts[key] += new.job.hours - old.job.hours
        starts[one.job.key], starts[other.job.key] = other.since, one.since
        return tuple(_by_start(tier, starts) for tier in self._order)

    def _some_tier(self, rng: Random) -> int:
        return rng.choices(range(len(self._order)), self._sizes)[0]

    def _end(self, run: Started) -> float:
        return max(self._gpu_ends[gpu] for gpu in run.allocation.gpus)


def _by_start(tier: Sequence[QueuedJob], starts: Mapping[str, float]) -> tuple[QueuedJob, ...]:
    return tuple(sorted(tier, key=lambda job: starts.get(job.key, inf)))


class Score(NamedTuple):
    """An order's forecast, in hours from now."""

    end: float
    # When the average GPU finishes: later for every gap in the schedule, but blind to a ragged end.
    mean_end: float
    runs: Sequence[tuple[Started, float]]

    def cost(self, progress: float) -> float:
        """Return a blend of the mean end, at a `progress` of 0, and the true end, at 1."""
        return self.mean_end + progress * (self.end - self.mean_end)


class Evaluator:
    def __init__(self, queue: Queue, now: float, budget: float) -> None:
        self._queue = queue
        self._now = now
        self._budget = budget
        self._steps = 0.0
        self._trials: dict[int, Jitter] = {}

    @property
    def spent(self) -> float:
        """Return the share of the budget that is used up."""
        return self._steps / self._budget

    def forecast(self, queue: Queue) -> Score:
        simulator = self._play(queue, NO_JITTER)
        runs = simulator.runs
        last = {gpu: end for run, end in runs if run.job.owner == OURS for gpu in run.allocation.gpus}
        end = self._end(simulator)
        return Score(end, fmean(last.values()) - self._now if last else end, runs)

    def trial(self, queue: Queue, number: int) -> float:
        """Return the end under jitter. A numbered trial is the same for every order, to compare fairly."""
        if number not in self._trials:
            self._trials[number] = _jitter(self._queue, Random(number))
        return self._end(self._play(queue, self._trials[number]))

    def end_with_errors(self, queue: Queue) -> float:
        """Return the mean end when every estimate is well off. The errors are the same for every order."""
        rng, ends = Random("errors"), []
        for _ in range(_ERROR_TRIALS):
            overrun = {job.key: job.hours * rng.uniform(-_ERROR, _ERROR) for job in self._queue.entries}
            ends.append(self._end(self._play(queue, Jitter(overrun))))
        return fmean(ends)

    def _play(self, queue: Queue, jitter: Jitter) -> Simulator:
        simulator = Simulator(queue, self._now, jitter)
        simulator.play()
        self._steps += simulator.state.steps * (1 + len(queue.entries) / _STEPS_COST_DOUBLE_AT)
        return simulator

    def _end(self, simulator: Simulator) -> float:
        ends = (end for run, end in simulator.ends.items() if run.job.owner == OURS)
        return max(ends, default=self._now) - self._now


def _jitter(queue: Queue, rng: Random) -> Jitter:
    """Return noise in which every job runs a little long, and one that waited is noticed late.

    The slack is the caller's measure of such noise. Estimates are never exact, so there is a floor.
    """
    unit = max(queue.slack, 0.02 * fmean(job.hours for job in queue.entries))
    return Jitter(
        overrun={job.key: unit * rng.uniform(0.1, 0.3) for job in queue.entries},
        lag={job.key: unit * rng.uniform(1, 5) for job in queue.entries},
    )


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
        self._judge = Evaluator(queue, now, budget)
        self._start = _Point(queue, orders.given, self._judge.forecast(queue))
        # By outcome, so that orders which come to the same schedule count once.
        self._found = {_outcome(self._start.score): _Found(self._start.score.end, {})}

    def run(self, *, anneal: bool) -> Mapping[str, float]:
        """Return the priorities to change. There are none unless a better order turns up."""
        judge, rng = self._judge, Random(0)
        climbs = max(1, round(_ANNEALING / (judge.spent * _TRIES_PER_CLIMB)))
        guesses = [self._try(order, self._start) for order in self._rules_of_thumb() if judge.spent < 1]
        base = min([self._start, *guesses], key=lambda point: point.score.end)
        for climb in range(1, climbs + 1) if anneal else ():
            self._anneal(base, rng, _ANNEALING * climb / climbs)
        best = self._sturdiest(self._finalists())
        if best.end < base.score.end - INSTANT:
            searched = judge.end_with_errors(reprioritised(self._start.queue, best.priorities))
            if searched - judge.end_with_errors(base.queue) > base.score.end - best.end:
                return {} if base is self._start else self._orders.priorities(base.order)
        return best.priorities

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
        """Yield two simple orders. On a big plan these are nearly all that the budget pays for."""
        chain = _chain_hours(self._start.score)
        yield self._orders.sorted_by(lambda job: (-chain.get(job.key, 0.0), -job.resources.gpus))
        yield self._orders.sorted_by(lambda job: (-job.resources.gpus, -chain.get(job.key, 0.0)))

    def _try(self, order: Tiers, near: _Point) -> _Point:
        """Forecast an order. Its queue is made from that of a point nearby, which shares most entries."""
        priorities = self._orders.priorities(order)
        queue = reprioritised(near.queue, priorities)
        score = self._judge.forecast(queue)
        if score.end < self._start.score.end - INSTANT:
            self._found.setdefault(_outcome(score), _Found(score.end, priorities))
        return _Point(queue, order, score)

    def _finalists(self) -> list[_Found]:
        """Return the best order, then an even spread of the others, since the very best tend to be alike."""
        found = sorted(self._found.values(), key=lambda one: one.end)
        close = [one for one in found if one.end <= found[0].end * (1 + _MARGIN)]
        return close[:: -(-len(close) // _FINALISTS)]

    def _sturdiest(self, finalists: list[_Found]) -> _Found:
        """Return the winner by successive halving: the better half goes on to twice as many trials.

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
    """Return, for each job that can run, the longest chain of work that begins with it."""
    chain: dict[str, float] = {}
    for run, _ in reversed(score.runs):
        hours = chain[run.job.key] = chain.get(run.job.key, 0.0) + run.job.hours
        for key in run.job.waits_on:
            chain[key] = max(chain.get(key, 0.0), hours)
    return chain


def pack(
    queue: Queue,
    now: float = 0.0,
    *,
    experiments: Collection[str],
    effort: float = 1.0,
    anneal: bool = True,
) -> dict[str, float]:
    """Return a priority for each entry of `experiments` that is not running, with its whole part unchanged.

    The same arguments give the same answer, and its forecast never ends later than the queue's own. Without
    `anneal`, only the rules of thumb are tried.
    """
    priorities = {job.key: job.priority for job in queue.entries if _is_packed(job, queue, experiments)}
    orders = Orders(queue, experiments)
    if orders.given and effort > 0:
        priorities |= Search(queue, now, orders, _BUDGET * effort).run(anneal=anneal)
    return priorities
