"""The crash matrix: whatever is killed, nothing is shared, orphaned, doubled, falsely done or repeated."""

import pytest

from sweepflow.processes import is_alive
from tests.support.crashes import assert_ends_well, await_attached, fill, in_mid_job, kill, runner_of
from tests.support.lab import guard_of
from tests.support.waiting import until

pytestmark = pytest.mark.airflow


def test_the_dispatcher_is_killed(airflow):
    study, _ = in_mid_job(airflow, "dispatcher")
    kill(airflow.service("dispatcher"))
    until(lambda: "The dispatcher died and was restarted 1 time" in airflow.cli("status", "dispatcher"))
    assert_ends_well(study, 1)


def test_the_task_runner_is_killed(airflow):
    study, _ = in_mid_job(airflow, "runner")
    kill(runner_of(study))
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
    await_attached(study)
    assert "scheduler was replaced at" in airflow.cli("status", "scheduler")
    assert_ends_well(study, 1)


def test_all_of_them_are_killed_at_once(airflow):
    study, job = in_mid_job(airflow, "everything")
    services = [airflow.service(name) for name in ("supervisor", "scheduler", "api-server", "dag-processor")]
    family = {each for service in services for each in (service, *service.children(recursive=True))}
    kill(services[0], *family - set(guard_of(job).children(recursive=True)))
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
    filler = fill(airflow.home.runs / "full")
    study.let_end()
    study.reaches("long", "done")
    filler.unlink()
    assert_ends_well(study, 1)
