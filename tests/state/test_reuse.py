"""`run --as`: an experiment beside the first, which takes over the results that are the same."""

import os
import shutil
from dataclasses import replace

import pytest

from sweepflow.catalog.refresh import Catalog
from sweepflow.catalog.registry import choose, compile_source, experiment_refs, ref_of_source
from sweepflow.cli.requests import reuse_or_hint
from sweepflow.errors import SpecError, UsageError
from sweepflow.plan import LateValues, Source
from sweepflow.state.freeing import free_checkpoints
from sweepflow.state.opening import open_run, plan_actions
from sweepflow.status.usage import usage_of
from sweepflow.store import copying
from sweepflow.store.records import RunOptions
from tests.report.support import target
from tests.support.bench import Bench
from tests.support.searches import TUNE, Sweep

PARAMS = {"params": {"lr": 1, "data": "old"}}
PREPARE = (
    "cd ${{ job.dir }}; echo ${{ params.data }} > model.pt; ln -s $PWD/model.pt link; echo $PWD/link > list"
)
TRAIN = "cat $(cat ${{ needs.prepare.dir }}/list); echo ${{ params.lr }}"
JOBS = {
    "prepare": {"run": PREPARE, "gpus": 1, "outputs": ["${{ job.dir }}/model.pt"]},
    "check": {"run": "true", "needs": ["prepare"], "inputs": ["${{ needs.prepare.dir }}/model.pt"]},
    "train": {"run": TRAIN, "needs": ["prepare"]},
    "eval": {"run": "true", "needs": ["train"]},
}


def first(bench, jobs=JOBS):
    bench.open(jobs, **PARAMS)
    assert {bench.try_once(job).kind for job in jobs} == {"success"}
    bench.close()


def beside(bench, alias="b", sets=("lr=2",)):
    """Do what `run` does before Airflow has a part. Return the new experiment's bench, and what is to run."""
    home, other = bench.lab.home, Bench(bench.lab, f"bench.{alias}" if alias else "bench")
    compiled = compile_source(home, Source(str(bench.study.file), sets=sets, alias=alias))
    planned = plan_actions(compiled.plan, other.study.store, RunOptions(), os.environ)
    planned = reuse_or_hint(compiled.plan, other.study.store, RunOptions(), planned)
    other.run = open_run(home, choose(home, compiled), "beside", {})
    return other, [job for job, each in planned.items() if each.kind != "done"]


@pytest.mark.parametrize("largest_copy", [10**6, 0], ids=["copied", "linked"])
def test_a_reused_result_outlasts_whatever_the_first_experiment_does(bench, monkeypatch, largest_copy):
    monkeypatch.setattr(copying, "_LARGEST_COPY", largest_copy)
    first(bench)
    other, to_run = beside(bench)
    assert to_run == ["train", "eval"] and set(bench.study.states().values()) == {"done"}
    assert usage_of([other.study.store]).rows == ()
    assert free_checkpoints(target(bench.study).run_state(), "none", delete=True)[0].deleted
    assert bench.open(conf={"data": "new"}).try_once("prepare").kind == "success"
    shutil.rmtree(bench.study.store.archives()[0].path)
    assert {other.try_once(job).kind for job in JOBS} == {"success"}
    assert other.log("train") == "old\n2\n" and "reused from bench" in other.study.job("prepare").reason
    assert set(other.study.states().values()) == {"done"}


def test_files_that_the_first_has_deleted_are_made_in_the_second(bench):
    jobs = JOBS | {
        "train": {"run": "cat ${{ needs.prepare.dir }}/model.pt # ${{ params.lr }}", "needs": ["prepare"]}
    }
    first(bench, jobs)
    free_checkpoints(target(bench.study).run_state(), "none", delete=True)
    other, to_run = beside(bench)
    assert to_run == ["prepare", "train", "eval"]
    assert {other.try_once(job).kind for job in jobs} == {"success"}
    assert not (bench.folder("prepare").path / "model.pt").exists()


def test_a_result_whose_binary_file_names_its_folder_is_not_reused(bench):
    first(bench, JOBS | {"prepare": {"run": PREPARE + "; printf '\\0%s/' $PWD > index.pkl"}})
    assert beside(bench)[1] == list(JOBS)


def test_a_job_that_takes_other_values_from_the_shell_is_not_reused(bench, monkeypatch):
    monkeypatch.setenv("SPLIT", "a")
    jobs = {"declared": {"run": "true", "env": {"S": "$SPLIT"}}, "late": {"run": "echo ${{ env.SPLIT }}"}}
    first(bench, jobs | {"plain": {"run": "true", "env": {"OUT": "${{ job.dir }}/x"}}})
    assert beside(bench, "same")[1] == []
    monkeypatch.setenv("SPLIT", "b")
    assert beside(bench, "other")[1] == list(jobs)


def test_an_output_elsewhere_is_shared_while_unchanged_and_never_overwritten(bench):
    out = bench.lab.root / "data"
    first(bench, {"prepare": {"run": f"echo ${{{{ params.data }}}} > {out}", "outputs": [str(out)]}})
    with pytest.raises(UsageError, match="would overwrite"):
        beside(bench, sets=("data=new",))
    other, to_run = beside(bench)
    assert to_run == []
    bench.open(conf={"data": "new"}).try_once("prepare")
    assert "has changed since it was reused" in other.study.job("prepare").reason


def test_it_stays_listed_beside_the_first_and_follows_the_file(bench):
    bench.study.write(JOBS, **PARAMS, variants={"smoke": {}})
    home, source = bench.lab.home, Source(str(bench.study.file))
    choose(home, compile_source(home, replace(source, sets=("lr=2",), alias="b")))
    bench.study.write(JOBS | {"more": {}}, **PARAMS, variants={"smoke": {}})
    assert Catalog(home, [bench.lab.folder]).refresh() == []
    plans = {ref.name: ref.cached_plan(home).plan() for ref in experiment_refs(home) if ref.shown}
    assert {name: (plan.params["lr"], len(plan.jobs)) for name, plan in plans.items()} == {
        "bench": (1, 5),
        "bench.b": (2, 5),
        "bench.smoke": (1, 5),
    }
    assert ref_of_source(home, source).name == "bench"
    for alias in ("smoke", "../x", "a b", ""):
        with pytest.raises(SpecError, match="--as"):
            compile_source(home, replace(source, alias=alias))


def test_other_values_without_it_get_a_hint(bench, capsys):
    first(bench, {"train": {"run": "echo ${{ params.lr }}"}})
    beside(bench, alias=None)
    assert "--as NAME" in capsys.readouterr().err


TPE = {"sample": {"count": 3, "method": "tpe", "axes": {"lr": {"uniform": [0, 1]}}}, "seed": [1, 2]}


@pytest.fixture
def searched(lab):
    sweep = Sweep(lab, TPE, name="bench", run="echo ${{ lr }}")
    for trial, outcome in enumerate(("done", "pruned")):
        for seed in (1, 2):
            sweep.ran(f"tune-{trial}-{seed}", [1], outcome, late=LateValues({"lr": trial / 2}))
    return sweep


def test_a_search_goes_on_from_the_first_experiments_trials_with_their_values(bench, searched):
    other, _ = beside(bench, sets=())
    states = other.study.states()
    assert [states[f"tune-{trial}-2"] for trial in range(3)] == ["done", "pruned", "waiting"]
    assert [other.study.job(f"tune-{trial}-1").values for trial in range(2)] == [{"lr": 0}, {"lr": 0.5}]


def test_no_trial_is_reused_under_another_rule(bench, searched):
    searched.study.write(
        {"tune": {"matrix": TPE, **TUNE, "run": "echo ${{ lr }}", "early_stop": {"steps": 50}}}
    )
    assert len(beside(bench, sets=())[1]) == 6


def test_a_trial_takes_no_repeat_that_ran_with_other_values(bench, searched):
    searched.ran("tune-0-2", [1], late=LateValues({"lr": 0.9}))
    assert beside(bench, sets=())[1] == ["tune-0-2", "tune-2-1", "tune-2-2"]
