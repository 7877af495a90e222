"""How the time and memory of the commands grow with the plan."""

import argparse
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmarks import paths, product, study
from benchmarks.options import add_repeats, count
from benchmarks.processes import Command, call, scratch
from benchmarks.report import Outcome, progress, row, say, table
from sweepflow.store.home import Home

_GROWTH = 10
# A small process of its own, since a child's peak memory counts from that of its parent.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_SHAPES = {
    "stages": """
jobs:
  train:
    matrix: {setting: "${{ range(JOBS // 20) }}", seed: "${{ range(10) }}"}
    run: python train.py
    args: {lr: "${{ setting / 1000 }}", seed: "${{ seed }}", out: "${{ job.dir }}"}
    gpus: ${{ 1 + setting % 3 }}
    estimate: ${{ 1 + setting % 7 }}
    outputs: [metrics.json]
  score:
    matrix: {setting: "${{ range(JOBS // 20) }}", seed: "${{ range(10) }}"}
    needs: train
    run: python score.py ${{ needs.train.dir }}
    gpus: 1
    estimate: 10m
  summary: {after: score, run: python summary.py}
""",
    "chain": """
jobs:
  step:
    matrix: {n: "${{ range(JOBS) }}"}
    needs: [{job: step, if: "${{ n > 0 }}", where: {n: "${{ n - 1 }}"}}]
    run: python step.py ${{ n }}
    gpus: 1
    estimate: 1h
""",
}


@dataclass(frozen=True)
class Cost:
    shape: str
    command: str
    jobs: int
    seconds: float
    megabytes: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=count, default=2000, help="the smaller plan; the other has ten times as many"
    )
    add_repeats(parser, default=3)


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    sizes, costs = (options.jobs, options.jobs * _GROWTH), []
    say(f"## From {sizes[0]:,} to {sizes[1]:,} jobs, median of {options.repeats}")
    table("plan", "command", "time", "grows", "peak memory", "grows")
    for shape in _SHAPES:
        small, large = (list(_costs(shape, jobs, options.repeats)) for jobs in sizes)
        for a, b in zip(small, large, strict=True):
            times = f"{a.seconds:.2f} → {b.seconds:.2f} s", f"{b.seconds / a.seconds:.1f} ×"
            sizes_held = f"{a.megabytes:.0f} → {b.megabytes:.0f} MB", f"{b.megabytes / a.megabytes:.1f} ×"
            row(shape, f"`{a.command}`", *times, *sizes_held)
        costs += small + large
    return Outcome(costs)


def _costs(shape: str, jobs: int, repeats: int) -> Iterator[Cost]:
    progress(f"{shape}, {jobs} jobs")
    with scratch() as folder:
        env, file = product.isolated(folder), folder / "experiments/study.yaml"
        file.write_text(_SHAPES[shape].replace("JOBS", str(jobs)))
        for command in ("check", "plan", "simulate", "status"):
            if command == "status":
                call([paths.SWEEPFLOW, "status", "study"], env)
                study.write_run(Home(folder / "home"), "study", share_done=0.5)
            used = [_used([paths.SWEEPFLOW, command, file], env) for _ in range(repeats)]
            seconds, megabytes = map(statistics.median, zip(*used, strict=True))
            yield Cost(shape, command, jobs, seconds, megabytes)


def _used(command: Command, env: Mapping[str, str]) -> tuple[float, float]:
    seconds, kilobytes = map(float, call([paths.PYTHON, "-c", _METER, *command], env).split())
    return seconds, kilobytes / 1000
