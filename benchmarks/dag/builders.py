"""Time one build of the study, in a fresh process."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml

from benchmarks import paths, peers, product
from benchmarks.dag import matrix
from benchmarks.processes import call, environment


@dataclass(frozen=True)
class Build:
    seconds: float
    tasks: int
    edges: int


@dataclass(frozen=True)
class Builder:
    name: str
    python: Path
    file: Path
    env: Mapping[str, str]

    def build(self) -> Build:
        output = call([self.python, paths.SCRIPTS / "time_build.py", self.name, self.file], self.env)
        # Airflow logs to standard output too.
        return Build(**json.loads(next(line for line in output.splitlines() if line.startswith('{"sec'))))

    def as_starting_task(self) -> Self:
        """The parse that Airflow makes in a task's own process, before it runs the task."""
        context = {
            "_AIRFLOW_PARSING_CONTEXT_DAG_ID": matrix.DAG_ID,
            "_AIRFLOW_PARSING_CONTEXT_TASK_ID": matrix.A_TASK,
        }
        return replace(self, env={**self.env, **context})


def sweepflow(jobs: int, folder: Path) -> Builder:
    file = _write(matrix.for_sweepflow(jobs), folder)
    env = product.isolated(folder, file.parent) | {"AIRFLOW_HOME": str(folder / "airflow")}
    return Builder("sweepflow", paths.PYTHON, file, env)


def dag_factory(jobs: int, folder: Path) -> Builder:
    file = _write(matrix.for_dag_factory(jobs), folder)
    env = environment(
        AIRFLOW_HOME=folder / "airflow", AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY="False", DO_NOT_TRACK="1"
    )
    return Builder("dag-factory", peers.DAG_FACTORY.program("python"), file, env)


def _write(document: Mapping[str, Any], folder: Path) -> Path:
    file = folder / "experiments" / f"{matrix.DAG_ID}.yaml"
    file.parent.mkdir(parents=True)
    # Through JSON, so that a list which is used twice is written twice and not as an alias.
    file.write_text(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False))
    return file
