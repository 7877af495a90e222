"""What the search of `order: packed` wins over its two rules of thumb, when estimates are wrong."""

import argparse
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

from benchmarks.options import count
from benchmarks.plan import GPUS, Job, Plan
from benchmarks.queue.plans import PLANS
from benchmarks.report import Outcome, row, say, table
from sweepflow.plan import Resources
from sweepflow.scheduler.policy import Queue, QueuedJob, pack, reprioritised
from sweepflow.scheduler.policy.simulation import Jitter, Simulator

_ERROR = 0.3


@dataclass(frozen=True)
class Row:
    """Mean makespans, each divided by the bound of the real times."""

    plan: str
    priority: float
    rules_of_thumb: float
    search: float
    search_wins: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draws", type=count, default=200, help="sets of real times (default: 200)")


def run(options: argparse.Namespace) -> Outcome:
    say(f"## Simulated makespan ÷ bound, with real times off by up to {_ERROR:.0%}")
    table("plan", "by priority", "rules of thumb", "search", "draws in which the search ends first")
    rows = []
    for plan in (*(make() for name, make in PLANS.items() if name != "shares"), *map(_mixed, range(6))):
        rows.append(result := _measure(plan, options.draws))
        ratios = (f"{each:.3f}" for each in (result.priority, result.rules_of_thumb, result.search))
        row(plan.name, *ratios, f"{result.search_wins:.0%}")
    return Outcome(rows)


def _mixed(seed: int) -> Plan:
    """Return 24 trainings of 1 to 4 GPUs, each followed by a scoring."""
    rng, jobs = Random(seed), []
    for number in range(24):
        jobs.append(Job(f"train{number}", rng.choice((1, 1, 2, 2, 4)), 0, rng.uniform(1, 12)))
        jobs.append(Job(f"score{number}", 1, 0, rng.uniform(0.2, 1), (f"train{number}",)))
    return Plan(f"mixed {seed}", tuple(jobs))


def _measure(plan: Plan, draws: int) -> Row:
    reserved = {job: each.name for each in plan.reservations for job in each.jobs}
    entries = tuple(
        QueuedJob(job.id, Resources(job.gpus), job.hours, job.priority, job.deps, "", reserved.get(job.id))
        for job in plan.jobs
    )
    reservations = {each.name: each.gpus for each in plan.reservations}
    queue = Queue(entries, tuple(range(GPUS)), reservations=reservations, slack=2 / 60)
    searches = (pack(queue, experiments=[""], anneal=anneal) for anneal in (False, True))
    orders = [queue, *(reprioritised(queue, priorities) for priorities in searches)]
    given, rules, search = ([_ratio(plan, order, Random(seed)) for seed in range(draws)] for order in orders)
    wins = fmean(ours < theirs for ours, theirs in zip(search, rules, strict=True))
    return Row(plan.name, fmean(given), fmean(rules), fmean(search), wins)


def _ratio(plan: Plan, queue: Queue, rng: Random) -> float:
    overrun = {job.id: job.hours * rng.uniform(-_ERROR, _ERROR) for job in plan.jobs}
    real = replace(plan, jobs=tuple(replace(job, hours=job.hours + overrun[job.id]) for job in plan.jobs))
    simulator = Simulator(queue, 0.0, Jitter(overrun))
    simulator.play()
    return max(end for _, end in simulator.runs) / real.lower_bound_hours
