"""`simulate`: the real policy, played out on estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from sweepflow.plan import Plan
from sweepflow.resources.inventory import USUAL_COUNT, Machine, virtual_machine
from sweepflow.resources.nvml import Gpu
from sweepflow.scheduler.policy import Queue, TimeSlot, pack, reprioritised, simulate
from sweepflow.scheduler.queue import as_it_is, now_hours, queue_of
from sweepflow.search.summary import expected_part
from sweepflow.state.estimates import UNKNOWN_HOURS
from sweepflow.state.opening import plan_actions, with_reruns
from sweepflow.state.resolve import State
from sweepflow.state.run import NO_RUN, RunContext, RunState, other_run_states
from sweepflow.status.budgets import within_budgets
from sweepflow.store.experiment import Experiment, is_active
from sweepflow.store.grants import key_of
from sweepflow.store.home import Home
from sweepflow.store.records import Record, RunOptions
from sweepflow.store.requests import Requests
from sweepflow.util.words import count, some, span


@dataclass(frozen=True)
class WhatIf:
    """What a forecast assumes in place of the real machine and run."""

    gpus: int | None = None
    order: Literal["priority", "packed"] | None = None
    assume_files: bool = False
    # `present`: a run in progress from now on, or else the whole plan. `remaining`: what `run` would do.
    start: Literal["present", "scratch", "remaining"] = "present"
    # Whether trials beyond their search's budget are left out.
    budgets: bool = True


@dataclass(frozen=True)
class Schedule:
    """A simulated schedule. Times are hours from now, and each slot's key is its job's id."""

    gpus: tuple[int, ...]
    slots: tuple[TimeSlot, ...]
    blocked: Mapping[str, str]
    makespan: float
    lower_bound: float
    first_look: float | None
    notes: tuple[str, ...]
    # Seconds on the clock for each of those hours: fewer in a rehearsal.
    seconds_per_hour: float = 3600.0


@dataclass(frozen=True)
class Scenario:
    """The queue that a forecast plays out."""

    run_state: RunState
    queue: Queue
    # On the queue's clock: hours since the epoch during a run, and otherwise 0.
    now: float
    notes: tuple[str, ...]


def scenario_of(home: Home, plan: Plan, machine: Machine, what_if: WhatIf) -> Scenario:
    """Return the queue to simulate for this plan, under the what-if's assumptions."""
    notes: list[str] = []
    machine = _resized(machine, what_if.gpus)
    plan = _with_reservations_on(machine, _as_if_local(plan, notes), notes)
    run_state = _run_state(home, plan, machine, what_if, notes)
    live, now = bool(run_state.inputs.run.id), 0.0
    run_states = [run_state, *(other_run_states(home, machine, plan.name) if live else ())]
    queue = queue_of(run_states, machine, hopeful=True)
    if live:
        queue, now = as_it_is(queue, home, machine), now_hours()
    if run_state.context.packed:
        queue = reprioritised(queue, pack(queue, now, experiments=[plan.name]))
    if what_if.budgets:
        queue, left_out = within_budgets(queue, run_states, now)
        if own := sum(key.startswith(key_of(plan.name, "")) for key in left_out):
            notes.append(f"This leaves out {count(own, 'job')} that a search's budget will not pay for.")
    return Scenario(run_state, queue, now, tuple(notes))


def _run_state(home: Home, plan: Plan, machine: Machine, what_if: WhatIf, notes: list[str]) -> RunState:
    experiment = Experiment(home, plan.name)
    run, dag_run = experiment.latest_run(), None
    if run and not run.cluster and what_if.start != "scratch" and is_active(experiment, run):
        notes.append("A run is in progress, so this starts from the present (--from-scratch does not).")
        dag_run = experiment.dag_run(run.id)
    elif what_if.start == "remaining":
        run = with_reruns(NO_RUN, plan_actions(plan, experiment, RunOptions(), {}))
        run = replace(run, request=RunOptions(stale="keep"))
    else:
        run = NO_RUN
    run = replace(run, request=replace(run.request, order=what_if.order or run.request.order))
    context = RunContext(home, plan, run, machine)
    inputs = replace(context.read(dag_run), tickets={}, gates_open=what_if.assume_files)
    context.observe(inputs)
    known = {job.name for job in plan.jobs if job.estimate is None and inputs.result(job.id)}
    if guessed := [
        job.id for job in plan.jobs if job.estimate is None and not job.service and job.name not in known
    ]:
        notes.append(f"With no `estimate`, {span(UNKNOWN_HOURS * 3600)} is assumed for {some(guessed)}.")
    if not run.id and what_if.start != "remaining":
        if done := sum(bool(inputs.result(job.id)) for job in plan.jobs):
            notes.append(
                f"This is the whole plan; --remaining leaves out the {count(done, 'job')} done already."
            )
        inputs = replace(inputs, record=Record, requests=Requests())
        context.pace.parts = expected_part(plan, experiment, Record)
    else:
        context.pace.look(inputs.record, inputs.env)
    return context.resolve(inputs)


def schedule_of(scenario: Scenario) -> Schedule:
    """Simulate the scenario, and return the schedule of its own experiment."""
    run_state, queue, now, notes = scenario.run_state, scenario.queue, scenario.now, scenario.notes
    played, prefix = simulate(queue, now), key_of(run_state.context.plan.name, "")
    seconds_per_hour = run_state.inputs.run.request.rehearse or 3600.0

    def hours(moment: float) -> float:
        return (moment - now) * 3600 / seconds_per_hour if now else moment

    slots = tuple(
        TimeSlot(slot.key.removeprefix(prefix), hours(slot.start), hours(slot.end), slot.allocation)
        for slot in played.slots
        if slot.key.startswith(prefix)
    )
    blocked = {job: each.reason for job, each in run_state.job_states.items() if each.state is State.BLOCKED}
    blocked |= {
        key.removeprefix(prefix): why for key, why in played.blocked.items() if key.startswith(prefix)
    }
    own = replace(queue, entries=tuple(entry for entry in queue.entries if entry.key.startswith(prefix)))
    if len(own.entries) < len(queue.entries):
        notes += ("Other experiments share the queue. They count for the times, not for the lower bound.",)
        running = {key: each for key, each in queue.running.items() if key.startswith(prefix)}
        played = replace(played, lower_bound=simulate(replace(own, running=running), now).lower_bound)
    fractions = {job.id: job.first_look for job in run_state.context.jobs if job.first_look is not None}
    looks = [
        slot.start + fractions[slot.key] * (slot.end - slot.start) for slot in slots if slot.key in fractions
    ]
    return Schedule(
        gpus=queue.gpus,
        slots=slots,
        blocked=blocked,
        makespan=max((slot.end for slot in slots), default=0.0),
        lower_bound=hours(played.lower_bound),
        first_look=max(*looks, 0.0) if looks and blocked.keys().isdisjoint(fractions) else None,
        notes=notes,
        seconds_per_hour=seconds_per_hour,
    )


def _resized(machine: Machine, size: int | None) -> Machine:
    """Return the machine with imagined GPUs, if a size is asked for or it has none."""
    if not machine.gpus:
        machine = virtual_machine(USUAL_COUNT, "fallback")
    if size is None and machine.kind != "fallback":
        return machine
    kept = machine.indices[:size]
    indices = (*kept, *range(kept[-1] + 1, kept[-1] + 1 + (size or 0) - len(kept)))
    # One that is added is as large as the last that there is.
    memory = {gpu.index: gpu.memory for gpu in machine.gpus}
    gpus = (Gpu(index, f"imagined-{index}", memory=memory.get(index, memory[kept[-1]])) for index in indices)
    return replace(machine, gpus=tuple(gpus), kind="virtual")


def _as_if_local(plan: Plan, notes: list[str]) -> Plan:
    if plan.backend == "local" and all(job.nodes == 1 for job in plan.jobs):
        return plan
    notes.append(
        "A cluster's own queue cannot be foreseen. This takes its GPUs (--gpus) for one machine of yours."
    )
    return replace(
        plan,
        backend="local",
        jobs=tuple(replace(job, gpus=job.gpus * job.nodes, nodes=1) for job in plan.jobs),
    )


def _with_reservations_on(machine: Machine, plan: Plan, notes: list[str]) -> Plan:
    """Return the plan with each reserved GPU that the machine lacks replaced by its last free one."""
    spare = sorted(set(machine.indices).difference(*plan.reservations.values()))
    moved = {}
    for name, gpus in plan.reservations.items():
        moved[name] = tuple(
            gpu if gpu in machine.indices else spare.pop() for gpu in gpus if spare or gpu in machine.indices
        )
        if moved[name] != gpus:
            where = ", ".join(map(str, moved[name])) or "none"
            notes.append(f"This machine lacks a GPU of the reservation {name}; it is given GPU {where} here.")
    return replace(plan, reservations=moved)


def gantt(schedule: Schedule, width: int) -> list[str]:
    """Return the lines of a text chart, one row for each GPU.

    Each job starts with `|` and carries as much of the end of its id as fits. Dots are idle time.
    """
    columns, end = max(width - 8, 20), schedule.makespan or 1.0
    rows = {gpu: ["·"] * columns for gpu in schedule.gpus}
    for slot in schedule.slots:
        first = min(round(max(slot.start, 0) / end * columns), columns - 1)
        length = max(round(slot.end / end * columns) - first, 1)
        label = slot.key[-(length - 1) :] if length > 3 else ""
        for gpu in (gpu for gpu in slot.allocation.gpus if gpu in rows):
            rows[gpu][first : first + length] = f"|{label}".ljust(length, "=")
    ticks = "".join(f"{end * quarter / 4:.3g} h".ljust(columns // 4) for quarter in range(4))
    last = f"{end:.3g} h"
    axis = " " * 7 + ticks[: columns - len(last)].ljust(columns - len(last)) + last
    return [*(f"GPU {gpu:<3}" + "".join(row) for gpu, row in rows.items()), axis]
