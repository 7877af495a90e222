"""The figures of a run, from the jobs' own stamps alone."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmarks.plan import GPUS, Job, Plan
from benchmarks.queue.trial import Span


@dataclass(frozen=True)
class Measures:
    makespan_hours: float
    over_bound: float
    wide_wait_hours: float | None
    handover_seconds: float | None
    # Above 0 where the run took longer than forecast.
    forecast_error: float | None


def measure(
    plan: Plan, spans: Mapping[str, Span], seconds_per_hour: float, forecast: float | None
) -> Measures:
    first = min(span.start for span in spans.values())
    makespan = (max(span.end for span in spans.values()) - first) / seconds_per_hour
    waits = [spans[job.id].start - _ready(job, spans, first) for job in plan.jobs if job.gpus == GPUS]
    gaps = [] if plan.has_shares else list(_handovers(plan, spans, first))
    return Measures(
        makespan_hours=makespan,
        over_bound=makespan / plan.lower_bound_hours,
        wide_wait_hours=max(waits) / seconds_per_hour if waits else None,
        handover_seconds=statistics.median(gaps) if gaps else None,
        forecast_error=makespan / forecast - 1 if forecast else None,
    )


def _ready(job: Job, spans: Mapping[str, Span], first: float) -> float:
    return max((spans[dep].end for dep in job.deps), default=first)


def _handovers(plan: Plan, spans: Mapping[str, Span], first: float) -> Iterator[float]:
    """Seconds from a GPU slot's release to the start of the job that takes it.

    No peer names a device, so every system is measured by slot. A job takes the slots that were freed
    last, which leaves out a GPU that stands idle for long. A job that was not ready yet does not count.
    """
    jobs = [job for job in plan.jobs if job.gpus]
    freed = sorted(spans[job.id].end for job in jobs for _ in range(job.gpus))
    for job in sorted(jobs, key=lambda job: spans[job.id].start):
        start = spans[job.id].start
        taken = [end for end in freed if end <= start][-job.gpus :]
        for end in taken:
            freed.remove(end)
        if taken and _ready(job, spans, first) <= taken[-1]:
            yield start - taken[-1]
