"""The DAGs that the loader gives Airflow."""

import json
import subprocess
import sys

from tests.support.lab import REPO

DESCRIBE = """
import json, runpy, sys
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

def task(t):
    return dict(pool=t.pool, slots=t.pool_slots, weight=t.priority_weight, rule=t.trigger_rule,
        bash=isinstance(t, BashOperator), before=sorted(t.upstream_task_ids), group=t.task_group.group_id)

def dag(d):
    return dict(tasks={t.task_id: task(t) for t in d.tasks}, params=list(d.params), doc=d.doc_md)

print(json.dumps({d.dag_id: dag(d) for d in runpy.run_path(sys.argv[1]).values() if isinstance(d, DAG)}))
"""
JOBS = {
    "prep": {},
    "train": {
        "matrix": {"seed": "${{ params.seeds }}"},
        "baseline": {"seed": 1},
        "gpus": 2,
        "priority": 2,
        "needs": ["prep"],
        "run": "train ${{ params.epochs }}",
    },
    "judge": {"gpus": 1, "reservation": "openjev", "priority": 1},
    "plot": {"after": ["train"], "priority": 3},
}


def dags(lab, **env):
    command = [sys.executable, "-c", DESCRIBE, REPO / "dags/sweepflow_dags.py"]
    env = lab.env | {"AIRFLOW_HOME": str(lab.root / "airflow")} | env
    return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])


def write(lab):
    top = {"params": {"seeds": [1, 2], "epochs": 3}, "reservations": {"openjev": {"gpus": [3]}}}
    return lab.study("x", JOBS, variants={"smoke": {"params": {"seeds": [1]}}}, **top)


def test_without_the_dispatcher_tasks_sit_in_their_pools_by_priority(lab):
    write(lab)
    (lab.folder / "broken.yaml").write_text("jobs: [")
    found = dags(lab, SWEEPFLOW_DISPATCHER="off")
    assert found.keys() == {"x", "x.smoke"}
    tasks = found["x"]["tasks"]
    assert tasks.pop("sweepflow_verdict")["before"] == ["judge", "plot"]
    assert [
        (job, task["pool"], task["slots"])
        for job, task in sorted(tasks.items(), key=lambda t: -t[1]["weight"])
    ] == [
        ("prep", "cpu", 1),
        ("judge", "openjev", 1),
        ("train", "gpu", 2),
        ("train-2", "gpu", 2),
        ("plot", "cpu", 1),
    ]
    assert all(task["bash"] for task in tasks.values())
    assert (tasks["train-2"]["group"], tasks["plot"]["rule"]) == ("train_jobs", "all_done")
    assert {"seed", "epochs", "stale_jobs"} <= set(found["x"]["params"])
    assert "seeds" not in found["x"]["params"]
    assert "5 jobs, 5.0 GPU-hours" in found["x"]["doc"]


def test_a_starting_task_builds_only_itself_even_while_its_file_is_broken(lab):
    study = write(lab)
    assert {task["pool"] for job, task in dags(lab)["x"]["tasks"].items() if job in JOBS} == {"waiting"}
    study.file.write_text("jobs: [")
    alone = dags(lab, _AIRFLOW_PARSING_CONTEXT_DAG_ID="x", _AIRFLOW_PARSING_CONTEXT_TASK_ID="train-2")
    assert {name: list(dag["tasks"]) for name, dag in alone.items()} == {"x": ["train-2"]}
