"""Site profiles."""

from pathlib import Path

import pytest

from sweepflow.errors import SpecError
from sweepflow.plan import Source
from sweepflow.spec import experiment_files, load
from sweepflow.store.paths import job_env
from tests.spec.support import ROOT, entry, job_of, plan_of, refused

SITE = """
    backend: slurm
    slurm: {partition: site, qos: null, log_dir: logs}
    beaker: {cluster: c}
    env: {CACHE: ~/$USER, DEBUG: true, THREADS: 007}
    multi_node_env: {NET: ib0, DEBUG: null}
"""
WITH_SITE = {"site": "/s.yaml", "files": {"/s.yaml": SITE}}


def test_it_lies_over_the_top_level_and_beneath_a_job() -> None:
    top = "slurm: {partition: top, qos: low, mem: 1G}\nbeaker: {image: i}"
    plan = plan_of(entry("slurm: {partition: own}", top), **WITH_SITE)
    assert (plan.backend, plan.beaker) == ("slurm", {"image": "i", "cluster": "c"})
    assert plan.slurm == {"partition": "site", "mem": "1G", "log_dir": "/project/logs"}
    assert plan.jobs[0].slurm == {"partition": "own"}


def test_its_variables_lie_beneath_the_experiments_and_change_no_result() -> None:
    keys, outer = "env: {THREADS: 1, MINE: $CACHE/x}", {"HOME": "/h", "USER": "u"}
    both = outer | {"CACHE": "/h/u", "THREADS": "1", "MINE": "/h/u/x"}
    job = job_of(keys, **WITH_SITE)
    assert (job_env(job, outer), job.site_env["THREADS"]) == (both | {"DEBUG": "true"}, "007")
    assert job_env(job_of(keys + "\nnodes: 2", **WITH_SITE), outer) == both | {"NET": "ib0"}
    assert job.fingerprint == job_of(keys).fingerprint


def test_a_flat_plan_takes_one_too() -> None:
    plan = plan_of('{"jobs": [{"id": "a", "command": "x", "nodes": 2}]}', path="/p/x.json", **WITH_SITE)
    assert (plan.backend, plan.jobs[0].site_env["NET"]) == ("slurm", "ib0")


def test_the_nearest_profile_of_a_name_wins(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", "/me")
    places = [
        "/p/sites/n.yml",
        "/p/e/sites/n.yaml",
        "/home/sites/n.yaml",
        "/me/.config/sweepflow/sites/n.yml",
    ]
    for first, place in enumerate(places):
        files = {each: f"env: {{FROM: {each}}}" for each in places[first:]}
        assert job_of("", path="/p/e/x.yaml", site="n", files=files).site_env == {"FROM": place}


def test_an_unknown_name_lists_the_sites_which_are_no_experiments(tmp_path: Path) -> None:
    (tmp_path / "sites").mkdir()
    for name in ("x.yaml", "sites/north.yaml", "sites/west.yml"):
        (tmp_path / name).write_text(entry(""))
    assert experiment_files(tmp_path) == [tmp_path / "x.yaml"]
    with pytest.raises(SpecError, match=r"did you mean 'north'.*north, west"):
        load(Source(str(tmp_path / "x.yaml"), site="nort"), tmp_path / "runs")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("multinode_env: {}", "did you mean 'multi_node_env'"),
        ("gpus: 2", "use one of: description"),
        ("env: {A: {secret: B}}", "experiment's 'env'"),
        ("env: {A: [1]}", "cannot be a list"),
        ("slurm: {mem: '${{ job.gpus }}'}", "no expressions"),
        ("slurm: {output: a}", "log_dir"),
        ("backend: beaker", "submit --to beaker"),
    ],
)
def test_a_mistake_is_located_in_the_profile(line: str, words: str) -> None:
    problem = refused(entry(""), words, line=2, site="/s.yaml", files={"/s.yaml": f"description: a\n{line}"})
    assert problem.file == "/s.yaml"


def test_the_example_is_found_by_its_name(tmp_path: Path) -> None:
    plan = load(Source(str(ROOT / "include/experiments/quickstart.yaml"), site="example"), tmp_path)
    assert plan.backend == "slurm" and "HF_HOME" in plan.jobs[0].site_env
