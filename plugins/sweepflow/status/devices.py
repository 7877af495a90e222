"""What is on each GPU now, and what was and will be."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sweepflow.plan import Job
from sweepflow.resources.leases import Leases
from sweepflow.scheduler.policy import TimeSlot
from sweepflow.scheduler.sharing.notices import user_name
from sweepflow.state.run import RunState
from sweepflow.status.machine import GpuLoan, GpuState, MachineJob, MachineState
from sweepflow.status.outlook import QueueForecast
from sweepflow.store.grants import key_of
from sweepflow.store.loans import lent_gpus
from sweepflow.store.records import Attempt

_LEAST_SHARE = 0.005


@dataclass(frozen=True)
class Occupant:
    """A job that runs on this machine."""

    experiment: str
    job: str
    started: float | None
    # When its estimate runs out. A service has none, and is due when the forecast stops it.
    due: float | None
    # Its part of its one GPU, or 0.
    share: float = 0.0
    service: Literal["", "starting", "serving"] = ""
    # For a one-off command or a job of another home, which have no experiment here: its user.
    owner: str = ""


@dataclass(frozen=True)
class Device:
    """One GPU, and what uses it now."""

    index: int
    name: str
    tenants: tuple[Occupant, ...]
    # The reservations that still keep it.
    reserved: tuple[str, ...]
    # Why it is out of use without a tenant: somebody else's process, or a fault.
    taken: str
    # None for a virtual GPU.
    memory_bytes: int | None
    percent: int | None
    # Everybody's loans of it, and whether one of them is this home's.
    loans: tuple[GpuLoan, ...]
    lent: bool

    @property
    def tenant(self) -> Occupant | None:
        return self.tenants[0] if self.tenants else None


@dataclass(frozen=True)
class HostUse:
    """The cores and the bytes of memory that running jobs have asked of one node, and what it has."""

    node: str
    cpus: float
    cpus_total: float
    memory: int
    memory_total: int


class TimelineBar(NamedTuple):
    """A bar of the timeline. Times are seconds since the epoch."""

    experiment: str
    job: str
    # An attempt's outcome, or `forecast`.
    kind: str
    start: float
    end: float
    gpus: tuple[int, ...]
    share: float = 0.0
    owner: str = ""


def occupants(run_states: Sequence[RunState], forecast: QueueForecast) -> dict[int | None, list[Occupant]]:
    """Return the running jobs by GPU. Those that have none are under None."""
    found: dict[int | None, list[Occupant]] = {}
    for run_state in run_states:
        for job, attempt in _running_here(run_state):
            for gpu in attempt.gpus or (None,):
                found.setdefault(gpu, []).append(_occupant(run_state, job, attempt, forecast))
    return found


def devices(
    run_states: Sequence[RunState],
    going: Sequence[RunState],
    running: Mapping[int | None, Sequence[Occupant]],
    everyone: MachineState,
) -> list[Device]:
    """Return each GPU's state. `going`: the active runs, whose reservations count."""
    home, machine = run_states[0].inputs.experiment.home, run_states[0].context.machine
    kept = {pair: None for run_state in going for pair in _reservations(run_state)}
    tokens = {attempt.token for run_state in run_states for attempt in run_state.running.values()}
    claimed = Leases(home, machine).shared_by_others(tokens)
    lent = {(each.uuid, each.until) for each in lent_gpus(home)}

    def device(gpu: GpuState) -> Device:
        others = [
            Occupant("", each.job, each.start, each.end, each.share, owner=each.user)
            for each in gpu.holders
            if not each.ours
        ]
        if (unnamed := claimed.get(gpu.index, 0) - sum(each.share for each in others)) >= _LEAST_SHARE:
            others.append(Occupant("", "", None, None, unnamed))
        tenants = tuple(
            sorted([*running.get(gpu.index, ()), *others], key=lambda each: each.started or math.inf)
        )
        return Device(
            index=gpu.index,
            name=gpu.name,
            tenants=tenants,
            reserved=tuple(name for index, name in kept if index == gpu.index),
            taken="" if tenants else gpu.taken,
            memory_bytes=gpu.memory_used,
            percent=gpu.percent,
            loans=gpu.loans,
            lent=any((gpu.uuid, each.until) in lent for each in gpu.loans),
        )

    return list(map(device, everyone.gpus))


def host_use(run_states: Sequence[RunState], everyone: MachineState) -> list[HostUse]:
    """Return each node's cores and memory, if any job asks for some."""
    is_asked = any(job.cpus or job.memory for each in run_states for job in each.context.jobs)
    if not (is_asked or everyone.cpus_used or everyone.memory_used):
        return []
    running = [pair for each in run_states for pair in _running_here(each)]
    found = []
    for has in run_states[0].context.machine.capacities:
        jobs = [job for job, attempt in running if attempt.node == has.node]
        # Everyone's figures have our jobs in them too, but only while our dispatcher runs.
        cpus = max(sum(job.cpus for job in jobs), everyone.cpus_used)
        memory = max(sum(job.memory for job in jobs), everyone.memory_used)
        found.append(HostUse(has.node, cpus, has.cpus, memory, has.memory))
    return found


def others_timeline(
    everyone: MachineState, forecast: QueueForecast, start: float, end: float
) -> Iterator[TimelineBar]:
    """Yield one-off commands and colleagues' jobs, as far as they hold GPUs between these times."""
    now = forecast.now
    for gpu in everyone.gpus:
        for each in (each for each in gpu.holders if not each.ours):
            began = max(each.start or now, start)
            yield TimelineBar("", each.job, "running", began, now, (gpu.index,), each.share, each.user)
    for (user, job), slot in _others_slots(forecast).items():
        first, last, given = max(slot.start * 3600, now), min(slot.end * 3600, end), slot.allocation
        if given.gpus and first < last:
            yield TimelineBar("", job, "forecast", first, last, given.gpus, given.share, user)


def others_waiting(everyone: MachineState, forecast: QueueForecast) -> Iterator[MachineJob]:
    """Yield the one-off commands and colleagues' jobs that wait, timed by the same forecast as ours."""
    slots = _others_slots(forecast)
    for each in (each for each in everyone.waiting if not each.ours):
        slot = slots.get((each.user, each.job))
        yield replace(each, start=slot.start * 3600, end=slot.end * 3600) if slot else each


def _others_slots(forecast: QueueForecast) -> dict[tuple[str, str], TimeSlot]:
    """Return them by user and job. Their keys begin with their notice's name, and that with a uid."""
    keys = ((key.partition("~"), slot) for key, slot in forecast.slots.items() if "~" in key)
    return {(user_name(int(notice.partition("-")[0])), job): slot for (notice, _, job), slot in keys}


def timeline(run_state: RunState, forecast: QueueForecast) -> Iterator[TimelineBar]:
    """Yield the run's attempts as they were, then the forecast, which for a running job begins now."""
    name, now = run_state.context.plan.name, forecast.now
    for job in run_state.context.jobs:
        for attempt in run_state.inputs.record(job.id).attempts:
            ours = attempt.run_id == run_state.inputs.run.id or attempt.outcome == "running"
            if ours and attempt.outcome != "accepted" and not attempt.ticket:
                start, end = attempt.started, attempt.ended or now
                yield TimelineBar(name, job.id, attempt.outcome, start, end, attempt.gpus, attempt.share)
        slot = forecast.slots.get(key_of(name, job.id))
        if slot and slot.end * 3600 > now:
            start, end, given = max(slot.start * 3600, now), slot.end * 3600, slot.allocation
            yield TimelineBar(name, job.id, "forecast", start, end, given.gpus, given.share)


def _running_here(run_state: RunState) -> Iterator[tuple[Job, Attempt]]:
    by_id = run_state.context.by_id
    return ((by_id[job], attempt) for job, attempt in run_state.running.items() if not attempt.ticket)


def _occupant(run_state: RunState, job: Job, attempt: Attempt, forecast: QueueForecast) -> Occupant:
    name, started = run_state.context.plan.name, attempt.started
    if not job.service:
        return Occupant(name, job.id, started, started + run_state.hours[job.id] * 3600, attempt.share)
    slot = forecast.slots.get(key_of(name, job.id))
    due = slot.end * 3600 if slot else None
    return Occupant(name, job.id, started, due, attempt.share, "serving" if attempt.ready else "starting")


def _reservations(run_state: RunState) -> Iterator[tuple[int, str]]:
    needed = {job.reservation for job in run_state.context.jobs if not run_state.job_states[job.id].ended}
    for name, gpus in run_state.context.plan.reservations.items():
        if name in needed:
            yield from ((gpu, name) for gpu in gpus)
