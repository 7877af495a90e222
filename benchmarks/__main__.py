"""Measure sweepflow beside its peers, and print the results as Markdown."""

import argparse
import json
import signal
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks import (
    board,
    cli,
    fairness,
    forecast,
    growth,
    idle,
    load,
    machine,
    many,
    metrics,
    output,
    packing,
    soak,
    start,
)
from benchmarks.dag import command as dag
from benchmarks.errors import BenchmarkError
from benchmarks.queue import command as queue
from benchmarks.report import Outcome, say
from benchmarks.search import command as search


@dataclass(frozen=True)
class Benchmark:
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], Outcome]
    # Whether it runs when no subcommand is named.
    by_default: bool = True


BENCHMARKS = {
    "queue": Benchmark("the same plans through sweepflow and its peers", queue.add_arguments, queue.run),
    "packing": Benchmark("the packing search, beside rules of thumb", packing.add_arguments, packing.run),
    "search": Benchmark("early stopping and TPE, beside Optuna and Ray", search.add_arguments, search.run),
    "fairness": Benchmark("a trace of seven users, beside FCFS", fairness.add_arguments, fairness.run),
    "forecast": Benchmark("`simulate` on 20,000 jobs of every shape", forecast.add_arguments, forecast.run),
    "start": Benchmark("the first job, beside `airflow standalone`", start.add_arguments, start.run),
    "dag": Benchmark("building a large DAG, beside dag-factory", dag.add_arguments, dag.run),
    "cli": Benchmark("`sweepflow plan`, beside Snakemake's dry run", cli.add_arguments, cli.run),
    "board": Benchmark("`status` and the board, on 5,000 jobs", board.add_arguments, board.run),
    "growth": Benchmark("the commands on 2,000 and 20,000 jobs", growth.add_arguments, growth.run),
    "many": Benchmark(
        "thousands of short jobs through Airflow", many.add_arguments, many.run, by_default=False
    ),
    "load": Benchmark("short jobs on busy cores, beside plain Airflow", load.add_arguments, load.run),
    "idle": Benchmark("what the services cost with nothing to run", idle.add_arguments, idle.run),
    "output": Benchmark("a job that prints a million lines", output.add_arguments, output.run),
    "metrics": Benchmark("reading large logs, and watching them grow", metrics.add_arguments, metrics.run),
    "soak": Benchmark(
        "short jobs under kills, hangs, load and disk trouble", soak.add_arguments, soak.run, by_default=False
    ),
}


def make_parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    # No default, or a subcommand's would overwrite a value given before it.
    shared.add_argument(
        "--json", type=Path, metavar="FILE", default=argparse.SUPPRESS, help="also write the figures here"
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__, parents=[shared])
    commands = parser.add_subparsers(dest="name", title="benchmarks (default: all)")
    for name, benchmark in BENCHMARKS.items():
        benchmark.add_arguments(commands.add_parser(name, help=benchmark.summary, parents=[shared]))
    return parser


def attempt(options: argparse.Namespace) -> Outcome:
    try:
        return BENCHMARKS[options.name].run(options)
    except BenchmarkError as error:
        say(f"The {options.name} benchmark failed: {error}")
        return Outcome(rows=[], problems=[str(error)])


def main() -> int:
    parser = make_parser()
    given = parser.parse_args()
    defaults = [parser.parse_args([name]) for name, benchmark in BENCHMARKS.items() if benchmark.by_default]
    results: dict[str, Any] = {"machine": machine.describe()}
    say(f"Measured on {results['machine']}.")
    failed = False
    for options in [given] if given.name else defaults:
        outcome = attempt(options)
        failed = failed or bool(outcome.problems)
        results[options.name] = asdict(outcome)
        if "json" in given:
            given.json.parent.mkdir(parents=True, exist_ok=True)
            given.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    # Unwind as for Ctrl-C, so that no server is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
