"""Whether a run kept the rules. A fast run that broke one is no result."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from benchmarks.plan import GPUS, Plan
from benchmarks.queue.trial import Span


def violations(plan: Plan, spans: Mapping[str, Span], names_devices: bool) -> list[str]:
    if missing := [job.id for job in plan.jobs if job.id not in spans]:
        return [f"{job_id} did not run exactly once" for job_id in missing]
    found = [*_early_starts(plan, spans), *_overloads(plan, spans), *_shared_devices(spans)]
    return [*found, *_wrong_devices(plan, spans)] if names_devices else found


def _early_starts(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job in plan.jobs:
        for dep in job.deps:
            if spans[job.id].start < spans[dep].end:
                yield f"{job.id} started before {dep} ended"


def _overloads(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job_id, span in spans.items():
        used = sum(job.gpus for job in plan.jobs if spans[job.id].start <= span.start < spans[job.id].end)
        if used > GPUS:
            yield f"{used} GPUs were in use when {job_id} started"


def _shared_devices(spans: Mapping[str, Span]) -> Iterator[str]:
    for (one_id, one), (other_id, other) in combinations(spans.items(), 2):
        if one.start < other.end and other.start < one.end and set(one.devices) & set(other.devices):
            yield f"{one_id} and {other_id} shared a device"


def _wrong_devices(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job in plan.jobs:
        given = len(set(spans[job.id].devices))
        if job.gpus and given != job.gpus:
            yield f"{job.id} asked for {job.gpus} GPUs and was given {given}"
