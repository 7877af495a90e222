"""Whether a run kept the rules. A fast run that broke one is no result."""

from collections.abc import Iterator, Mapping

from benchmarks.plan import GPUS, Plan
from benchmarks.queue.trial import Span


def violations(plan: Plan, spans: Mapping[str, Span], names_devices: bool) -> list[str]:
    if missing := [job.id for job in plan.jobs if job.id not in spans]:
        return [f"{job_id} did not run exactly once" for job_id in missing]
    found = [*_early_starts(plan, spans), *_overloads(plan, spans), *_shared_devices(plan, spans)]
    return [*found, *_wrong_devices(plan, spans)] if names_devices else found


def _early_starts(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job in plan.jobs:
        for dep in job.deps:
            if spans[job.id].start < spans[dep].end:
                yield f"{job.id} started before {dep} ended"


def _overloads(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job_id, span in spans.items():
        used = sum(job.load for job in plan.jobs if spans[job.id].start <= span.start < spans[job.id].end)
        if used > GPUS:
            yield f"{used} GPUs were in use when {job_id} started"


def _shared_devices(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job_id, span in spans.items():
        running = [job for job in plan.jobs if spans[job.id].start <= span.start < spans[job.id].end]
        for device in span.devices:
            if sum(job.share for job in running if device in spans[job.id].devices) > 1:
                yield f"device {device} was overfull when {job_id} started"


def _wrong_devices(plan: Plan, spans: Mapping[str, Span]) -> Iterator[str]:
    for job in plan.jobs:
        given = len(set(spans[job.id].devices))
        if job.gpus and given != job.gpus:
            yield f"{job.id} asked for {job.gpus} GPUs and was given {given}"
