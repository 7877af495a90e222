"""Airflow's pools, and which one a job's task belongs in."""

from collections.abc import Sequence
from typing import NamedTuple

from sweepflow.plan import Job, Plan
from sweepflow.resources.inventory import SLURM_FOLLOWERS, Machine

GPU, CPU, WAITING, STAGING, DEFAULT = "gpu", "cpu", "waiting", "staging", "default_pool"
SLURM = "slurm"
SHARED = "gpu_shared"
# The most jobs on one GPU that Airflow has room for.
MOST_SHARES = 20


class TaskPlacement(NamedTuple):
    pool: str
    slots: int = 1
    # Celery's queue. None leaves it as it is.
    queue: str | None = None


def parked(job: Job) -> TaskPlacement:
    return TaskPlacement(WAITING, max(job.gpus, 1))


def place_on(job: Job, plan: Plan, gpus: tuple[int, ...]) -> TaskPlacement:
    """Return the pool that accounts for these GPUs."""
    if not gpus:
        return TaskPlacement(CPU)
    reserved = plan.reservations.get(job.reservation or "", ())
    return TaskPlacement(
        job.reservation if job.reservation and set(gpus) <= set(reserved) else GPU, len(gpus)
    )


def place_without_dispatcher(job: Job, plan: Plan, machine: Machine) -> TaskPlacement:
    """Return the job's fixed pool. One too wide for the machine gets in too, so that its task can say so."""
    if plan.backend == "slurm":
        return TaskPlacement(SLURM)
    if job.resources.is_shared:
        return TaskPlacement(SHARED)
    reserved = plan.reservations.get(job.reservation or "", ())
    if job.gpus <= len(reserved):
        return place_on(job, plan, reserved[: job.gpus])
    return TaskPlacement(GPU, min(job.gpus, len(machine.gpus) or job.gpus))


def pools_for(machine: Machine, plans: Sequence[Plan]) -> dict[str, tuple[int, str]]:
    """Return the slots and the description of each pool, by name."""
    reserved: dict[str, set[int]] = {}
    for plan in plans:
        for name, gpus in plan.reservations.items():
            reserved.setdefault(name, set()).update(gpus)
    on_slurm = any(plan.backend == "slurm" for plan in plans)
    return {
        **({SLURM: (SLURM_FOLLOWERS, "Tasks that follow their jobs on Slurm")} if on_slurm else {}),
        GPU: (len(machine.gpus), "One slot for each GPU"),
        SHARED: (MOST_SHARES * len(machine.gpus), "Jobs on a shared GPU, beside the one that has its slot"),
        CPU: (machine.cpu_jobs, "Jobs that use no GPU"),
        WAITING: (0, "Tasks that wait for their turn in sweepflow's queue"),
        STAGING: (max(len(machine.gpus), 1), "Tasks started a few seconds before their GPUs come free"),
        **{
            name: (len(gpus), f"Reserved: GPU {', '.join(map(str, sorted(gpus)))}")
            for name, gpus in reserved.items()
        },
    }
