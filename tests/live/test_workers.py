"""Two real Celery workers, on real Postgres and Redis. They share a machine, and so a file system."""

import signal
import subprocess

import psutil
import pytest

from sweepflow.processes import carrying, send
from tests.support.lab import WAIT, Lab, guard_of
from tests.support.servers import redis_server
from tests.support.waiting import until

pytestmark = pytest.mark.airflow

PATIENCE = 12
# So that the test need not wait a minute for Airflow to give up the tasks of a lost node.
HASTE = {"AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "25"}


@pytest.fixture
def cluster(postgres, tmp_path):
    with redis_server() as redis:
        servers = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": postgres, "AIRFLOW__CELERY__BROKER_URL": redis}
        lab, workers = Lab(tmp_path, gpus="workers", SWEEPFLOW_CPU_JOBS="1", **servers, **HASTE), {}

        def join(name, gpus):
            with (tmp_path / f"{name}.log").open("a") as log:
                env = {"SWEEPFLOW_GPUS": f"virtual:{gpus}", "TEST_NODE": f"{tmp_path}/{name}"}
                options = {"env": env, "stdout": log, "stderr": subprocess.STDOUT}
                workers[name] = lab.spawn("worker", "--name", name, "--patience", PATIENCE, **options)
            return workers[name]

        try:
            lab.cli("up")
            yield lab, join
        finally:
            for name, worker in workers.items():
                power_off(lab, name)
                worker.wait()
            lab.close()


def power_off(lab, node, but=()):
    """Jobs carry the shell's environment and not the worker's, and are found as its descendants."""
    processes = [each for each in carrying("TEST_NODE", f"{lab.root}/{node}") if each not in but]
    send(processes, signal.SIGSTOP)
    send(processes, signal.SIGKILL)


def slots(lab):
    return lab.api.call("GET", "pools/gpu")["slots"]


def test_both_nodes_are_used_no_job_spans_them_and_the_loss_of_one_loses_no_job(cluster):
    lab, join = cluster
    join("left", 3)
    right = join("right", 3)
    until(lambda: slots(lab) == 6, "both nodes' GPUs in the pool")
    study = lab.study(
        "nodes",
        {
            "prepare": {},
            "train": {"matrix": {"n": [1, 2, 3]}, "needs": "prepare", "gpus": 2, "run": WAIT, "grace": "1s"},
        },
    )
    study.start()
    starts = {job: study.started(job) for job in ("train-1", "train-2")}
    assert {event.node for event in starts.values()} == {"left", "right"}
    assert all(event.gpus in ([0, 1], [0, 2], [1, 2]) for event in starts.values()), starts
    study.reaches("train-3", "waiting", "needs 2 GPUs on one node, 1 free")

    lost = next(job for job, event in starts.items() if event.node == "left")
    survivor = psutil.Process(starts[lost].pid)
    guard = guard_of(survivor)
    power_off(lab, "left", but=[guard, *guard.children(recursive=True)])
    until(lambda: slots(lab) == 3, "the pool to shrink")
    assert study.job(lost).state == "running"

    send([guard, *guard.children(recursive=True)], signal.SIGKILL)
    study.reaches(lost, "waiting", "its node left is silent")
    study.let_end()
    assert study.finish() == "success"
    assert study.started(lost, times=2).node == "right"
    assert [attempt.outcome for attempt in study.record(lost).attempts] == ["interrupted", "done"]
    assert sum(study.starts().values()) == 5
    study.assert_sound()

    right.terminate()
    assert right.wait() == 0
    until(lambda: slots(lab) == 0, "the pool to empty")
