"""Scores an order by playing it out: once as estimated, and a few times as it might really go."""

from math import inf
from random import Random
from statistics import fmean
from typing import NamedTuple

from sweepflow.schedule.model import Queue
from sweepflow.schedule.playback import NO_JITTER, Jitter, Playback

_TRIALS = 3
# The forecast's share of the score. The jittered trials share the rest.
_FORECAST_WEIGHT = 0.5


class Score(NamedTuple):
    # The expected end, as a blend of the forecast and the trials. Lower is better.
    cost: float
    forecast: float


class Judge:
    """Every order meets the same trials, so a difference in score is the orders' own."""

    def __init__(self, queue: Queue, now: float, budget: float) -> None:
        self._now = now
        self._budget = budget
        self._steps = 0.0
        self._trials = [_jitter(queue, Random(seed)) for seed in range(_TRIALS)]
        # The least that a trial has added to any forecast.
        self._least_delay = inf

    @property
    def spent(self) -> float:
        """The share of the budget that is used up."""
        return self._steps / self._budget

    def score(self, queue: Queue, to_beat: float = inf) -> Score:
        """Most orders are bad, so the cost is infinite as soon as it looks sure to be above `to_beat`."""
        forecast = self._end(queue, NO_JITTER)
        delays: list[float] = []
        for trial in self._trials:
            hoped = [self._least_delay] * (_TRIALS - len(delays))
            if _cost(forecast, delays + hoped) > to_beat:
                return Score(inf, forecast)
            delays.append(self._end(queue, trial) - forecast)
        self._least_delay = min(self._least_delay, fmean(delays))
        return Score(_cost(forecast, delays), forecast)

    def _end(self, queue: Queue, jitter: Jitter) -> float:
        playback = Playback(queue, self._now, jitter)
        playback.play()
        self._steps += playback.board.steps
        return max((end for _, end in playback.runs), default=self._now) - self._now


def _cost(forecast: float, delays: list[float]) -> float:
    return forecast + (1 - _FORECAST_WEIGHT) * fmean(delays)


def _jitter(queue: Queue, rng: Random) -> Jitter:
    """Every job runs a little long, and one that waited for another is noticed late.

    The slack is the caller's measure of such noise. Estimates are never exact, so there is a floor.
    """
    unit = max(queue.slack, 0.02 * fmean(job.hours for job in queue.entries))
    return Jitter(
        overrun={job.key: unit * rng.uniform(0.1, 0.3) for job in queue.entries},
        lag={job.key: unit * rng.uniform(1, 5) for job in queue.entries},
    )
