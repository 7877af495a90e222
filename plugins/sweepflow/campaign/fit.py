"""Jobs that this machine can never start, found before anyone waits for them."""

from collections.abc import Iterable

from sweepflow.campaign.graph import reach, upstream
from sweepflow.errors import UsageError
from sweepflow.gpus.machine import Machine
from sweepflow.plan import Job, Plan
from sweepflow.store.records import Request
from sweepflow.words import count


def misfit(job: Job, plan: Plan, machine: Machine, *, rehearsal: bool = False) -> str | None:
    if job.gpus and machine.kind == "fallback" and not plan.cpu_fallback and not rehearsal:
        return (
            "needs a GPU, and this machine has none: set SWEEPFLOW_GPUS=virtual:8 to run on virtual ones, "
            "or say `cpu_fallback: true`"
        )
    if job.gpus > len(machine.gpus):
        return f"needs {count(job.gpus, 'GPU')}, and the machine has {len(machine.gpus)}"
    return None


def misfits(plan: Plan, machine: Machine, *, rehearsal: bool = False) -> dict[str, str]:
    found = {job.id: why for job in plan.jobs if (why := misfit(job, plan, machine, rehearsal=rehearsal))}
    kept_from: dict[str, list[str]] = {}
    for name in plan.reservations:
        group = [job.id for job in plan.jobs if job.reservation == name]
        for job_id in reach(group, lambda each: upstream(plan.by_id[each])).difference(group):
            kept_from.setdefault(job_id, []).append(name)
    for job_id, names in kept_from.items():
        reserved = {gpu for name in names for gpu in plan.reservations[name]}
        left, job = len(set(machine.indices) - reserved), plan.by_id[job_id]
        if job.gpus > left:
            found.setdefault(
                job_id,
                f"needs {count(job.gpus, 'GPU')}, but only {left} of {len(machine.gpus)} lie outside the "
                f"reservation {' and '.join(names)}, whose jobs wait for this one",
            )
    return found


def refuse_misfits(plan: Plan, machine: Machine, jobs: Iterable[str], request: Request) -> None:
    found, jobs = misfits(plan, machine, rehearsal=bool(request.rehearse)), list(jobs)
    if stuck := [job for job in jobs if job in found]:
        others = f" (as do {count(len(stuck) - 1, 'other job')})" * (len(stuck) > 1)
        raise UsageError(f"{plan.source.path}: {stuck[0]} {found[stuck[0]]}{others}")
    for name in {plan.by_id[job].reservation or "" for job in jobs} & plan.reservations.keys():
        if missing := sorted(set(plan.reservations[name]) - set(machine.indices)):
            raise UsageError(
                f"{plan.source.path}: the reservation {name} names GPU {missing[0]}, and the machine has "
                + ", ".join(map(str, machine.indices)),
                "reserve one of those, or none with `gpus: []`",
            )
