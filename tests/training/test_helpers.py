import json
import subprocess
import sys

import pytest

from sweepflow.training import (
    TrainingError,
    checkpoint_lr_weights,
    is_complete,
    is_evaluated,
    newest_checkpoint,
    split_batch,
)
from tests.support.samples import sample


@pytest.mark.parametrize(
    ("given", "split"),
    [
        ((128, 32), (32, 4)),
        ((96, 32), (32, 3)),
        ((100, 16), (10, 10)),
        ((33, 16), (11, 3)),
        ((128, 4, 8), (4, 4)),
        ((8, 64, 0), (8, 1)),
        ((8, 64, 1, 1), (4, 2)),
        ((100, 16, 1, 1), (5, 20)),
        ((12, 4, 2, 9), (1, 6)),
    ],
)
def test_a_batch_is_split(given, split):
    found = split_batch(*given)
    assert found == (found.per_device, found.accumulation) == split


def test_no_larger_device_batch_would_do():
    for total in range(1, 70):
        for most in range(1, 20):
            assert split_batch(total, most).per_device == max(n for n in range(1, most + 1) if total % n == 0)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ((128, 4, 6), "128 does not divide among 6"),
        ((0, 4), "global_batch"),
        ((8, 2.5), "max_per_device"),
        (("8", 2), "global_batch"),
        ((8, True), "max_per_device"),
    ],
)
def test_an_impossible_split_is_refused(given, words):
    with pytest.raises(TrainingError, match=words):
        split_batch(*given)


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        (([4, 9, 14], 2e-5, 15, 0.1), {4: 1.518519e-5, 9: 1.111111e-5, 14: 3.703704e-6}),
        (([0, 1, 2], 2e-5, 3, 0), {0: 1.666667e-5, 1: 1e-5, 2: 3.333333e-6}),
        (([0, 1, 2, 3], 1e-3, 4, 0.375), {0: 3.333333e-4, 1: 8.666667e-4, 2: 6e-4, 3: 2e-4}),
        ((None, 2e-5, 3.0, 0), {0: 1.666667e-5, 1: 1e-5, 2: 3.333333e-6}),
        ((None, 1, 2, 1), {0: 0.25, 1: 0.75}),
    ],
)
def test_checkpoints_are_weighted_by_their_mean_rate(given, weights):
    assert checkpoint_lr_weights(*given) == pytest.approx(weights, rel=1e-6)


@pytest.mark.parametrize(
    ("epochs", "words"), [([3], "no epoch 3"), ([-1], "is -1"), ([1, 1], "twice"), ([2, 1], "after epoch 2")]
)
def test_wrong_epochs_are_refused(epochs, words):
    with pytest.raises(ValueError, match=words):
        checkpoint_lr_weights(epochs, 1e-3, 3, 0.1)


@pytest.mark.parametrize(
    ("name", "complete"), [("finished", True), ("finished_fractional_epoch", True), ("mid_run", False)]
)
def test_real_trainer_states(name, complete):
    assert is_complete(sample(f"trainer-state/{name}.json")) is complete


def test_a_run_is_judged_by_what_is_whole(tmp_path):
    for step, state in ((5, json.dumps({"global_step": 5, "max_steps": 10})), (10, '{"global_st')):
        (tmp_path / f"checkpoint-{step}").mkdir()
        (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(state)
        (tmp_path / f"eval_results/{step}").mkdir(parents=True)
        (tmp_path / f"eval_results/{step}/metrics.json").write_text(state)
    assert newest_checkpoint(tmp_path) == tmp_path / "checkpoint-5"
    assert (is_complete(tmp_path), is_evaluated(tmp_path, 1), is_evaluated(tmp_path, 2)) == (
        False,
        True,
        False,
    )
    (tmp_path / "trainer_state.json").write_text('{"global_step": 10, "max_steps": 10, "epoch": 1.99}')
    assert is_complete(str(tmp_path))


def test_the_helpers_import_nothing_heavy():
    code = "import sys, sweepflow.training; print({'airflow', 'yaml', 'jinja2', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
