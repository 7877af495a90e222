"""A real trace of several users, replayed with fair turns and with first come, first served."""

import argparse
import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.options import count, positive_number
from benchmarks.paths import SAMPLES
from benchmarks.report import Outcome, ratio, row, say, table
from sweepflow.plan import Resources
from sweepflow.scheduler.policy import OURS, Owner, Queue, QueuedJob, Running, account, decide
from sweepflow.state.estimates import UNKNOWN_HOURS

_HEAVY_USERS = 2


class Arrival(NamedTuple):
    at: float
    key: str
    user: str
    gpus: int
    hours: float


@dataclass(frozen=True)
class Waits:
    """Mean waits and the last end, in hours."""

    policy: str
    light: float
    heavy: float
    end: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trace",
        type=Path,
        default=SAMPLES / "traces" / "helios.csv",
        metavar="FILE",
        help="CSV with the columns job, user, submit_s, duration_s and gpus",
    )
    parser.add_argument("--gpus", type=count, default=16, help="default: 16")
    parser.add_argument("--speed", type=positive_number, default=1.25, help="of arrivals (default: 1.25)")


def run(options: argparse.Namespace) -> Outcome:
    if not options.trace.is_file():
        say("The fairness benchmark is left out: give it a trace with `fairness --trace FILE`.")
        return Outcome([])
    jobs = _arrivals(options.trace, options.speed)
    use = Counter[str]()
    for job in jobs:
        use[job.user] += round(job.gpus * job.hours * 3600)
    heavy = {user for user, _ in use.most_common(_HEAVY_USERS)}
    starts = {
        "first come, first served": _in_arrival_order(jobs, options.gpus),
        "sweepflow, exact estimates": _with_fair_turns(jobs, options.gpus, exact=True),
        "sweepflow, no estimates": _with_fair_turns(jobs, options.gpus, exact=False),
    }
    rows = [
        Waits(
            name,
            fmean(at[job.key] - job.at for job in jobs if job.user not in heavy),
            fmean(at[job.key] - job.at for job in jobs if job.user in heavy),
            max(at[job.key] + job.hours for job in jobs) - jobs[0].at,
        )
        for name, at in starts.items()
    ]
    say(f"## {len(jobs)} jobs of {len(use)} users on {options.gpus} GPUs")
    table("policy", "the lighter users wait", "against FCFS", "the two heaviest", "last end", "against FCFS")
    for each in rows:
        light = (f"{each.light:.2f} h", ratio(each.light, rows[0].light))
        row(
            each.policy, *light, f"{each.heavy:.2f} h", f"{each.end:.1f} h", f"{each.end / rows[0].end:.3f} ×"
        )
    return Outcome(rows)


def _arrivals(trace: Path, speed: float) -> list[Arrival]:
    with trace.open(newline="") as file:
        return sorted(
            Arrival(
                float(e["submit_s"]) / 3600 / speed,
                e["job"],
                e["user"],
                int(e["gpus"]),
                float(e["duration_s"]) / 3600,
            )
            for e in csv.DictReader(file)
        )


def _in_arrival_order(jobs: Sequence[Arrival], gpus: int) -> dict[str, float]:
    free_at, now, starts = [0.0] * gpus, 0.0, {}
    for job in jobs:
        now = starts[job.key] = max(now, job.at, *nsmallest(job.gpus, free_at))
        free_at = [*sorted(free_at)[job.gpus :], *[now + job.hours] * job.gpus]
    return starts


def _with_fair_turns(jobs: Sequence[Arrival], gpus: int, *, exact: bool) -> dict[str, float]:
    """Return each job's start. Every user has a home, which decides for its own jobs alone."""
    coming, starts = list(reversed(jobs)), dict[str, float]()
    present: dict[str, Arrival] = {}
    running: dict[str, Running] = {}
    owners = {job.user: Owner(job.user, job.user) for job in jobs}

    def view(user: str) -> Queue:
        return _seen_by(user, list(present.values()), running, owners, gpus, exact)

    while coming or present:
        ends = {key: each.since + present[key].hours for key, each in running.items()}
        now = min([*ends.values(), *(job.at for job in coming[-1:])])
        for key in [key for key, end in ends.items() if end <= now]:
            user = present[key].user
            owners[user] = replace(owners[user], use=account(view(user), now).use, at=now)
            del running[key], present[key]
        while coming and coming[-1].at <= now:
            present[coming[-1].key] = coming[-1]
            coming.pop()
        views = {user: view(user) for user in {job.user for job in present.values()}}
        for user, queue in views.items():
            owners[user] = account(queue, now)
            for start in decide(queue, now):
                running[start.key] = Running(start.allocation, now)
                starts[start.key] = now
    return starts


def _seen_by(
    user: str,
    jobs: Sequence[Arrival],
    running: Mapping[str, Running],
    owners: Mapping[str, Owner],
    gpus: int,
    exact: bool,
) -> Queue:
    def key_of(owner: str) -> str:
        return OURS if owner == user else owner

    entries = tuple(
        QueuedJob(job.key, Resources(job.gpus), job.hours if exact else UNKNOWN_HOURS, owner=key_of(job.user))
        for job in jobs
    )
    return Queue(
        entries,
        tuple(range(gpus)),
        dict(running),
        owners={key_of(name): each for name, each in owners.items()},
    )
