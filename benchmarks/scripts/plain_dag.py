"""The jobs of jobs.json as an Airflow user would write them: BashOperators, pools and absolute weights."""

import json
import os
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, get_parsing_context

jobs = json.loads(Path(os.environ["AIRFLOW_HOME"], "jobs.json").read_text())
# Each task parses this file again as it starts. Then it builds itself alone, as sweepflow's do.
starting = get_parsing_context().task_id

with DAG("plain", schedule=None, max_active_tasks=len(jobs), is_paused_upon_creation=False) as dag:
    for job in jobs:
        if starting not in (None, job["id"]):
            continue
        task = BashOperator(
            task_id=job["id"],
            bash_command=job["command"],
            pool=job["pool"] if job["gpus"] else "default_pool",
            pool_slots=max(job["gpus"], 1),
            priority_weight=job["weight"],
            weight_rule="absolute",
            do_xcom_push=False,
        )
        if starting is None:
            task.set_upstream([dag.task_dict[dep] for dep in job["deps"]])
