"""Jobs that this machine or a cluster can never start, found before anyone waits for them."""

from collections.abc import Callable, Iterable
from functools import cache, partial

from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan, Resources
from sweepflow.resources.inventory import Machine
from sweepflow.state.graph import reach, upstream
from sweepflow.state.room import shortage
from sweepflow.store.records import Run, RunOptions
from sweepflow.util.words import count, some


def runs_here(plan: Plan, *, rehearsal: bool) -> bool:
    """Return whether the plan's jobs run on this machine. A rehearsal's always do."""
    return plan.backend == "local" or rehearsal


def is_on_cluster(plan: Plan, run: Run) -> bool:
    return run.cluster is not None or not runs_here(plan, rehearsal=bool(run.request.rehearse))


def why_not_submittable(job: Job, plan: Plan) -> str | None:
    """Return what the job uses that cannot work after `submit`, when no queue of ours runs, or None."""
    search = plan.searches.get(job.name)
    if job.service or job.uses:
        return (
            f"{'is' if job.service else 'uses'} a service, which only sweepflow's own queue starts and stops"
        )
    if search and search.early_stop:
        return "has `early_stop`, and after `submit` nothing compares its trials"
    if search and search.chosen:
        return "has `method: tpe`, and `submit` sends all trials before any has a result"
    if search and search.budget is not None:
        return "has a `budget`, and after `submit` nothing counts its GPU-hours"
    if job.best_of:
        return f"reads the best of {job.best_of[0].entry}, which is not known when `submit` sends it"
    return None


def _why_not_here(
    job: Job,
    plan: Plan,
    machine: Machine,
    rehearsal: bool,
    lack: Callable[[tuple[Resources, ...]], str | None],
) -> str | None:
    """Return why this machine can never start the job, or None."""
    if not runs_here(plan, rehearsal=rehearsal):
        is_refused = job.service or job.uses
        return f"{why_not_submittable(job, plan)}; it needs `backend: local`" if is_refused else None
    asked = job.resources
    if asked.nodes > 1:
        return f"runs on {asked.nodes} nodes, which takes `backend: slurm` or `sweepflow submit`"
    # Until a node with GPUs has joined, nothing is known of them.
    if machine.is_uncounted or (machine.kind == "workers" and not machine.gpus):
        return None
    if asked.gpus and machine.kind == "fallback" and not plan.cpu_fallback and not rehearsal:
        return (
            "needs a GPU, and this machine has none: set SWEEPFLOW_GPUS=virtual:8 to run on virtual ones, "
            "or say `cpu_fallback: true`"
        )
    if (alone := lack((asked,))) or not job.uses:
        return alone
    services = [plan.by_id[each] for each in sorted(reach(job.uses, lambda each: plan.by_id[each].uses))]
    together = lack((asked, *(each.resources for each in services)))
    # A service that is too large by itself has its own reason.
    if together and not any(lack((each.resources,)) for each in services):
        return f"runs beside {some([each.id for each in services])}; together that {together}"
    return None


def unschedulable(plan: Plan, machine: Machine, *, rehearsal: bool = False) -> dict[str, str]:
    """Return each job that can never start here, with the reason. Services and reservations count too."""
    lack = cache(partial(shortage, machine=machine))
    found = {job.id: why for job in plan.jobs if (why := _why_not_here(job, plan, machine, rehearsal, lack))}
    kept_from: dict[str, list[str]] = {}
    for name in sorted(_reservations(plan, machine, rehearsal)):
        group = [job.id for job in plan.jobs if job.reservation == name]
        for job_id in reach(group, lambda each: upstream(plan.by_id[each])).difference(group):
            kept_from.setdefault(job_id, []).append(name)
    for job_id, names in kept_from.items():
        reserved = {gpu for name in names for gpu in plan.reservations[name]}
        left, job = machine.widest(without=reserved), plan.by_id[job_id]
        if job.gpus > left:
            found.setdefault(
                job_id,
                f"needs {count(job.gpus, 'GPU')}, but only {left} of {len(machine.gpus)} lie outside the "
                f"reservation {' and '.join(names)}, whose jobs wait for this one",
            )
    return found


def _reservations(plan: Plan, machine: Machine, rehearsal: bool) -> set[str]:
    """Return the reservations that can be checked against this machine."""
    is_known = machine.gpus and not machine.is_uncounted
    return set(plan.reservations) if is_known and runs_here(plan, rehearsal=rehearsal) else set()


def require_schedulable(plan: Plan, machine: Machine, jobs: Iterable[str], request: RunOptions) -> None:
    """Raise a UsageError if one of these jobs, or its reservation, does not fit the machine."""
    found, jobs = unschedulable(plan, machine, rehearsal=bool(request.rehearse)), list(jobs)
    if stuck := [job for job in jobs if job in found]:
        others = f", like {count(len(stuck) - 1, 'other job')}," if stuck[1:] else ""
        raise UsageError(f"{plan.source.path}: {stuck[0]}{others} {found[stuck[0]]}")
    for name in {plan.by_id[job].reservation or "" for job in jobs} & _reservations(
        plan, machine, bool(request.rehearse)
    ):
        if missing := sorted(set(plan.reservations[name]) - set(machine.indices)):
            raise UsageError(
                f"{plan.source.path}: the reservation {name} names GPU {missing[0]}, and the machine has "
                + ", ".join(map(str, machine.indices)),
                "reserve one of those, or none with `gpus: []`",
            )
