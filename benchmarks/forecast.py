"""What jobs of every shape cost a forecast, beside as many jobs that take whole GPUs."""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import paths, product
from benchmarks.options import add_repeats, count
from benchmarks.processes import call, scratch
from benchmarks.report import Outcome, ratio, row, say, table

_WHOLE: dict[str, dict[str, Any]] = {
    "probe": {"gpus": 1},
    "small": {"gpus": 1},
    "train": {"gpus": 2},
    "wide": {"gpus": 4},
    "prepare": {},
}
_MIXED: dict[str, dict[str, Any]] = {
    "probe": {"gpus": 0.25, "cpus": 2},
    "small": {"gpu_memory": "30GB", "memory": "20GB"},
    "train": {"gpus": 2, "cpus": 16, "memory": "100GB"},
    "wide": {"gpus": 4, "cpus": 24},
    "prepare": {"cpus": 8, "memory": "200GB"},
}


@dataclass(frozen=True)
class Timing:
    what: str
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=count, default=20_000, help="default: %(default)s")
    parser.add_argument(
        "--against", type=Path, metavar="PROGRAM", help="another sweepflow, for the whole GPUs"
    )
    add_repeats(parser, default=3)


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    cases = [("whole GPUs", paths.SWEEPFLOW, _WHOLE), ("shares, cores and memory", paths.SWEEPFLOW, _MIXED)]
    if options.against:
        cases.insert(0, ("whole GPUs, in the other sweepflow", options.against, _WHOLE))
    rows = [
        Timing(
            what, statistics.median(_seconds(program, shapes, options.jobs) for _ in range(options.repeats))
        )
        for what, program, shapes in cases
    ]
    say(f"## `simulate` on {options.jobs:,} jobs")
    table("jobs", f"median of {options.repeats}", "against the first")
    for each in rows:
        row(each.what, f"{each.seconds:.2f} s", ratio(each.seconds, rows[0].seconds))
    return Outcome(rows)


def _seconds(program: Path, shapes: dict[str, dict[str, Any]], jobs: int) -> float:
    common = {
        "matrix": {"n": f"${{{{ range({jobs // len(shapes)}) }}}}"},
        "run": "true",
        "estimate": "${{ 0.5 + n * 37 % 100 / 20 }}",
        "priority": "${{ n % 7 }}",
    }
    entries = {name: common | shape for name, shape in shapes.items()}
    entries["train"]["needs"] = "prepare"
    with scratch() as folder:
        env = product.isolated(folder) | {"SWEEPFLOW_CPUS": "64", "SWEEPFLOW_MEMORY": "512GB"}
        (file := folder / "large.yaml").write_text(json.dumps({"jobs": entries}))
        began = time.perf_counter()
        call([program, "simulate", file], env)
        return time.perf_counter() - began
