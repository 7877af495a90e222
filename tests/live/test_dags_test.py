"""`airflow dags test`, with no scheduler and no dispatcher."""

import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from sweepflow.processes import is_alive
from sweepflow.resources.leases import processes_of
from tests.support.lab import QUICKSTART, WAIT, Lab
from tests.support.serving import service, user
from tests.support.tuning import assert_found_the_best, searching

pytestmark = pytest.mark.airflow


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("idle"), gpus="auto", LD_LIBRARY_PATH="")
    lab.env["SWEEPFLOW_EXPERIMENTS"] += os.pathsep + str(QUICKSTART.parent)
    yield lab
    lab.close()


def dags_test(lab, *arguments):
    script = f'eval "$({sys.executable} -m sweepflow env)"; exec airflow dags test {shlex.join(arguments)}'
    output = (lab.root / f"{arguments[0]}.out").open("w")
    return subprocess.Popen(
        ["bash", "-c", script], env=lab.env, stdout=output, stderr=output, start_new_session=True
    )


def test_it_trains_the_quickstart(idle):
    conf = {"seed": [1], "lr": ["1e-2"], "epochs": 5}
    assert dags_test(idle, "quickstart", "--conf", json.dumps(conf)).wait() == 0
    metrics = idle.home.runs.glob("quickstart/*/metrics.json")
    accuracies = {path.parent.name: json.loads(path.read_text())["accuracy"] for path in metrics}
    assert accuracies.keys() == {"train-small-1e-2-1", "train-large-1e-2-1"}
    assert min(accuracies.values()) > 0.85
    assert "test accuracy" in idle.cli("logs", "quickstart", "summary")


def test_gates_and_holds_count_and_do_not_hang_it(idle):
    flag = idle.root / "flag"
    study = idle.study(
        "gates",
        {
            "a_gated": {"wait_for": [str(flag)], "run": f"cat {flag}"},
            "a_held": {"hold": True},
            "never": {"wait_for": ["/no/such/file"]},
            "kept": {"hold": True},
            "z_opener": {"run": f"echo open > {flag}", "releases": ["a_held"]},
            "last": {"after": ["never", "kept"]},
        },
    )
    assert dags_test(idle, "gates").wait() == 1
    blocked = {job for job, state in study.states().items() if state != "done"}
    assert blocked == {"never", "kept"}
    assert "waits for the file /no/such/file" in study.job("never").reason


def test_ctrl_c_stops_the_job_and_leaves_nothing_in_the_way_of_a_real_run(idle):
    study = idle.study("interrupted", {"a": {"run": WAIT}, "b": {"needs": ["a"]}})
    process = dags_test(idle, "interrupted")
    job = psutil.Process(study.started("a").pid)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() != 0
    assert not is_alive(job)
    assert study.job("a").state == "cancelled"
    study.let_end()
    assert "2 done" in study.run()
    assert not (idle.home.pids / "scheduler.pid").exists(), "`run` stops an Airflow that it started"
    study.assert_sound()


def test_services_and_searches_work_in_it(idle):
    served = {"server": service(), "score": user(matrix={"n": [1, 2]})}
    # Airflow chooses the order, and a poor trial that came before the good ones would rightly go on.
    study = idle.study("shapes", served | searching(gpus=0, matrix={"loss": [1, 2]}))
    assert dags_test(idle, "shapes").wait() == 0
    study.write(served | searching(gpus=0))
    assert dags_test(idle, "shapes").wait() == 0
    assert_found_the_best(study)
    assert [study.job(job).state for job in ("server", "score-1", "score-2")] == ["done"] * 3
    assert not processes_of(study.record("server").last.token)
