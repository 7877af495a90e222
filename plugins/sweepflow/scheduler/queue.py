"""Turns the state of every active run into the one queue that the policy decides on."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from statistics import median

from sweepflow.plan import Allocation, Job
from sweepflow.resources.inventory import Machine
from sweepflow.resources.leases import LEASED_TO, Leases
from sweepflow.resources.nodes import NodeRegistry
from sweepflow.scheduler.policy import Capacity, Queue, QueuedJob, Running
from sweepflow.scheduler.sharing.others import on_the_machine
from sweepflow.scheduler.sharing.turns import Turns
from sweepflow.state.late import resources_now
from sweepflow.state.resolve import State
from sweepflow.state.run import RunState
from sweepflow.state.services import serves
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import read_record, write_record
from sweepflow.store.grants import key_of
from sweepflow.store.home import Home
from sweepflow.store.records import Record
from sweepflow.util.words import size

# Jobs never start quite when planned, so a job that overruns the first in line's start by a hair still fits.
_SLACK_SHARE = 0.025
_SLACK_HOURS = (0.4 / 3600, 2 / 60)
_NO_NUMBERS = "DeepSpeed's launcher takes only GPU numbers, which are unsafe while a GPU is lost"


@dataclass(frozen=True)
class Packing:
    """The order that the search found for one run."""

    priorities: Mapping[str, float]


def packing_of(run_state: RunState) -> Mapping[str, float]:
    packing = read_record(_packing_file(run_state), Packing)
    return packing.priorities if packing else {}


def save_packing(run_state: RunState, priorities: Mapping[str, float]) -> None:
    write_record(_packing_file(run_state), Packing(priorities))


def _packing_file(run_state: RunState) -> Path:
    return run_state.inputs.experiment.run_file(run_state.inputs.run.id, "order.json")


def queue_of(run_states: Sequence[RunState], machine: Machine, *, hopeful: bool = False) -> Queue:
    """Return the runs' queue, earlier runs first among equals. `hopeful` expects releasers to succeed."""
    local = (run_state for run_state in run_states if not run_state.context.on_cluster)
    run_states = sorted(local, key=lambda run_state: run_state.inputs.run.started)
    reservations: dict[str, tuple[int, ...]] = {}
    running = {}
    for run_state in run_states:
        for name, gpus in run_state.context.plan.reservations.items():
            reservations[name] = tuple(sorted({*reservations.get(name, ()), *gpus}))
        for job in run_state.running:
            running[key_of(run_state.context.plan.name, job)] = _running(job, run_state)
    plans = [run_state.context.plan for run_state in run_states]
    return Queue(
        entries=tuple(entry for run_state in run_states for entry in _entries(run_state, hopeful)),
        gpus=machine.indices,
        running=running,
        reservations=reservations,
        max_parallel={plan.name: plan.max_parallel for plan in plans if plan.max_parallel},
        cpu_jobs=machine.cpu_jobs,
        nodes={gpu.index: gpu.node for gpu in machine.gpus if gpu.node},
        entry_max_parallel={
            key_of(plan.name, entry): most
            for plan in plans
            for entry, most in plan.entry_max_parallel.items()
        },
        card_bytes={gpu.index: gpu.memory for gpu in machine.gpus if gpu.memory},
        capacity={each.node: Capacity(each.cpus, each.memory) for each in machine.capacities},
    )


def _running(job: str, run_state: RunState) -> Running:
    context, attempt = run_state.context, run_state.running[job]
    saved = context.pace.saved.get(job, 0.0)
    return Running(
        Allocation(attempt.gpus, attempt.node, attempt.share),
        since=attempt.started / 3600,
        ready=job in context.users and serves(context.by_id[job], run_state.inputs.record),
        saved=saved / 3600 if saved > attempt.started else None,
        stopping=context.experiment.folder(job).stop_asked(attempt) or "",
        token=attempt.token,
    )


def as_it_is(queue: Queue, home: Home, machine: Machine, turns: Turns | None = None) -> Queue:
    """Return the queue with what only a live one has: other people's jobs, and starts that are not exact.

    `turns` is for the one who decides. Anybody else only looks.
    """
    typical = median([entry.hours for entry in queue.entries if entry.resources.gpus] or [0.0])
    queue = replace(queue, slack=min(max(typical * _SLACK_SHARE, _SLACK_HOURS[0]), _SLACK_HOURS[1]))
    if machine.kind == "workers":
        queue = _on_those_present(queue, home)
    elif machine.trouble:
        queue = _paused(queue, machine.trouble, least_gpus=1)
    if turns:
        return turns.join(queue, now_hours())
    return _without_own_starts(on_the_machine(queue, Leases(home, machine), now_hours()), home)


def _without_own_starts(queue: Queue, home: Home) -> Queue:
    """Count as free the GPUs that our own jobs have leased since their records were read."""
    waiting = {entry.key for entry in queue.entries if entry.key not in queue.running} if queue.taken else ()

    def has_just_started(key: str) -> bool:
        name, _, job = key.partition("/")
        return key in waiting and Experiment(home, name).folder(job).guarded()

    taken = {
        gpu: why for gpu, why in queue.taken.items() if not has_just_started(why.removeprefix(LEASED_TO))
    }
    return replace(queue, taken=taken)


def _on_those_present(queue: Queue, home: Home) -> Queue:
    if nodes := NodeRegistry(home).present():
        capacity = {node.name: Capacity(node.cpus, node.memory, node.cpu_jobs) for node in nodes}
        return replace(queue, cpu_jobs=sum(node.cpu_jobs for node in nodes), capacity=capacity)
    return _paused(queue, "no worker is up: start `sweepflow worker` on a node", least_gpus=0)


def _paused(queue: Queue, reason: str, *, least_gpus: int) -> Queue:
    def waiting(entry: QueuedJob) -> QueuedJob:
        is_next = entry.resources.gpus >= least_gpus and not entry.paused and entry.key not in queue.running
        return replace(entry, paused=reason) if is_next else entry

    return replace(queue, entries=tuple(map(waiting, queue.entries)))


def now_hours() -> float:
    return time.time() / 3600


def disk_trouble(home: Home, least: int) -> str | None:
    free = home.free_bytes()
    return (
        f"the disk has {size(free)} free, and `min_free_disk` asks for {size(least)}"
        if free < least
        else None
    )


def _entries(run_state: RunState, hopeful: bool) -> Iterator[QueuedJob]:
    plan, inputs, dag_run = run_state.context.plan, run_state.inputs, run_state.dag_run
    packing = packing_of(run_state) if run_state.context.packed else {}
    everyone = disk_trouble(inputs.experiment.home, plan.min_free_bytes) if inputs.run.id else None
    if dag_run and dag_run.paused:
        everyone = "its DAG is paused in Airflow"
    for job in run_state.context.in_start_order:
        job_state = run_state.job_states[job.id]
        if job_state.ended:
            continue
        key, waits_on, paused = key_of(plan.name, job.id), job_state.waits_on, job_state.paused
        if hopeful and job_state.state is State.HELD and (releaser := _releaser(job, run_state)):
            waits_on, paused = (*waits_on, releaser), False
        record, search = inputs.record(job.id), plan.searches.get(job.name)
        needs_numbers = job.launcher == "deepspeed" and run_state.context.machine.by_uuid
        hindrance = everyone or (_NO_NUMBERS if needs_numbers else None)
        yield QueuedJob(
            key=key,
            resources=resources_now(job, record),
            hours=run_state.hours[job.id],
            priority=_priority(job, packing.get(key), inputs.requests[job.id].bumped),
            waits_on=tuple(key_of(plan.name, before) for before in waits_on),
            experiment=plan.name,
            reservation=job.reservation,
            paused=None if job_state.state is State.RUNNING else job_state.reason if paused else hindrance,
            entry=key_of(plan.name, job.name) if job.name in plan.entry_max_parallel else "",
            gang=key_of(plan.name, f"{job.name}/{job.setting}") if search and search.early_stop else "",
            service=job.service is not None,
            uses=tuple(key_of(plan.name, service) for service in job.uses),
            preemptible=job.preemptible,
            preemptions=_preemptions(record) if job.preemptible else 0,
        )


def _priority(job: Job, packed: float | None, bumped: float) -> float:
    """Return the job's priority. The latest bump goes first, and an edit outranks the search's order."""
    if bumped:
        return -bumped
    return packed if packed is not None and packed // 1 == job.priority // 1 else job.priority


def _preemptions(record: Record) -> int:
    ended = (each for each in reversed(record.attempts) if each.outcome != "running")
    return sum(1 for _ in takewhile(lambda each: each.cause == "preempted", ended))


def _releaser(job: Job, run_state: RunState) -> str | None:
    if run_state.inputs.requests[job.id].held or run_state.job_states[job.id].stale_source:
        return None
    return next(
        (r for r in run_state.context.releasers.get(job.id, ()) if not run_state.job_states[r].ended), None
    )
