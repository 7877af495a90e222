"""What pruning, the best and the summary make of records and logs."""

import pytest

from sweepflow.search.best import picks
from sweepflow.search.pruning import Pruner
from sweepflow.search.summary import expected_part, summarize
from tests.support.searches import Sweep

FINAL = {"final": {"needs": "tune", "run": "echo ${{ needs.tune.top[1].id }}"}}


def cuts(sweep, **how):
    return {cut.job: cut.reason for cut in Pruner(*sweep.sources[:2], **how).check(sweep.study.record)}


def summary(sweep):
    return summarize(*sweep.sources)["tune"]


def best(sweep, job="final"):
    return picks(sweep.plan, sweep.study.store, sweep.plan.by_id[job], sweep.study.record)["tune"]


@pytest.fixture
def seeded(lab):
    """Two settings have run in full, with two seeds each."""
    sweep = Sweep(lab, {"x": [1, 2, 3, 4], "seed": [1, 2]})
    for x in (1, 2):
        for seed in (1, 2):
            sweep.ran(f"tune-{x}-{seed}", [x + seed / 10] * 20)
    return sweep


def test_all_jobs_of_a_poor_trial_are_cut_once(seeded):
    seeded.ran("tune-3-1", [5] * 6, "running")
    seeded.ran("tune-3-2", [7] * 4, "running")
    why = "at step 4: 6, 3rd of 3; the best 2 go on"
    assert cuts(seeded) == {"tune-3-1": why, "tune-3-2": why}
    seeded.study.store.folder("tune-3-1").ask_to_stop(seeded.study.record("tune-3-1").last, "pruned", why)
    assert cuts(seeded) == {"tune-3-2": why}


def test_a_growing_log_is_read_on_and_half_a_line_is_not(seeded):
    seeded.ran("tune-3-1", [5] * 6, "running")
    seeded.ran("tune-3-2", [5], "running")
    with seeded.study.store.folder("tune-3-2").log(1).open("ab", buffering=0) as log:
        log.write(b"epoch 2 val 5")
        assert not cuts(seeded)
        log.write(b"\n")
        assert len(cuts(seeded)) == 2


def test_a_repeat_that_has_not_begun_is_waited_for_unless_it_cannot_come(seeded):
    seeded.ran("tune-3-1", [5] * 6, "running", hours=0.001)
    assert not cuts(seeded, gpus=2)
    assert cuts(seeded, gpus=1).keys() == cuts(seeded, one_at_a_time=True).keys() == {"tune-3-1"}
    seeded.ran("tune-4-1", [5] * 6, "running", hours=1)
    assert cuts(seeded, gpus=2).keys() == {"tune-4-1"}


def test_a_pruned_trial_that_was_asked_for_again_is_left_alone(seeded):
    seeded.ran("tune-3-1", [5] * 4, "pruned", detail="poor")
    seeded.ran("tune-3-2", [5] * 4, "pruned", detail="poor")
    seeded.ran("tune-3-1", [5] * 6, "running", hours=0, generation=1)
    assert not cuts(seeded)


def test_results_of_an_older_definition_stop_nobody(seeded):
    seeded.write({"x": [1, 2, 3, 4], "seed": [1, 2]}, run="echo other data")
    seeded.ran("tune-3-1", [5] * 6, "running")
    seeded.ran("tune-3-2", [5] * 6, "running")
    assert not cuts(seeded)


def test_the_best_is_a_mean_of_full_runs_with_its_values_as_typed(lab):
    sweep = Sweep(lab, {"x": ["007", 2, 3, 4], "seed": [1, 2]}, FINAL)
    for x, levels in {"007": (3, 1), "2": (0.5, 9)}.items():
        for seed, level in enumerate(levels, 1):
            sweep.ran(f"tune-{x}-{seed}", [9, level, 9])
    sweep.ran("tune-3-1", [0], "pruned")
    sweep.ran("tune-4-1", [0, "nan"])
    first, second = best(sweep)
    assert (first.id, first.metrics["loss"], first.labels["x"]) == ("tune-007-2", 2, "007")
    assert first.dir == str(sweep.study.store.folder(first.id).path)
    assert second.id == "tune-2-1"


def test_each_follower_takes_the_best_of_its_own_data_set(lab):
    final = {
        "final": {"matrix": {"data": ["a", "b"]}, "needs": "tune", "run": "echo ${{ needs.tune.best.id }}"}
    }
    sweep = Sweep(lab, {"data": ["a", "b"], "x": [1, 2]}, final, goal={"loss": "max"})
    for job, level in {"a-1": 2, "a-2": 1, "b-1": 8, "b-2": 9}.items():
        sweep.ran(f"tune-{job}", [level])
    assert [best(sweep, f"final-{data}")[0].id for data in "ab"] == ["tune-a-1", "tune-b-2"]


def test_the_summary_has_scores_cuts_and_hours(seeded):
    for seed in (1, 2):
        seeded.ran(f"tune-3-{seed}", [5] * 4, "pruned", hours=0.2, detail="poor", gpus=())
    found = summary(seeded)
    rows = [(each.state, each.score, each.cut_step, each.reason) for each in found.trials]
    assert rows[0] == ("done", pytest.approx(1.15), None, "")
    assert rows[2:] == [("pruned", 5, 4, "poor"), ("waiting", None, None, "")]
    assert (found.best, found.warning) == ("tune-1", "")
    assert (found.spent, found.saved) == pytest.approx((4.4, 1.6))
    assert [score for _, score in found.best_so_far] == [pytest.approx(1.15)]


def test_a_metric_that_never_arrives_is_warned_of_and_no_pruning_is_expected(lab):
    sweep = Sweep(lab, {"x": list(range(9))}, goal={"los": "min"})
    sweep.ran("tune-0", [1] * 5, "running", hours=0)
    assert not summary(sweep).warning
    assert min(expected_part(*sweep.sources).values()) < 0.5
    sweep.ran("tune-1", [1] * 5, "running")
    assert "nothing is pruned; did you mean loss?" in summary(sweep).warning
    assert not cuts(sweep)
    sweep.ran("tune-2", [1] * 20)
    assert not expected_part(*sweep.sources)
