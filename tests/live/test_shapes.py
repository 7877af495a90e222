"""Searches, services and shares under a real Airflow, also when it crashes."""

import pytest

from tests.support.crashes import kill
from tests.support.lab import WAIT
from tests.support.serving import service, user
from tests.support.tuning import assert_found_the_best, searching
from tests.support.waiting import until

pytestmark = pytest.mark.airflow


def test_a_search_and_a_service_outlast_a_crash_of_airflow(airflow):
    study = airflow.study("crash", {"server": service(), "score": user("wait"), **searching()})
    (study.probe / "slow").touch()
    study.start()
    study.started("score")
    assert "3rd of" in study.reaches("tune-9", "pruned").reason
    names = ("supervisor", "scheduler", "dispatcher", "api-server", "dag-processor")
    kill(*map(airflow.service, names))
    airflow.cli("up")
    (study.probe / "slow").unlink()
    study.let_end()
    assert study.finish() == "success"
    assert_found_the_best(study)
    study.run()
    assert {(job.attempts, job.earlier_attempts) for job in study.status().jobs} == {(1, 0)}


def test_a_tpe_trial_keeps_its_values_and_a_higher_count_goes_on(airflow):
    def tune(count):
        sample = {"count": count, "method": "tpe", "axes": {"lr": {"log_uniform": [1e-5, 1]}}}
        run = "echo ${{ lr }} >> $PROBE/${{ job.id }}; echo loss ${{ lr }}; [ ${{ attempt }} = 2 ]"
        search = {"metrics": {"log": r"loss (?P<loss>\S+)"}, "goal": {"loss": "min"}}
        return {"tune": {"matrix": {"sample": sample}, "run": run, "retries": 1, **search}}

    study = airflow.study("tpe", tune(2))
    study.run()
    study.write(tune(3))
    study.run()
    tried = [(study.probe / f"tune-{trial}").read_text().split() for trial in range(3)]
    assert [each == each[:1] * 2 for each in tried] == [True] * 3
    assert len({each[0] for each in tried}) == 3


def test_shares_of_one_gpu_take_one_slot_of_the_pool(airflow):
    probes = {"run": WAIT, "gpus": 0.25, "matrix": {"n": [1, 2, 3, 4]}}
    study = airflow.study("shares", {"probe": probes, "whole": {"run": WAIT, "gpus": 3}})
    study.start()
    assert len({study.started(f"probe-{n}").gpus[0] for n in (1, 2, 3, 4)}) == 1
    study.started("whole")
    until(lambda: airflow.api.call("GET", "pools/gpu")["occupied_slots"] == 4)
    study.let_end()
    assert study.finish() == "success"
    study.assert_sound()
