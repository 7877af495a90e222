import math
from collections import Counter
from statistics import mean, median, stdev
from typing import Any

import pytest

from sweepflow.plan import Distribution
from sweepflow.spec.matrix.sampling import Sample
from sweepflow.spec.parse import yamlfile
from sweepflow.spec.parse.problems import Problems
from sweepflow.spec.parse.values import as_text
from tests.spec.support import entry, ids_of, jobs_of, refused

AXES = "lr: {log_uniform: [1e-5, 1e-1]}, drop: {uniform: [0, 0.5]}, n: {integer: [1, 3]}, opt: [adam, sgd]"


def sample(count: int, axes: str = AXES, seed: int = 0) -> str:
    return f"matrix: {{sample: {{count: {count}, seed: {seed}, axes: {{{axes}}}}}}}"


def tpe(count: int, axes: str = AXES, more: str = "") -> str:
    sample = f"{{count: {count}, method: tpe, axes: {{{axes}}}}}"
    return f"matrix: {{sample: {sample}, {more}}}\ngoal: {{loss: min}}"


def sample_of(distribution: str) -> Sample:
    return Sample.of(yamlfile.parse(f"{{count: 1, axes: {{v: {distribution}}}}}", "x", Problems("x")))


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


@pytest.mark.parametrize(
    ("distribution", "least", "most"),
    [
        ("{log_uniform: [1, 100], step: 8}", 8, 96),
        ("{uniform: [1, 102], step: 8}", 8, 96),
        ("{uniform: [-0.35, 0.3], step: 0.1}", -0.3, 0.3),
        ("{log_uniform: [1e-12, 3], step: 1}", 1, 3),
    ],
)
def test_a_step_never_leaves_the_range(distribution: str, least: float, most: float) -> None:
    axis = sample_of(distribution).axes["v"]
    assert (axis.draw(1e-9), axis.draw(1 - 1e-9)) == (least, most)
    assert (axis.distribution.low, axis.distribution.high) == (least, most)


def test_a_log_normal_with_a_step_is_never_zero() -> None:
    assert sample_of("{log_normal: [0, 1], step: 4}").axes["v"].draw(0.01) == 4


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("{log_uniform: [1e-5, 1e-1]}", Distribution(low=1e-5, high=0.1, log=True)),
        ("{uniform: [0, 0.5], step: 0.1}", Distribution(low=0, high=0.5, step=0.1)),
        ("{integer: [1, 10], step: 4}", Distribution(low=1, high=9, step=4, integer=True)),
        ("[adam, 3, adam, {a: 1}]", Distribution(("adam", 3, {"a": 1}))),
    ],
)
def test_the_axes_of_a_search(distribution: str, expected: Distribution) -> None:
    assert sample_of(distribution).space().chosen == {"v": expected}


def test_a_search_remembers_how_its_choices_were_typed() -> None:
    assert list(map(as_text, sample_of("[3.10, 1e-5]").space().typed["v"])) == ["3.10", "1e-5"]


def test_tpe_gives_numbered_slots_that_a_higher_count_keeps() -> None:
    assert ids_of(tpe(2, more="seed: [7, 8]")) == ["a-0-7", "a-0-8", "a-1-7", "a-1-8"]
    few, many = (jobs_of(tpe(count)) for count in (3, 9))
    assert [(j.id, j.fingerprint) for j in few] == [(j.id, j.fingerprint) for j in many[:3]]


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
        (sample(1, "a: {uniform: [1, 3], step: 8}"), "no multiple of its step"),
        (tpe(1).replace("tpe", "bayes"), "random, tpe"),
        (tpe(1, "a: {normal: [0, 1]}"), "no weights or normal as in 'a'"),
        (tpe(1, "a: {choice: [x, y], weights: [1, 2]}"), "no weights"),
        (tpe(1, more="trial: [1]"), "numbers the trials"),
        (tpe(1, more="lr: [1]"), "'lr' is given twice"),
        ("exclude: [{n: 2}]\n" + tpe(1), "chosen only when a trial starts"),
        (tpe(1, "a: {uniform: [0, '${{ top }}']}").replace("{sample", "{top: [1, 2], sample"), "one search"),
        (sample(10**9), "SWEEPFLOW_MAX_JOBS"),
        ("matrix: {sample: {axes: {a: [1]}}}", "needs a 'count'"),
    ],
)
def test_mistakes(keys: str, words: str) -> None:
    refused(entry(keys), words, line=3)
