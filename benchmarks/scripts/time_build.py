"""Build the DAG of one YAML file, and print how long that took. Arguments: the builder, and the file."""

import importlib
import json
import pkgutil
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, get_parsing_context

Build = Callable[[], Mapping[str, Any]]


def sweepflow_builder(_file: str) -> Build:
    """It finds the file through SWEEPFLOW_EXPERIMENTS."""
    from sweepflow.airflow.factory import load_dags

    # The compiler may be imported only when it is needed, which would be on the clock.
    spec = importlib.import_module("sweepflow.spec")
    for module in pkgutil.walk_packages(spec.__path__, "sweepflow.spec."):
        importlib.import_module(module.name)
    build: Build = load_dags
    return build


def dag_factory_builder(file: str) -> Build:
    from dagfactory import load_yaml_dags

    def build() -> Mapping[str, Any]:
        dags: dict[str, Any] = {}
        load_yaml_dags(dags, config_filepath=file)
        return dags

    return build


def finish_airflow_imports() -> None:
    """Airflow imports much of itself when the first operator is made."""
    with DAG("warm_up"):
        BashOperator(task_id="a", bash_command="true") >> BashOperator(task_id="b", bash_command="true")


def main() -> None:
    builder, file = sys.argv[1:]
    build = {"sweepflow": sweepflow_builder, "dag-factory": dag_factory_builder}[builder](file)
    finish_airflow_imports()
    start = time.perf_counter()
    dags = build()
    seconds = time.perf_counter() - start
    (dag,) = dags.values()
    starting = get_parsing_context().task_id
    if starting and starting not in dag.task_dict:
        sys.exit(f"the DAG lacks {starting}, the task that is starting")
    edges = sum(len(task.upstream_task_ids) for task in dag.tasks)
    print(json.dumps({"seconds": seconds, "tasks": len(dag.tasks), "edges": edges}))


if __name__ == "__main__":
    main()
