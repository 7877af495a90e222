"""An experiment in mid-run, for tests that break a part of Airflow under it."""

import os
import sqlite3
from contextlib import closing, suppress

import psutil

from sweepflow.processes import is_alive
from tests.support.lab import WAIT
from tests.support.waiting import until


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


def runner_of(study):
    """The process of the running job's task. The guard is not its child."""
    return psutil.Process(study.tasks()["long"]["pid"])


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
    # On a busy machine a lost task is given up to five minutes.
    until(lambda: "attaching to it" in study.task_log("long"), study.describe, 450)


def fill(folder):
    """Fills the disk of this folder, and returns the file that does."""
    filler = folder / "filler"
    with suppress(OSError), filler.open("ab", buffering=0) as file:
        while file.write(os.urandom(4096)):
            pass
    return filler


def sql(airflow, statement, *values):
    with closing(sqlite3.connect(airflow.home.airflow / "airflow.db", timeout=120)) as database, database:
        return database.execute(statement, values).fetchall()
