"""The queue benchmark's Markdown."""

from collections.abc import Sequence
from itertools import product

from benchmarks.plan import Plan
from benchmarks.queue.race import Result
from benchmarks.queue.systems import OURS, PEERS, SYSTEMS
from benchmarks.report import figure, ratio, row, say, table

COLUMNS = ("makespan", "makespan / bound", "the wide job waits", "median hand-over", "against its forecast")
PROBLEMS_SHOWN = 5


def heading(plan: Plan, seconds_per_hour: float, together: bool) -> None:
    say(f"## The plan `{plan.name}`")
    say(
        f"{len(plan.jobs)} jobs, lower bound {plan.lower_bound_hours:.2f} h, at {seconds_per_hour:g} s an "
        f"hour. The systems ran {'at the same time' if together else 'one after another'}."
    )
    table("system", *COLUMNS, "checks")


def result_row(result: Result) -> None:
    if (measures := result.measures) is None:
        row(result.system, *["–"] * len(COLUMNS), "FAILED")
        return
    row(
        result.system,
        f"{measures.makespan_hours:.2f} h",
        f"{measures.over_bound:.3f}",
        figure(measures.wide_wait_hours, "{:.2f} h"),
        figure(measures.handover_seconds, "{:.3f} s"),
        figure(measures.forecast_error, "{:+.1%}"),
        "BROKEN" if result.problems else "pass",
    )


def ratios(results: Sequence[Result]) -> None:
    sound = {result.system: result.measures for result in results if result.measures and not result.problems}
    pairs = [(ours, peer) for ours, peer in product(OURS, PEERS) if ours in sound and peer in sound]
    if pairs:
        table("ratio (under 1: sweepflow is ahead)", "makespan", "the wide job waits", "median hand-over")
    for ours, peer in pairs:
        row(
            f"{ours} / {peer}",
            f"{sound[ours].makespan_hours / sound[peer].makespan_hours:.3f} ×",
            ratio(sound[ours].wide_wait_hours, sound[peer].wide_wait_hours),
            ratio(sound[ours].handover_seconds, sound[peer].handover_seconds),
        )


def problems(results: Sequence[Result]) -> None:
    for result in results:
        for problem in result.problems[:PROBLEMS_SHOWN]:
            say(f"{result.system}: {problem}")
        if len(result.problems) > PROBLEMS_SHOWN:
            say(f"{result.system}: and {len(result.problems) - PROBLEMS_SHOWN} more")


def notes(names: Sequence[str]) -> None:
    say("\n".join(f"- {name}: {SYSTEMS[name].note()}" for name in names))
