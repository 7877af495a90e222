"""How long a user waits to see the plan."""

import argparse
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks import paths, peers, product
from benchmarks.handoff import write_jobs
from benchmarks.options import add_repeats
from benchmarks.processes import Command, call, environment, scratch
from benchmarks.report import Outcome, ratio, row, say, table


@dataclass(frozen=True)
class Row:
    command: str
    median_seconds: float
    seconds: list[float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeats(parser, default=9)


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    quickstart = paths.EXPERIMENTS / "quickstart.yaml"
    plan = product.plan_of(quickstart, "quickstart")
    ours: Command = [paths.SWEEPFLOW, "plan", quickstart]
    theirs: Command = [peers.RUNNERS.program("snakemake"), "--dry-run", "-s", paths.SCRIPTS / "Snakefile"]
    with scratch() as folder:
        write_jobs(plan, lambda job: f"python {job.id}.py", folder)
        rows = [
            _measure("sweepflow plan", ours, product.isolated(folder), folder, options.repeats),
            _measure(
                "snakemake --dry-run", theirs, environment(XDG_CACHE_HOME=folder), folder, options.repeats
            ),
        ]
    say(f"## Showing the quickstart's plan ({len(plan.jobs)} jobs)")
    table("command", f"wall time, median of {options.repeats}", "fastest", "slowest", "against Snakemake")
    for result in rows:
        times = (result.median_seconds, min(result.seconds), max(result.seconds))
        against = ratio(result.median_seconds, rows[-1].median_seconds)
        row(f"`{result.command}`", *(f"{seconds:.3f} s" for seconds in times), against)
    say(f"Snakemake {peers.RUNNERS.version('snakemake')} is given the same jobs and dependencies.")
    return Outcome(rows)


def _measure(name: str, command: Command, env: Mapping[str, str], folder: Path, repeats: int) -> Row:
    def once() -> float:
        start = time.perf_counter()
        call(command, env, folder)
        return time.perf_counter() - start

    once()  # Not counted: it reads the program from the disk.
    seconds = [once() for _ in range(repeats)]
    return Row(name, statistics.median(seconds), seconds)
