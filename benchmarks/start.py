"""How soon the first job starts, beside `airflow standalone`, and how soon a dependant follows."""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from benchmarks import paths, peers, product
from benchmarks.options import add_repeats
from benchmarks.processes import Background, call, environment, scratch, wait_until
from benchmarks.report import Outcome, ratio, row, say, table

_CHAIN = 8
# Longer than a task takes to start, as real jobs are, so that the next one can be staged.
_JOB_SECONDS = 6
_STAMP = "echo $EPOCHREALTIME >> stamps"
_DAG = """
from datetime import datetime
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("first", schedule="@once", start_date=datetime(2020, 1, 1), is_paused_upon_creation=False):
    BashOperator(task_id="first", bash_command={command!r}, cwd={folder!r})
"""
# `airflow standalone` listens on every interface, so it gets a network with no other than loopback.
_APART = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


@dataclass(frozen=True)
class Start:
    # Seconds from the command to the first job.
    ours: float
    standalone: float
    # From each job's end to the start of the one that needs it.
    hand_overs: list[float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeats(parser, default=3)


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    airflow = peers.AIRFLOW.program("airflow")
    # Not counted: it compiles the peer's code, and reads both from the disk.
    _standalone(airflow)
    starts = []
    for _ in range(options.repeats):
        first, hand_overs = _ours()
        starts.append(Start(first, _standalone(airflow), hand_overs))
    ours, theirs = (
        statistics.median(getattr(each, name) for each in starts) for name in ("ours", "standalone")
    )
    gaps = [gap for each in starts for gap in each.hand_overs]
    say("## From an empty home to the first job")
    table("command", f"median of {options.repeats}", "against Airflow's")
    row("`sweepflow run`", f"{ours:.1f} s", ratio(ours, theirs))
    row("`airflow standalone`", f"{theirs:.1f} s", "")
    say(f"A job starts {statistics.median(gaps):.3f} s after the one before, {max(gaps):.3f} s at most.")
    return Outcome(starts)


def _ours() -> tuple[float, list[float]]:
    job = {"gpus": 1, "estimate": f"{_JOB_SECONDS}s", "run": f"{_STAMP}; sleep {_JOB_SECONDS}; {_STAMP}"}
    jobs = {f"job{n}": job | ({"needs": f"job{n - 1}"} if n else {}) for n in range(_CHAIN)}
    with scratch() as folder:
        env, file = product.isolated(folder), folder / "chain.yaml"
        file.write_text(json.dumps({"jobs": jobs}))
        began = time.time()
        call([paths.SWEEPFLOW, "run", file], env)
        stamps = _stamps(folder)
    return stamps[0] - began, [after - before for before, after in pairwise(stamps)][1::2]


def _standalone(airflow: Path) -> float:
    """Return the seconds until a DAG that triggers itself runs its task, so no trigger's time counts."""
    with scratch() as folder:
        (folder / "dags").mkdir()
        (folder / "dags/first.py").write_text(_DAG.format(command=_STAMP, folder=str(folder)))
        env = environment(AIRFLOW_HOME=folder, AIRFLOW__CORE__LOAD_EXAMPLES="False")
        env["PATH"] = f"{airflow.parent}:{env['PATH']}:/usr/sbin"
        began = time.time()
        server = Background([*_APART, airflow, "standalone"], env, folder / "standalone.log")
        try:
            wait_until(lambda: server.finished() or bool(_stamps(folder)), "the first task")
        finally:
            server.stop()
        return _stamps(folder)[0] - began


def _stamps(folder: Path) -> list[float]:
    file = folder / "stamps"
    return [float(stamp) for stamp in file.read_text().split()] if file.exists() else []
