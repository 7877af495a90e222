"""Measures an order by playing it out, as estimated or as it might really go, within a budget."""

from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import NamedTuple

from sweepflow.schedule.model import Queue
from sweepflow.schedule.playback import NO_JITTER, Jitter, Playback
from sweepflow.schedule.state import Started

# A step takes longer in a big queue. This many entries make it take about twice as long.
_STEPS_COST_DOUBLE_AT = 20_000


class Score(NamedTuple):
    """Hours from now."""

    end: float
    # When the average GPU finishes: later for every gap in the schedule, but blind to a ragged end.
    mean_end: float
    runs: Sequence[tuple[Started, float]]

    def cost(self, progress: float) -> float:
        """From the mean end at a `progress` of 0 to the true end at 1."""
        return self.mean_end + progress * (self.end - self.mean_end)


class Judge:
    def __init__(self, queue: Queue, now: float, budget: float) -> None:
        self._queue = queue
        self._now = now
        self._budget = budget
        self._steps = 0.0
        self._trials: dict[int, Jitter] = {}

    @property
    def spent(self) -> float:
        """The share of the budget that is used up."""
        return self._steps / self._budget

    def forecast(self, queue: Queue) -> Score:
        playback = self._play(queue, NO_JITTER)
        last = {gpu: end for run, end in playback.runs for gpu in run.gpus}
        end = self._end(playback)
        return Score(end, fmean(last.values()) - self._now if last else end, playback.runs)

    def trial(self, queue: Queue, number: int) -> float:
        """The end under jitter. A numbered trial is the same for every order, so they compare fairly."""
        if number not in self._trials:
            self._trials[number] = _jitter(self._queue, Random(number))
        return self._end(self._play(queue, self._trials[number]))

    def _play(self, queue: Queue, jitter: Jitter) -> Playback:
        playback = Playback(queue, self._now, jitter)
        playback.play()
        self._steps += playback.state.steps * (1 + len(queue.entries) / _STEPS_COST_DOUBLE_AT)
        return playback

    def _end(self, playback: Playback) -> float:
        return max((end for _, end in playback.runs), default=self._now) - self._now


def _jitter(queue: Queue, rng: Random) -> Jitter:
    """Every job runs a little long, and one that waited for another is noticed late.

    The slack is the caller's measure of such noise. Estimates are never exact, so there is a floor.
    """
    unit = max(queue.slack, 0.02 * fmean(job.hours for job in queue.entries))
    return Jitter(
        overrun={job.key: unit * rng.uniform(0.1, 0.3) for job in queue.entries},
        lag={job.key: unit * rng.uniform(1, 5) for job in queue.entries},
    )
