"""Values that real Optuna chooses."""

import math
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from sweepflow.search.trials import choose, with_values
from tests.support.searches import Sweep

RATE = {"lr": {"log_uniform": [1e-5, 1e-1]}}


def matrix(count, axes=RATE, **others):
    return {"sample": {"count": count, "method": "tpe", "axes": axes}, **others}


def sweep_of(lab, *arguments, **others):
    return Sweep(lab, matrix(*arguments, **others), run="echo ${{ axes }}")


def values(sweep, job):
    return choose(sweep.plan, sweep.study.store, job, sweep.study.record)


def test_values_are_chosen_once_for_all_repeats_and_outlast_a_higher_count(lab):
    sweep = sweep_of(lab, 3, seed=[1, 2])
    with ThreadPoolExecutor(6) as threads:
        chosen = list(threads.map(lambda job: values(sweep, job)["lr"], sweep.plan.jobs))
    assert chosen[::2] == chosen[1::2]
    assert len(set(chosen)) == 3
    sweep.write(matrix(5, seed=[1, 2]), run="echo ${{ axes }}")
    known = [job.axes.get("lr") for job in with_values(*sweep.sources[:2]).jobs]
    assert known == [*chosen, None, None, None, None]


def test_a_value_outside_a_narrowed_range_is_chosen_again(lab):
    sweep = sweep_of(lab, 1)
    values(sweep, sweep.plan.jobs[0])
    sweep.write(matrix(1, {"lr": {"uniform": [2, 3]}}), run="echo ${{ axes }}")
    assert 2 <= values(sweep, sweep.plan.jobs[0])["lr"] <= 3


def test_no_setting_comes_twice_while_others_are_left(lab):
    sweep = sweep_of(lab, 12, {"layers": [[8], [8, 8], [4]], "act": ["relu", "tanh", "gelu", "elu"]})
    chosen = []
    for number, job in enumerate(sweep.plan.jobs):
        chosen.append(str(values(sweep, job)))
        sweep.ran(job.id, [number])
    assert len(set(chosen)) == 12


def test_it_closes_in_on_the_best_past_failed_and_pruned_trials(lab):
    sweep, distances = sweep_of(lab, 30), []
    for job in sweep.plan.jobs:
        rate = values(sweep, job)["lr"]
        distances.append(distance := abs(math.log10(rate) + 4))
        outcome = "failed" if rate > 0.01 else "pruned" if distance > 1 else "done"
        sweep.ran(job.id, [distance] * {"failed": 0, "pruned": 2, "done": 20}[outcome], outcome)
    # Random draws have a median of 1.
    assert median(distances[15:]) < 0.7
