"""`python -m benchmarks queue`."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.options import positive_number
from benchmarks.plan import Plan
from benchmarks.queue import tables
from benchmarks.queue.plans import PLANS, from_file
from benchmarks.queue.race import Race, Result
from benchmarks.queue.systems import SYSTEMS
from benchmarks.report import Outcome, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plans", nargs="+", choices=PLANS, help="default: all, unless a file is given")
    parser.add_argument(
        "--plan-file", type=Path, metavar="FILE", help="a plan of your own, from `sweepflow plan --json`"
    )
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="default: all")
    parser.add_argument(
        "--seconds-per-hour",
        type=positive_number,
        default=4.0,
        metavar="SECONDS",
        help="how long a job sleeps for each hour of the plan (default: 4)",
    )
    parser.add_argument(
        "--error", type=positive_number, metavar="PART", help="draw real times within this of the estimates"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="one run for each (default: 1)")
    parser.add_argument(
        "--together",
        action="store_true",
        help="run a plan's systems at the same time: sooner done, but they compete for the cores",
    )


def run(options: argparse.Namespace) -> Outcome:
    systems = list(dict.fromkeys(options.systems))
    results: list[Result] = []
    problems: list[str] = []
    for make_plan in _chosen_plans(options.plans, options.plan_file):
        try:
            plan = make_plan()
            able = [name for name in systems if SYSTEMS[name].takes_shares or not plan.has_shares]
            for seed in options.seeds:
                drawn = plan.off_by(options.error, seed) if options.error else plan
                results += _compare(drawn, able, options.seconds_per_hour, options.together)
        except BenchmarkError as error:
            problems.append(f"A plan could not be made: {error}")
            say(problems[-1])
    if results:
        tables.notes(systems)
    problems += [f"{each.plan}, {each.system}: {problem}" for each in results for problem in each.problems]
    return Outcome(results, problems)


def _chosen_plans(names: Sequence[str] | None, file: Path | None) -> list[Callable[[], Plan]]:
    named = [PLANS[name] for name in names or ()]
    return [*named, partial(from_file, file)] if file else named or list(PLANS.values())


def _compare(plan: Plan, systems: Sequence[str], seconds_per_hour: float, together: bool) -> list[Result]:
    results: list[Result] = []

    def report(result: Result) -> None:
        results.append(result)
        tables.result_row(result)

    tables.heading(plan, seconds_per_hour, together)
    for names in [systems] if together else [[name] for name in systems]:
        Race(plan, seconds_per_hour, report).run(names)
    tables.ratios(results)
    tables.problems(results)
    return results
