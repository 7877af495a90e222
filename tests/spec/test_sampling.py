import math
from collections import Counter
from statistics import mean, median, stdev
from typing import Any

import pytest

from tests.spec.support import entry, ids_of, jobs_of, refused

AXES = "lr: {log_uniform: [1e-5, 1e-1]}, drop: {uniform: [0, 0.5]}, n: {integer: [1, 3]}, opt: [adam, sgd]"


def sample(count: int, axes: str = AXES, seed: int = 0) -> str:
    return f"matrix: {{sample: {{count: {count}, seed: {seed}, axes: {{{axes}}}}}}}"


def drawn(distribution: str) -> list[Any]:
    return [
        job.axes["v"] for job in jobs_of(sample(2000, f"v: {distribution}, other: {{integer: [0, 1e9]}}"))
    ]


def test_the_points_never_change() -> None:
    assert ids_of(sample(2)) == ["a-8.627e-05-0.23991-3-adam", "a-1.249e-05-0.31576-3-sgd"]


def test_a_higher_count_keeps_the_earlier_points() -> None:
    for axes in (AXES, "a: {integer: [1, 4]}, b: [x, y, z]"):
        assert ids_of(sample(12, axes))[:5] == ids_of(sample(5, axes))
    assert not set(ids_of(sample(5, seed=1))) & set(ids_of(sample(5)))


def test_another_axis_keeps_the_values_of_the_rest() -> None:
    before, after = (jobs_of(sample(5, axes)) for axes in (AXES, "new: [a, b], " + AXES))
    assert [job.axes["lr"] for job in before] == [job.axes["lr"] for job in after]


def test_the_distributions() -> None:
    logs = [math.log10(value) for value in drawn("{log_uniform: [1e-5, 1e-1]}")]
    assert -5 <= min(logs) < -4.9 and -1.1 < max(logs) <= -1 and median(logs) == pytest.approx(-3, abs=0.15)
    narrow = drawn("{uniform: [0.9990, 0.9999]}")
    assert len(set(narrow)) > 1000 and mean(narrow) == pytest.approx(0.99945, abs=3e-5)
    assert all(600 < n < 730 for n in map(Counter(drawn("{integer: [1, 3]}")).__getitem__, (1, 2, 3)))
    assert set(drawn("{uniform: [0, 0.3], step: 0.1}")) == {0, 0.1, 0.2, 0.3}
    assert 1700 < drawn("{choice: [a, b, c], weights: [9, 1, 0]}").count("a") < 1900
    normal = drawn("{normal: [10, 2]}")
    assert (mean(normal), stdev(normal)) == pytest.approx((10, 2), abs=0.15)
    assert median(drawn("{log_normal: [0, 1]}")) == pytest.approx(1, abs=0.1)


def test_a_sample_crosses_with_a_grid_and_the_name_stays_free() -> None:
    assert len(ids_of(sample(3).replace("{sample", "{seed: [1, 2], sample"))) == 6
    assert ids_of("matrix: {sample: [a, b]}") == ["a-a", "a-b"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (sample(7, "a: {integer: [1, 3]}, b: [x, y]"), "only 6 different points"),
        (sample(1, "a: {log_uniform: [-9, -6]}"), "not exponents"),
        (sample(1, "a: {uniform: [2, 1]}"), "[low, high]"),
        (sample(1, "a: {loguniform: [1, 2]}"), "did you mean 'log_uniform'"),
        (sample(1, "a: {integer: [0.5, 2]}"), "not whole"),
        (sample(1, "a: {choice: [a], weights: [1, 2]}"), "weights"),
        (sample(10**9), "SWEEPFLOW_MAX_JOBS"),
        ("matrix: {sample: {axes: {a: [1]}}}", "needs a 'count'"),
    ],
)
def test_mistakes(keys: str, words: str) -> None:
    refused(entry(keys), words, line=3)
