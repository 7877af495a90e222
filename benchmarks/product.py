"""sweepflow as the benchmarks reach it: from outside, in a home of its own."""

import os
from pathlib import Path

from benchmarks import paths
from benchmarks.plan import GPUS, Plan, parse
from benchmarks.processes import call, environment, scratch


def isolated(folder: Path, experiments: Path | None = None) -> dict[str, str]:
    """The environment for a home under `folder`, with virtual GPUs and, unless given, no experiments."""
    if experiments is None:
        experiments = folder / "experiments"
        experiments.mkdir()
    return environment(
        SWEEPFLOW_HOME=folder / "home", SWEEPFLOW_GPUS=f"virtual:{GPUS}", SWEEPFLOW_EXPERIMENTS=experiments
    )


def compile_bytecode() -> None:
    """Do what an install does: with PYTHONDONTWRITEBYTECODE set, every start would compile edited files."""
    call([paths.PYTHON, "-m", "compileall", "-q", paths.ROOT / "plugins"], os.environ)


def plan_of(experiment: Path, name: str) -> Plan:
    with scratch() as folder:
        return parse(name, call([paths.SWEEPFLOW, "plan", experiment, "--json"], isolated(folder)))
