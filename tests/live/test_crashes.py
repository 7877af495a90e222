"""The crash matrix: whatever is killed, nothing is shared, orphaned, doubled, falsely done or repeated."""

import os
from contextlib import suppress

import psutil
import pytest

from sweepflow.processes import is_alive
from tests.support.lab import WAIT, guard_of
from tests.support.waiting import until

pytestmark = pytest.mark.airflow


def in_mid_job(airflow, name, **long):
    """One job done, one running on every GPU, one queued for them and one that needs the running one."""
    study = airflow.study(
        name,
        {
            "before": {},
            "long": {"run": WAIT, "gpus": 4, "needs": ["before"], **long},
            "queued": {"gpus": 2, "priority": 1, "needs": ["before"]},
            "later": {"needs": ["long"]},
        },
    )
    study.start()
    return study, psutil.Process(study.started("long").pid)


def assert_ends_well(study, starts_of_long):
    study.let_end()
    assert study.finish() == "success"
    assert study.starts() == {"before": 1, "long": starts_of_long, "queued": 1, "later": 1}
    study.assert_sound()


def kill(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(map(is_alive, processes)))


def await_attached(study):
    until(lambda: "attaching to it" in study.task_log("long"), study.describe)


def test_the_dispatcher_is_killed(airflow):
    study, _ = in_mid_job(airflow, "dispatcher")
    kill(airflow.service("dispatcher"))
    until(lambda: "The dispatcher died and was restarted 1 time" in airflow.cli("status", "dispatcher"))
    assert_ends_well(study, 1)


def test_the_task_runner_is_killed(airflow):
    study, job = in_mid_job(airflow, "runner")
    kill(guard_of(job).parent())
    await_attached(study)
    assert_ends_well(study, 1)


def test_the_guard_is_killed(airflow):
    study, job = in_mid_job(airflow, "guard")
    kill(guard_of(job))
    study.started("long", times=2)
    assert not is_alive(job)
    assert study.record("long").attempts[0].outcome == "interrupted"
    assert_ends_well(study, 2)


def test_the_scheduler_is_killed(airflow):
    study, _ = in_mid_job(airflow, "scheduler")
    kill(airflow.service("scheduler"))
    airflow.cli("up")
    await_attached(study)
    assert_ends_well(study, 1)


def test_all_of_them_are_killed_at_once(airflow):
    study, job = in_mid_job(airflow, "everything")
    services = [airflow.service(name) for name in ("scheduler", "api-server", "dag-processor")]
    family = {each for service in services for each in (service, *service.children(recursive=True))}
    kill(*family - set(guard_of(job).children(recursive=True)))
    assert study.reaches("long", "waiting", "interrupted")
    airflow.cli("up")
    study.started("long", times=2)
    assert_ends_well(study, 2)


def test_airflow_is_stopped_and_loses_its_database_while_a_job_finishes(airflow):
    study, job = in_mid_job(airflow, "database")
    assert "Still running: 1 job (long)" in airflow.cli("down")
    (airflow.home.airflow / "airflow.db").unlink()
    assert is_alive(job)
    study.let_end()
    study.reaches("long", "done")
    assert "triggered again" in airflow.cli("up")
    assert_ends_well(study, 1)


def test_a_running_task_is_cleared(airflow):
    study, _ = in_mid_job(airflow, "cleared")
    study.clear("long")
    second = study.started("long", times=2)
    assert study.events("term")[0].time < second.time
    assert [attempt.outcome for attempt in study.record("long").attempts] == ["stopped", "running"]
    assert_ends_well(study, 2)


@pytest.mark.parametrize("how", ["marked failed", "timeout", "cancelled"])
def test_a_job_that_is_stopped_is_not_done_although_it_exits_well(airflow, how):
    study, _ = in_mid_job(airflow, how.replace(" ", "_"), **({"timeout": "3s"} if how == "timeout" else {}))
    if how == "marked failed":
        study.mark("long", "failed")
    elif how == "cancelled":
        airflow.cli("cancel", "cancelled", "long")
    assert study.finish() == "failed"
    assert how in study.job("long").reason
    assert (study.job("queued").state, study.job("later").state) == ("done", "blocked")
    assert study.events("term", "long")[0].time < study.started("queued").time
    study.assert_sound()


def test_the_disk_is_full_when_a_job_ends(airflow, small_disk):
    small_disk(airflow.home.runs / "full")
    study, _ = in_mid_job(airflow, "full")
    filler = airflow.home.runs / "full" / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while file.write(os.urandom(4096)):
            pass
    study.let_end()
    study.reaches("long", "done")
    filler.unlink()
    assert_ends_well(study, 1)
