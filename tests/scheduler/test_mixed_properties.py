"""Seeded random plans with jobs of every shape, for one home and for several."""

from random import Random

import pytest

from sweepflow.scheduler.policy import explain, simulate
from tests.scheduler.lab import Lab, check_nothing_is_oversubscribed, mixed_queue

QUICK = [*((seed, 1) for seed in range(30)), *((seed, 2 + seed % 2) for seed in range(8))]
MORE = [pytest.param(seed, 1 + seed % 3, marks=pytest.mark.extended) for seed in range(100, 220)]
pytestmark = pytest.mark.parametrize(("seed", "homes"), [*QUICK, *MORE])


def test_with_wrong_estimates_all_jobs_run_and_nothing_is_oversubscribed(seed, homes):
    queue, rng = mixed_queue(seed, homes), Random(seed)
    real = {job.key: job.hours * rng.choice([1, rng.uniform(0.1, 4)]) for job in queue.entries}

    def watch(queue, now, starts, asked):
        check_nothing_is_oversubscribed(queue, now, starts, asked)
        waiting = {job.key for job in queue.entries} - queue.running.keys() - {start.key for start in starts}
        assert {key for key, reason in explain(queue, now).items() if reason} == waiting

    lab = Lab(queue, real, grace=0.01, watch=watch).run()
    assert explain(lab.queue, lab.now) == {}
    assert not lab.queue.running


def test_the_forecast_is_what_the_homes_do_when_estimates_hold(seed, homes):
    def rounded(slots):
        return sorted((each.key, round(each.start, 6), round(each.end, 6), each.allocation) for each in slots)

    queue = mixed_queue(seed, homes)
    forecast = simulate(queue)
    assert rounded(forecast.slots + forecast.interrupted) == rounded(Lab(queue).run().attempts)
    assert not forecast.blocked
    assert forecast.lower_bound <= forecast.end + 1e-6
