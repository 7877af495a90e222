"""Leaves out of a forecast the trials that will not start before their search's budget is spent."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from sweepflow.scheduler.policy import Queue, simulate
from sweepflow.search.model import by_setting, jobs_of
from sweepflow.state.resolve import lost_need
from sweepflow.state.run import RunState
from sweepflow.store.grants import key_of


def within_budgets(queue: Queue, run_states: Sequence[RunState], now: float) -> tuple[Queue, dict[str, str]]:
    """Return the queue without those trials and the jobs that need them, and each one's reason, by key."""
    reasons: dict[str, str] = {}
    for run_state in (each for each in run_states if not each.context.experiment.rehearsal):
        plan = run_state.context.plan
        for entry, search in plan.searches.items():
            if search.budget is not None and (trials := _beyond(queue, run_state, entry, search.budget, now)):
                reason = f"the budget of {entry} will probably be spent before its turn"
                reasons |= {key_of(plan.name, job): reason for job in _with_followers(trials, run_state)}
                queue = replace(
                    queue, entries=tuple(each for each in queue.entries if each.key not in reasons)
                )
    return queue, reasons


def _beyond(queue: Queue, run_state: RunState, entry: str, budget: float, now: float) -> set[str]:
    """Return the jobs of the entry's new settings that would start once it has used its budget."""
    plan, inputs = run_state.context.plan, run_state.inputs
    jobs = jobs_of(plan, entry)
    ids = {key_of(plan.name, job.id): job.id for job in jobs}
    forecast = simulate(queue, now)
    slots = [slot for slot in (*forecast.slots, *forecast.interrupted) if slot.key in ids]
    spent = sum(inputs.record(job.id).gpu_hours(inputs.now) for job in jobs)

    def is_spent(moment: float) -> bool:
        spans = ((slot.allocation, min(slot.end, moment) - max(slot.start, now)) for slot in slots)
        return spent + sum((placed.gpu_count or 1) * max(hours, 0) for placed, hours in spans) >= budget

    moments = sorted({slot.start for slot in slots})
    affordable = set(moments[: bisect_left(moments, True, key=is_spent)])
    begun = {ids[slot.key] for slot in slots if slot.start in affordable}
    begun |= {job.id for job in jobs if inputs.record(job.id).last or inputs.is_retried(job.id)}
    planned = {ids[slot.key] for slot in slots}
    settings = ({job.id for job in setting} for setting in by_setting(jobs))
    return {job for setting in settings if setting.isdisjoint(begun) for job in setting & planned}


def _with_followers(dropped: set[str], run_state: RunState) -> set[str]:
    """Return these jobs, and those that are left with none of their needs in one entry."""
    context, found = run_state.context, set(dropped)
    for job in (job for job in context.in_order if not found.isdisjoint(job.needs)):
        if lost_need(job, context.by_id, lambda need: need in found or run_state.job_states[need].is_cut):
            found.add(job.id)
    return found
