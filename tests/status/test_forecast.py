import time

import pytest

from sweepflow.state.pace import Pace
from sweepflow.store.files import locked
from sweepflow.store.records import Ticket
from tests.resources.support import leases
from tests.support.bench import Bench
from tests.support.searches import Sweep


def test_the_first_look_is_when_the_last_job_reaches_its_own(lab):
    jobs = {name: {"gpus": 1, "estimate": 4, "first_look": part} for name, part in (("a", 0.5), ("b", 0.25))}
    assert lab.json("simulate", lab.study("look", jobs).file, "--gpus", 1)["first_look_hours"] == 5


def test_there_is_no_first_look_while_a_job_that_has_one_is_blocked(lab):
    study = lab.study("look", {"a": {"first_look": 0.5}, "b": {"first_look": 0.5, "hold": True}})
    assert lab.json("simulate", study.file, status=1)["first_look_hours"] is None


def test_a_clusters_plan_is_forecast_as_on_one_machine_whatever_has_been_sent(lab):
    jobs = {"wide": {"matrix": {"n": [1, 2, 3]}, "nodes": 2, "gpus": 4, "estimate": 1}}
    study = lab.study("away", jobs, backend="slurm")
    with study.store.changing_tickets() as tickets:
        tickets["wide-1"] = Ticket("slurm", "token", "run", "plan", time.time())
    assert lab.json("simulate", study.file, "--gpus", 16)["makespan_hours"] == 2


def going(lab, sweep):
    """Opens a run of the sweep, in which nothing starts by itself."""
    return Bench(lab, sweep.study.name).open()


def hours_left(lab, sweep):
    """Returns when `simulate` and `status` expect the end."""
    by_status = (lab.json("status", sweep.study.name)["expected_end"] - time.time()) / 3600
    return [lab.json("simulate", sweep.study.file)["makespan_hours"], by_status]


def test_during_a_run_both_forecasts_go_by_a_jobs_own_pace(lab):
    sweep = Sweep(lab, {"x": [1]}, estimate=2)
    going(lab, sweep)
    sweep.ran("tune-1", [1] * 17, "running", hours=17)
    assert hours_left(lab, sweep) == pytest.approx([3, 3], abs=0.05)


@pytest.mark.parametrize(("has_saved", "left"), [(True, 3), (False, 10)])
def test_a_job_that_was_preempted_has_only_the_rest_to_do_if_it_has_saved(lab, has_saved, left):
    sweep = Sweep(lab, {"x": [1]}, estimate=10, early_stop=None, checkpoint="state.bin")
    going(lab, sweep)
    sweep.ran("tune-1", [1], "preempted", hours=7, cause="preempted", retry=True)
    if has_saved:
        (sweep.study.store.folder("tune-1").path / "state.bin").write_text("saved")
    assert hours_left(lab, sweep) == pytest.approx([left, left], abs=0.05)


def test_trials_beyond_the_budget_are_left_out_with_the_jobs_that_need_them(lab):
    matrix = {"x": list(range(40)), "seed": [1, 2]}
    others = {
        "score": {"matrix": matrix, "needs": "tune", "estimate": 0.1},
        "final": {"needs": "tune", "estimate": 1, "run": "echo ${{ needs.tune.best.id }}"},
    }
    sweep = Sweep(lab, matrix, others, estimate=1, early_stop=None, budget="12h")
    jobs = lab.json("simulate", sweep.study.file, "--gpus", 4)["jobs"]
    assert {job["id"] for job in jobs} == {
        "final",
        *(f"{entry}-{x}-{seed}" for entry in ("tune", "score") for x in range(6) for seed in (1, 2)),
    }

    going(lab, sweep)
    sweep.ran("tune-0-1", [1], hours=11.5, resumed=True)
    status = lab.json("status", sweep.study.name)
    last = next(job for job in status["jobs"] if job["id"] == "tune-39-1")
    assert (last["expected_start"], "budget" in last["reason"]) == (None, True)
    # Eight jobs start now. The last of them has a second seed, which follows, and then comes `final`.
    assert hours_left(lab, sweep) == pytest.approx([3, 3], abs=0.05)


def test_no_time_is_named_behind_a_job_that_is_past_its_estimate(lab):
    sweep = Sweep(lab, {"x": [1]}, {"next": {"needs": "tune"}}, estimate=1, early_stop=None)
    going(lab, sweep)
    sweep.ran("tune-1", [1], "running", hours=2)
    assert lab.json("status", sweep.study.name)["jobs"][1]["reason"].endswith("at any moment")


@pytest.mark.parametrize(("is_ours", "reason"), [(True, "starting"), (False, "GPU 0 is taken")])
def test_a_gpu_that_our_own_job_is_just_leasing_is_not_taken_for_good(lab, is_ours, reason):
    gpus = leases().machine.indices
    sweep = Sweep(lab, {"x": [1]}, gpus=len(gpus), early_stop=None)
    going(lab, sweep)
    lease = leases().take(gpus, 1, "sweep/tune-1", "token")
    with locked(sweep.study.store.folder("tune-1" if is_ours else "other").lock):
        (job,) = lab.json("status", "sweep")["jobs"]
    lease.give_back()
    assert reason in job["reason"]


def test_the_last_save_of_a_preemptible_job_counts_after_an_edit_too(lab):
    sweep = Sweep(lab, {"x": [1]}, preemptible=True, early_stop=None, checkpoint="state.bin")
    sweep.ran("tune-1", [1], "running", fingerprint="before the edit")
    (sweep.study.store.folder("tune-1").path / "state.bin").write_text("saved")
    pace = Pace(sweep.plan, sweep.study.store)
    pace.look(sweep.study.record, {})
    assert list(pace.saved) == ["tune-1"]
