"""What each job is doing, why it waits, and when the run should end."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sweepflow.catalog.registry import ExperimentRef
from sweepflow.plan import Job
from sweepflow.resources.inventory import Machine
from sweepflow.state.resolve import State
from sweepflow.state.run import RunState, other_run_states, run_state_of
from sweepflow.status.advice import Advice, advice_on
from sweepflow.status.notes import notes_on
from sweepflow.status.outlook import QueueForecast, forecast_queue, is_going
from sweepflow.status.searches import SearchStatus, searches_of
from sweepflow.status.wording import acceptance_of, state_and_reason
from sweepflow.store.folder import JobFolder
from sweepflow.store.grants import key_of
from sweepflow.store.home import Home
from sweepflow.store.records import Run

# What a tally calls the jobs that a run leaves out.
SKIPPED = "skipped"


@dataclass(frozen=True)
class JobStatus:
    """One job as `status --json` gives it. The field names are public."""

    id: str
    state: State
    reason: str
    attempts: int
    gpus: tuple[int, ...]
    dir: str
    # Whether the run takes this job in.
    chosen: bool = True
    cause: str = ""
    # Equal for jobs that failed in the same way.
    signature: str = ""
    lines: tuple[str, ...] = ()
    # Seconds since the epoch: of the last attempt, and as forecast.
    started: float | None = None
    ended: float | None = None
    expected_start: float | None = None
    expected_end: float | None = None
    # Those made in folders that were archived since.
    earlier_attempts: int = 0
    # For a done job whose result was stale: the reason that `accept` overruled.
    accepted: str = ""
    # The part of its one GPU that its last attempt had, or 0 for whole GPUs.
    share: float = 0.0
    # The values that TPE chose for it.
    values: Mapping[str, object] | None = None
    # Whether it is left out because its search's budget is spent.
    over_budget: bool = False
    # For a service that is ready: its host and port.
    address: str = ""


@dataclass(frozen=True)
class Status:
    """One experiment as `status --json` gives it. The field names are public."""

    experiment: str
    run_id: str | None
    active: bool
    rehearsal: bool
    jobs: tuple[JobStatus, ...]
    # The jobs that make the run a failure.
    troubles: tuple[str, ...]
    notes: tuple[str, ...]
    expected_end: float | None = None
    first_look: float | None = None
    searches: tuple[SearchStatus, ...] = ()
    advice: tuple[Advice, ...] = ()


def status_of(home: Home, ref: ExperimentRef, machine: Machine, run: Run | None) -> Status:
    """Return the run's status, with a forecast if it is active on this machine."""
    run_state = run_state_of(home, ref, machine, run)
    if run_state.context.on_cluster:
        return status_on(run_state, ref, QueueForecast(time.time()) if is_going(run_state) else None)
    others = other_run_states(home, machine, beside=ref.name) if is_going(run_state) else None
    return status_on(run_state, ref, None if others is None else forecast_queue([run_state, *others]))


def status_on(run_state: RunState, ref: ExperimentRef, forecast: QueueForecast | None) -> Status:
    """Return the run's status. `forecast` is None where no run is going."""
    home, run, active = run_state.inputs.experiment.home, run_state.inputs.run, forecast is not None
    forecast = forecast or QueueForecast(time.time())
    jobs = tuple(_job_statuses(run_state, forecast))
    of_gpus = () if run_state.context.on_cluster else run_state.context.machine.notes()
    searches = searches_of(run_state.context.plan, run_state.inputs.experiment, run_state.inputs.record)
    warnings = (f"Warning for {each.entry}: {each.warning}." for each in searches if each.warning)
    return Status(
        experiment=ref.name,
        run_id=run.id or None,
        active=active,
        rehearsal=run_state.inputs.experiment.rehearsal,
        jobs=jobs,
        troubles=tuple(job.id for job in run_state.troubles()),
        notes=(*notes_on(home, ref, run_state, active), *of_gpus, *warnings),
        expected_end=max((job.expected_end for job in jobs if job.expected_end), default=None),
        first_look=_first_look(run_state, jobs),
        searches=searches,
        advice=tuple(advice_on(run_state.context.plan.jobs, run_state.inputs.record)),
    )


def job_statuses(run_state: RunState) -> list[JobStatus]:
    """Return each job's status, without the cost of a forecast."""
    return _job_statuses(run_state, QueueForecast(time.time()))


def tally(states: Iterable[str]) -> str:
    """Return the count of each state in words, such as "2 running, 5 done"."""
    counts = Counter(states)
    return ", ".join(f"{counts[state]} {state}" for state in (*State, SKIPPED) if counts[state]) or "no jobs"


def failures_by_cause(jobs: Iterable[JobStatus]) -> list[list[JobStatus]]:
    """Return the failed jobs in groups that failed alike, the largest first."""
    groups: dict[str, list[JobStatus]] = {}
    for job in jobs:
        if job.state is State.FAILED and job.chosen:
            groups.setdefault(job.signature or job.reason, []).append(job)
    return sorted(groups.values(), key=len, reverse=True)


def _job_statuses(run_state: RunState, forecast: QueueForecast) -> list[JobStatus]:
    parent = run_state.inputs.experiment.path
    return [
        _job_status(job, JobFolder(parent, job.id).path, run_state, forecast)
        for job in run_state.context.jobs
    ]


def _job_status(job: Job, folder: Path, run_state: RunState, forecast: QueueForecast) -> JobStatus:
    job_state, record = run_state.job_states[job.id], run_state.inputs.record(job.id)
    last, slot = record.last, forecast.slots.get(key_of(run_state.context.plan.name, job.id))
    state, reason = state_and_reason(job, run_state, forecast)
    failed = last if last and state is State.FAILED else None
    acceptance = acceptance_of(job, last) if last and state is State.DONE else None
    placed = last if state not in (State.WAITING, State.HELD, State.BLOCKED) else None
    return JobStatus(
        id=job.id,
        state=state,
        reason=reason,
        earlier_attempts=record.earlier,
        accepted=acceptance.reason if acceptance else "",
        attempts=sum(attempt.outcome != "accepted" for attempt in record.attempts),
        gpus=placed.gpus if placed else (),
        share=placed.share if placed else 0.0,
        values=(last.late.axes or None) if last and last.late else None,
        over_budget=job_state.over_budget,
        address=f"{last.host}:{last.port}" if last and last.ready and state is State.RUNNING else "",
        dir=str(folder),
        chosen=job_state.chosen,
        cause=failed.cause if failed else "",
        signature=failed.signature if failed else "",
        lines=failed.lines if failed else (),
        started=last.started if last else None,
        ended=last.ended if last else None,
        expected_start=slot.start * 3600 if slot and job_state.pending else None,
        expected_end=slot.end * 3600 if slot else None,
    )


def _first_look(run_state: RunState, jobs: Iterable[JobStatus]) -> float | None:
    """Return when the last of the jobs that still owe a first result should give it."""
    looks = [
        each.expected_end - (1 - fraction) * run_state.hours[each.id] * 3600
        for each in jobs
        if each.expected_end and (fraction := run_state.context.by_id[each.id].first_look) is not None
    ]
    return max(looks) if looks and max(looks) > time.time() else None
