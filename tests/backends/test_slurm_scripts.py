"""What is sent to Slurm, seen in dry runs on a machine that need not have it."""

import re

import pytest

from sweepflow.backends.handover import Handover
from sweepflow.backends.slurm import client
from sweepflow.backends.slurm.backend import Submission
from sweepflow.backends.slurm.scripts import dependency
from sweepflow.catalog.registry import compile_source
from sweepflow.errors import UsageError
from sweepflow.plan import Source
from sweepflow.state.opening import plan_actions
from sweepflow.store.records import RunOptions


@pytest.fixture
def render(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder))
    client._config.cache_clear()

    def scripts(jobs, **top):
        study = lab.study("dry", jobs, **top)
        compiled = compile_source(lab.home, Source(str(study.file)))
        planned = plan_actions(compiled.plan, study.store, RunOptions(), {})
        handover = Handover.of(study.store, compiled, RunOptions(), planned, "slurm")
        return Submission.of(handover, dry_run=True).scripts

    return scripts


def options(script):
    return dict(re.findall(r"(?m)^#SBATCH --([\w-]+)=?(.*)$", script.text))


def waits(script):
    return "".join(dependency(script.batch.before, lambda number: f"#{number}")).removeprefix("--dependency=")


@pytest.mark.parametrize(
    ("job", "slurm", "expected"),
    [
        ({"gpus": 2}, {}, {"gres": "gpu:2", "nodes": "1", "ntasks-per-node": "1", "cpus-per-task": "8"}),
        ({"gpus": 2}, {"srun": True}, {"ntasks-per-node": "2", "cpus-per-task": "4"}),
        ({"gpus": 8, "nodes": 4}, {}, {"gres": "gpu:8", "nodes": "4", "ntasks-per-node": "1"}),
        ({"gpus": 2}, {"gres": "gpu:a100,tmp:5G"}, {"gres": "gpu:a100:2,tmp:5G"}),
        ({"gpus": 2}, {"gres": "gpu:1"}, {"gres": "gpu:1"}),
        ({"gpus": 2}, {"gpus_per_node": 2, "cpus_per_gpu": 3}, {"gres": None, "cpus-per-task": None}),
        (
            {},
            {"gres": "gpu:a100", "gpus": 1, "mem_per_gpu": "9G"},
            {"gres": None, "gpus": None, "mem-per-gpu": None},
        ),
        ({"gpus": 2, "cpus": 5, "memory": "200GB"}, {}, {"cpus-per-task": "5", "mem": "190735M"}),
        ({"gpus": 2, "cpus": 5}, {"srun": True}, {"ntasks-per-node": "2", "cpus-per-task": "3"}),
        ({"cpus": 8, "nodes": 2}, {"ntasks": 8}, {"cpus-per-task": "2"}),
        ({"cpus": 0.5}, {"cpus_per_task": 9}, {"cpus-per-task": "1"}),
        ({"memory": "1GiB"}, {"mem_per_cpu": "9G"}, {"mem": "1024M", "mem-per-cpu": None}),
        ({"memory": "1GiB", "slurm": {"mem_per_cpu": "9G"}}, {}, {"mem": None, "mem-per-cpu": "9G"}),
        ({"memory": "1GiB"}, {"mem": False}, {"mem": None}),
        ({"gpus": 0.25}, {}, {"gres": "gpu:1"}),
        ({"gpus": 0.3}, {"shards": 8, "gres": "gpu:a100"}, {"gres": "shard:a100:3", "shards": None}),
        ({"gpus": 0.9}, {"shards": 4}, {"gres": "gpu:1"}),
        ({"gpus": 1}, {"shards": 4}, {"gres": "gpu:1"}),
        ({"gpu_memory": "8GB"}, {"shards": 4}, {"gres": "gpu:1"}),
        ({"gpus": 0.25}, {"gres": "mps:25"}, {"gres": "mps:25"}),
        ({"estimate": "90m"}, {}, {"time": "01:30:00"}),
        ({"estimate": 20}, {"time_factor": 1.8}, {"time": "1-12:00:00"}),
        ({"estimate": "10m"}, {"time_factor": 1.1}, {"time": "00:11:00"}),
        ({"estimate": 1}, {"time": "4:00:00"}, {"time": "4:00:00"}),
        ({}, {}, {"time": None}),
        ({"gpus": 2}, {"gres": False}, {"gres": None, "cpus-per-task": "8"}),
        ({"gpus": 2, "slurm": {"gres": False}}, {"gres": "gpu:a100"}, {"gres": None}),
        ({"gpus": 2, "slurm": {"gres": None}}, {"gres": "gpu:a100"}, {"gres": "gpu:2"}),
        ({"estimate": 1, "slurm": {"time": None}}, {"time": 5}, {"time": "01:00:00"}),
        (
            {"estimate": 1},
            dict.fromkeys(("time", "nodes", "ntasks-per-node", "cpus-per-task"), False),
            dict.fromkeys(("time", "nodes", "ntasks-per-node", "cpus-per-task")),
        ),
        ({}, {"signal": "B:USR1@70"}, {"signal": "B:USR1@70", "requeue": None}),
        ({}, {"signal": "sigusr2"}, {"signal": "B:USR2@60"}),
        ({}, {"signal": "R:10@90"}, {"signal": "RB:USR1@90"}),
        ({}, {"signal": "TERM@90"}, {"signal": "B:URG@90"}),
        ({"grace": "2m"}, {"requeue": True}, {"signal": "B:URG@125", "requeue": ""}),
        ({"grace": "2m"}, {"requeue": True, "signal": "USR1"}, {"signal": "B:USR1@125"}),
        ({"stop_signal": "USR1"}, {"requeue": True}, {"signal": "B:USR1@35"}),
        ({"slurm": {"requeue": False}}, {"requeue": True}, {"signal": None}),
        (
            {"slurm": {"partition": "own"}},
            {"partition": "top", "qos": "low"},
            {"partition": "own", "qos": "low"},
        ),
        (
            {"slurm": {"requeue": False}},
            {"requeue": True, "exclusive": True},
            {"requeue": None, "exclusive": ""},
        ),
    ],
)
def test_options_follow_from_the_job_unless_given(render, job, slurm, expected):
    (script,) = render({"job": job}, slurm=slurm)
    assert {name: options(script).get(name) for name in expected} == expected


def test_like_jobs_share_an_array_and_wait_for_just_what_they_need(render):
    scripts = render(
        {
            "prepare": {"matrix": {"m": ["a", "b"]}},
            "train": {"matrix": {"m": ["a", "b"], "seed": [1, 2, 3]}, "needs": "prepare", "gpus": 1},
            "optional": {"allow_failure": True, "estimate": 2},
            "summary": {"after": "train", "needs": ["prepare", "optional"]},
        }
    )
    assert [(options(each).get("array"), waits(each)) for each in scripts] == [
        ("0-1", ""),
        ("0-2", "afterok:#0_0"),
        ("0-2", "afterok:#0_1"),
        (None, ""),
        (None, "afterany:#3:#1:#2,afterok:#0"),
    ]
    assert options(scripts[0])["output"] != options(scripts[0])["error"]


def test_urgent_jobs_go_first_as_far_as_dependencies_allow(render):
    jobs = {"slow": {"priority": 5}, "base": {"priority": 3}, "urgent": {"needs": "base", "priority": -1}}
    assert [each.name for each in render(jobs, slurm={"mode": "jobs"})] == [
        "dry.base",
        "dry.urgent",
        "dry.slow",
    ]


def test_a_bundle_has_time_for_all_of_its_jobs_and_its_status_decides_nothing(render):
    short = {"matrix": {"n": [1, 2, 3, 4, 5]}, "estimate": "${{ n }}m", "slurm": {"bundle": 2}}
    bundled, last = render({"short": short, "last": {"needs": "short-1"}})
    assert [len(bundle) for bundle in bundled.batch.bundles] == [2, 2, 1]
    assert (options(bundled)["time"], waits(last)) == ("00:07:00", "afterany:#0_0")


def test_a_long_array_is_split(render):
    scripts = render({"many": {"matrix": {"n": "${{ range(1500) | list }}"}}}, max_parallel=7)
    assert [options(each)["array"] for each in scripts] == [f"0-{client.USUAL_ARRAY_SIZE - 1}%7", "0-498%7"]


def test_an_entrys_own_limit_throttles_an_array_of_its_own(render):
    jobs = {name: {"matrix": {"n": [1, 2, 3]}} for name in "ab"}
    jobs["a"]["max_parallel"] = 2
    assert [options(each)["array"] for each in render(jobs, max_parallel=7)] == ["0-2%2", "0-2%7"]


TUNE = {"matrix": {"lr": [1, 2]}, "goal": {"loss": "min"}, "gpus": 1}
TPE = {"sample": {"count": 2, "method": "tpe", "axes": {"lr": {"uniform": [0, 1]}}}}


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        ({"a": TUNE | {"early_stop": {"steps": 9}}}, "a has `early_stop`"),
        ({"a": TUNE | {"matrix": TPE}}, "a has `method: tpe`"),
        ({"a": TUNE | {"budget": "9h"}}, "a has a `budget`"),
        ({"a": TUNE, "b": {"needs": "a", "run": "echo ${{ needs.a.best.id }}"}}, "b reads the best of a"),
        ({"a": {"service": {"ready": "true"}}, "b": {"uses": "a"}}, "(?s)a is a service.*b uses a service"),
    ],
)
def test_what_needs_our_own_queue_is_refused_with_the_reason(render, jobs, words):
    with pytest.raises(UsageError, match=words):
        render(jobs)


def test_a_goal_alone_is_no_reason_to_refuse(render):
    assert len(render({"a": TUNE})) == 1


def test_what_slurm_cannot_wait_for_is_named_and_left_out(lab):
    jobs = {"free": {}, "held": {"hold": True}, "gated": {"wait_for": "go.txt"}, "next": {"after": "held"}}
    study = lab.study("partly", jobs, reservations={"openjev": {"gpus": [7]}})
    said = lab.cli("submit", study.file, "--to", "slurm", "--dry-run", "--out", lab.root / "out")
    for words in (
        "held: held until",
        "gated: waits for the file",
        "next: waits for held",
        "reservations are",
    ):
        assert words in said
    assert sorted(path.name.rsplit(".", 2)[0] for path in (lab.root / "out").iterdir()) == [
        "partly.free",
        "submit",
    ]
    assert study.store.latest_run() is None


def test_without_slurm_a_real_submission_says_so(lab):
    study = lab.study("nowhere", {"job": {}})
    assert "login node" in lab.cli(
        "submit", study.file, "--to", "slurm", status=1, env={"PATH": str(lab.folder)}
    )
    assert not study.store.tickets()
