"""The dispatcher on Postgres, and Airflow's own pools with the dispatcher switched off."""

import pytest

from tests.support.lab import PROBE, WAIT, Lab

pytestmark = pytest.mark.airflow


@pytest.fixture
def on_postgres(postgres, tmp_path):
    lab = Lab(tmp_path, AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=postgres)
    yield lab
    lab.close()


def test_the_queue_keeps_its_order_on_postgres(on_postgres):
    study = on_postgres.study(
        "pg",
        {
            "first": {"run": WAIT, "gpus": 2, "estimate": 1},
            "wide": {"gpus": 4, "priority": 1},
            "long": {"matrix": {"n": [1, 2, 3]}, "gpus": 1, "priority": 2, "estimate": 5},
        },
    )
    study.start()
    study.started("first")
    study.clear("first")
    study.started("first", times=2)
    study.let_end()
    assert study.finish() == "success"
    assert [event.job[:4] for event in study.events("start")] == [
        "firs",
        "firs",
        "wide",
        "long",
        "long",
        "long",
    ]
    assert not (on_postgres.home.airflow / "airflow.db").exists()
    study.assert_sound()


def test_with_the_dispatcher_off_no_gpu_is_shared_and_reservations_and_holds_still_count(lab):
    lab.env["SWEEPFLOW_DISPATCHER"] = "off"
    study = lab.study(
        "plain",
        {
            "judge": {
                "run": WAIT,
                "gpus": 1,
                "reservation": "openjev",
                "releases": ["held"],
                "needs": ["train"],
            },
            "train": {"matrix": {"n": [1, 2, 3], "s": [1, 2]}, "gpus": "${{ n }}", "run": f"{PROBE} 1"},
            "held": {"gpus": 4, "hold": True},
        },
        reservations={"openjev": {"gpus": [3]}},
    )
    try:
        study.start()
        assert study.started("judge").gpus == [3]
        assert "switched off" in lab.cli("status")
        assert (study.tasks()["judge"]["pool"], study.starts()["held"]) == ("openjev", 0)
        study.let_end()
        assert study.finish() == "success"
    finally:
        lab.close()
    assert not any(3 in event.gpus for event in study.events("start") if event.job.startswith("train"))
    study.assert_sound()
