"""A plan as every system is given it. It shares no code with sweepflow, which it is used to judge."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from random import Random
from typing import Any

from benchmarks.errors import BenchmarkError

GPUS = 8


@dataclass(frozen=True)
class Job:
    id: str
    gpus: int
    # Lower goes first.
    priority: float
    hours: float
    deps: tuple[str, ...] = ()
    # The part of its one GPU that it takes.
    share: float = 1.0
    # What the systems are told, where that is not `hours`.
    estimate: float | None = None

    @property
    def load(self) -> float:
        """Return the GPUs that it asks for: a whole number, unless it takes a share."""
        return self.share if self.share < 1 else self.gpus


@dataclass(frozen=True)
class Reservation:
    name: str
    gpus: tuple[int, ...]
    jobs: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    name: str
    jobs: tuple[Job, ...]
    reservations: tuple[Reservation, ...] = ()

    @property
    def has_shares(self) -> bool:
        return any(job.share < 1 for job in self.jobs)

    def off_by(self, error: float, seed: int) -> "Plan":
        """Return the plan with each real time drawn within `error` of its estimate."""
        rng = Random(seed)
        jobs = (
            replace(job, hours=job.hours * (1 + rng.uniform(-error, error)), estimate=job.hours)
            for job in self.jobs
        )
        return replace(self, name=f"{self.name}, seed {seed}", jobs=tuple(jobs))

    @cached_property
    def weights(self) -> Mapping[str, int]:
        """sweepflow's order (priority, then file order) as the peers take it: integers, higher first."""
        in_order = sorted(self.jobs, key=lambda job: job.priority)
        return {job.id: len(in_order) - place for place, job in enumerate(in_order)}

    @cached_property
    def deps_first(self) -> tuple[Job, ...]:
        by_id = {job.id: job for job in self.jobs}
        order = TopologicalSorter({job.id: job.deps for job in self.jobs}).static_order()
        return tuple(by_id[job_id] for job_id in order)

    @cached_property
    def lower_bound_hours(self) -> float:
        """The critical path, or the GPU-hours spread evenly from the first moment a GPU can be used."""
        ends: dict[str, float] = {}
        for job in self.deps_first:
            ends[job.id] = max((ends[dep] for dep in job.deps), default=0.0) + job.hours
        first_use = min((ends[job.id] - job.hours for job in self.jobs if job.gpus), default=0.0)
        return max(*ends.values(), first_use + sum(job.load * job.hours for job in self.jobs) / GPUS)


def parse(name: str, text: str) -> Plan:
    """Read what `sweepflow plan --json` prints."""
    try:
        data = json.loads(text)
        jobs = tuple(_job(entry) for entry in data["jobs"])
        reservations = tuple(
            Reservation(entry.get("name", f"reserved{place}"), tuple(entry["gpus"]), tuple(entry["jobs"]))
            for place, entry in enumerate(data.get("reservations", []))
        )
        plan = Plan(name, jobs, reservations)
        if not jobs or plan.lower_bound_hours <= 0:
            raise ValueError("it has no work")
    except (ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"{name} is not a plan that every system can run: {error!r}") from error
    return plan


def _job(entry: Mapping[str, Any]) -> Job:
    if any(dep.startswith("file:") for dep in entry["deps"]):
        raise ValueError(f"{entry['id']} waits for a file")
    if entry["gpus"] > GPUS:
        raise ValueError(f"{entry['id']} needs more than {GPUS} GPUs")
    # No sleep fails, so `after` and `needs` come to the same.
    deps = tuple(dep.removeprefix("after:") for dep in entry["deps"])
    hours = 1.0 if entry["est_hours"] is None else entry["est_hours"]
    return Job(entry["id"], entry["gpus"], entry["priority"], hours, deps)
