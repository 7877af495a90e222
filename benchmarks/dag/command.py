"""`python -m benchmarks dag`."""

import argparse
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers, product
from benchmarks.dag import builders
from benchmarks.dag.builders import Build, Builder
from benchmarks.dag.matrix import JOBS_PER_DATASET
from benchmarks.errors import BenchmarkError
from benchmarks.options import add_repeats, count
from benchmarks.processes import scratch
from benchmarks.report import Outcome, figure, progress, ratio, row, say, table

SMALL = JOBS_PER_DATASET
BUILDERS: dict[str, Callable[[int, Path], Builder]] = {
    "sweepflow": builders.sweepflow,
    "dag-factory": builders.dag_factory,
}
CASES = {
    "cold": "build {large:,} jobs, first time",
    "warm": "build {large:,} jobs again (sweepflow's plan is cached)",
    "start_small": "a task's start among {small:,} jobs",
    "start_large": "a task's start among {large:,} jobs",
}


@dataclass(frozen=True)
class Row:
    builder: str
    case: str
    median_seconds: float
    builds: Sequence[Build]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeats(parser, default=5)
    parser.add_argument("--jobs", type=_size, default=5000, help="the large DAG (default: %(default)s)")


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    rows: list[Row] = []
    problems: list[str] = []
    for name in BUILDERS:
        try:
            rows += _measure(name, options.jobs, options.repeats)
        except BenchmarkError as error:
            problems.append(f"{name} failed: {error}")
    shapes = {(b.tasks, b.edges) for each in rows if each.case in ("cold", "warm") for b in each.builds}
    if len(shapes) > 1 or any(tasks != options.jobs for tasks, _ in shapes):
        problems.append(f"The DAGs are not the same {options.jobs:,} jobs. Tasks and edges: {sorted(shapes)}")
    _print(rows, options.jobs, options.repeats)
    for problem in problems:
        say(problem)
    if not problems:
        say("Both DAGs have {:,} tasks and {:,} edges.".format(*shapes.pop()))
    return Outcome(rows, problems)


def _size(text: str) -> int:
    if count(text) % JOBS_PER_DATASET:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of {JOBS_PER_DATASET}")
    return int(text)


def _measure(name: str, jobs: int, repeats: int) -> list[Row]:
    rounds = []
    for number in range(1, repeats + 1):
        progress(f"{name}: round {number} of {repeats}")
        rounds.append(_round(BUILDERS[name], jobs))
    by_case = {case: [builds[case] for builds in rounds] for case in CASES}
    return [
        Row(name, case, statistics.median(build.seconds for build in builds), builds)
        for case, builds in by_case.items()
    ]


def _round(make: Callable[[int, Path], Builder], jobs: int) -> dict[str, Build]:
    with scratch() as folder:
        large, small = make(jobs, folder / "large"), make(SMALL, folder / "small")
        small.build()  # No task starts before the DAG processor has parsed its file.
        return {
            "cold": large.build(),
            "warm": large.build(),
            "start_small": small.as_starting_task().build(),
            "start_large": large.as_starting_task().build(),
        }


def _print(rows: Sequence[Row], jobs: int, repeats: int) -> None:
    medians = {(each.builder, each.case): 1000 * each.median_seconds for each in rows}
    say(f"## Building a DAG (median of {repeats} fresh processes, imports excluded)")
    peer = f"dag-factory {peers.DAG_FACTORY.version('dag-factory')}"
    table("", "sweepflow", peer, "dag-factory / sweepflow")
    for case, title in CASES.items():
        ours, theirs = (medians.get((name, case)) for name in BUILDERS)
        times = (figure(milliseconds, "{:,.1f} ms") for milliseconds in (ours, theirs))
        row(title.format(small=SMALL, large=jobs), *times, ratio(theirs, ours))
    growth = (ratio(medians.get((n, "start_large")), medians.get((n, "start_small"))) for n in BUILDERS)
    row(f"a task's start, {jobs:,} jobs / {SMALL}", *growth, "")
