"""Nobody is following the run, and nobody says `up`: what hangs or dies is replaced, and no job notices."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sweepflow.airflow.services.settings import stored_settings
from sweepflow.processes import is_alive
from sweepflow.store.grants import GrantStore
from tests.support.crashes import assert_ends_well, await_attached, in_mid_job, kill, runner_of, sql
from tests.support.lab import WAIT
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.airflow
# Nothing listens there, so every test here fails if a task calls the API server through the proxy.
ENV = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
ENV["all_proxy"] = ENV["http_proxy"].replace("http", "socks5")


def test_a_frozen_scheduler_is_replaced(airflow):
    study, job = in_mid_job(airflow, "frozen")
    frozen = airflow.service("scheduler")
    frozen.suspend()
    await_attached(study)
    assert is_alive(job) and not is_alive(frozen)
    assert "since it was frozen" in airflow.cli("status", "frozen")
    assert_ends_well(study, 1)


def test_a_task_whose_worker_is_killed_is_tried_again_long_before_airflows_timeout(airflow):
    study, _ = in_mid_job(airflow, "worker")
    runner = runner_of(study)
    kill(runner.parent(), runner)
    await_attached(study)
    assert_ends_well(study, 1)


def test_a_task_that_airflow_kills_while_the_dispatcher_is_late_stops_no_job(airflow):
    study, _ = in_mid_job(airflow, "late")
    runner, dispatcher = runner_of(study), airflow.service("dispatcher")
    dispatcher.suspend()
    # As late as a heartbeat can be.
    GrantStore(airflow.home).stop_beating()
    runner.terminate()
    until(lambda: not is_alive(runner))
    kill(dispatcher)
    await_attached(study)
    assert_ends_well(study, 1)


def test_a_task_that_airflow_fails_by_itself_stops_no_job_and_blocks_none(airflow):
    study, _ = in_mid_job(airflow, "unasked")
    fail = "UPDATE task_instance SET state = ? WHERE dag_id = 'unasked' AND task_id = ?"
    sql(airflow, fail, "upstream_failed", "later")
    sql(airflow, fail, "failed", "long")
    await_attached(study)
    assert_ends_well(study, 1)


def test_a_run_that_a_person_marks_failed_stops_its_job(airflow):
    study, _ = in_mid_job(airflow, "marked")
    airflow.api.call("PATCH", f"dags/marked/dagRuns/{study.run_id}", {"state": "failed"})
    study.reaches("long", "failed", "marked failed")
    study.assert_sound()


def test_writes_that_meet_get_no_error(airflow):
    study = airflow.study("writes", {"a": {"run": WAIT, "matrix": {"n": [1, 2, 3]}, "gpus": 1}})
    assert stored_settings(airflow.home).password not in study.start()

    def unpause(_):
        return airflow.api.call("PATCH", "dags/writes?update_mask=is_paused", {"is_paused": False}, timeout=0)

    with ThreadPoolExecutor(8) as people:
        assert all(people.map(unpause, range(40)))
    study.let_end()
    assert study.finish() == "success"


def test_a_client_that_never_finishes_its_request_holds_nobody_up(airflow):
    airflow.study("slow", {"a": {}})
    airflow.api.await_dag("slow", None)

    def half_a_body():
        yield b"{"
        assert airflow.api.call("PATCH", "dags/slow?update_mask=is_paused", {"is_paused": False}, timeout=0)
        yield b"}"

    url = f"{stored_settings(airflow.home).url}/api/v2/pools"
    assert httpx.post(url, content=half_a_body(), trust_env=False, timeout=120).status_code == 401


def test_another_login_node_is_refused_by_name(airflow):
    elsewhere = [
        "unshare",
        "--uts",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        'hostname login2 && "$@"',
        "-",
    ]
    if subprocess.run([*elsewhere, "true"], capture_output=True).returncode:
        pytest.skip("a second host name takes root")
    command = [*elsewhere, sys.executable, "-m", "sweepflow", "up"]
    refused = subprocess.run(command, env=airflow.env, capture_output=True, text=True)
    assert refused.returncode == 2 and f"runs on {os.uname().nodename}" in refused.stderr


def test_without_systemd_at_boot_gives_a_script_that_brings_airflow_up(airflow):
    said = airflow.cli("up", "--at-boot", env={"XDG_RUNTIME_DIR": "/none", "DBUS_SESSION_BUS_ADDRESS": ""})
    airflow.cli("down")
    booted = subprocess.Popen(said.rpartition("@reboot ")[2], shell=True, env={}, cwd="/")
    until(lambda: (airflow.home.pids / "supervisor.pid").exists() and airflow.api.is_ready(), seconds=300)
    until(lambda: "Airflow is at" in (airflow.home.logs / "supervisor.log").read_text())
    assert stored_settings(airflow.home).gpus == "virtual:4"
    assert stored_settings(airflow.home).password not in (airflow.home.logs / "supervisor.log").read_text()
    airflow.cli("down")
    assert booted.wait() in (0, -15)
