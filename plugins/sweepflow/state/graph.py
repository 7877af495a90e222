"""Walking a plan's dependencies, without recursion: chains can be thousands deep."""

from collections import defaultdict
from collections.abc import Mapping

from sweepflow.plan import Job, Plan
from sweepflow.util.graph import reach, topological_order

__all__ = ["downstream", "in_order", "reach", "required", "upstream"]


def required(job: Job) -> tuple[str, ...]:
    """Return the jobs without which this one cannot run."""
    return (*job.needs, *(producer for gate in job.gates for producer in gate.producers))


def upstream(job: Job) -> tuple[str, ...]:
    """Return all jobs that this one waits for, whether or not they have to succeed."""
    return tuple(dict.fromkeys((*required(job), *job.after))) if job.after or job.gates else job.needs


def downstream(plan: Plan) -> Mapping[str, list[str]]:
    """Map each job to those that wait for it directly."""
    followers = defaultdict(list)
    for job in plan.jobs:
        for before in upstream(job):
            followers[before].append(job.id)
    return followers


def in_order(plan: Plan) -> list[Job]:
    """Return the jobs, each after all that it waits for and the services that it uses."""
    before = {job.id: upstream(job) + job.uses for job in plan.jobs}
    return [plan.by_id[job] for job in topological_order(before)]
