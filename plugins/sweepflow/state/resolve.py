"""The state of one job: one pure function, by which the queue, the task, `status` and the report all go.

Its rules are the table in docs/architecture.md, in the same order.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Literal

from sweepflow.plan import Job
from sweepflow.state.deleted import Need, need_of
from sweepflow.state.graph import upstream
from sweepflow.state.staleness import NO_FINDINGS, Findings, what_changed
from sweepflow.store.records import Attempt, Freed, Record, Run, Ticket
from sweepflow.store.requests import JobRequests
from sweepflow.util.words import some

NOT_CHOSEN = "not chosen for this run"
TASK_ENDED = "its task has ended in Airflow; `sweepflow retry` or a clear starts it"


class State(StrEnum):
    """The states of a job, in the order in which a tally names them."""

    RUNNING = "running"
    WAITING = "waiting"
    HELD = "held"
    FAILED = "failed"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"
    PRUNED = "pruned"
    STALE = "stale"
    DONE = "done"


@dataclass(frozen=True, slots=True)
class StaleSource:
    """The job whose change makes a result stale: its own, or one before it."""

    job: str
    reason: str
    # Whether this run made that job's result, so that an edit during the run is the cause.
    edited: bool


@dataclass(frozen=True, slots=True)
class JobState:
    """A job's state, with the reason and what the jobs after it need to know."""

    state: State
    reason: str = ""
    # Jobs before it that have not ended.
    waits_on: tuple[str, ...] = ()
    # Whether a person or a file from outside keeps it waiting. `reason` then says which.
    paused: bool = False
    # Whether it waits in a cluster's queue, which counts as paused too.
    sent: bool = False
    # False for a job that the run leaves out. Its state is then that of its last attempt.
    chosen: bool = True
    # Whether it has ended in a way that keeps the jobs that need it from running.
    blocks: bool = False
    # The token of the result in its folder, which may be about to be replaced.
    result: str = ""
    # With a result, what makes it stale. Without one, the stale result that keeps the job from starting.
    stale_source: StaleSource | None = None
    # For a job that is to run again, or was pruned: why the work in its folder is stale.
    outdated: str = ""
    # With a result, what was deleted from it.
    freed: Freed | None = None
    # Whether it is left out because its search's budget is spent.
    over_budget: bool = False

    @property
    def is_cut(self) -> bool:
        """Whether its search has dropped it, which is no failure."""
        return self.over_budget or self.state is State.PRUNED

    @property
    def pending(self) -> bool:
        return self.chosen and self.state in (State.WAITING, State.HELD)

    @property
    def ended(self) -> bool:
        return not self.pending and self.state is not State.RUNNING

    @property
    def ready(self) -> bool:
        return self.pending and not self.waits_on and not self.paused

    @property
    def why_skipped(self) -> str:
        """Why the run leaves the job out. `reason` may speak of its last attempt instead."""
        return self.reason if self.state is State.WAITING else NOT_CHOSEN

    @property
    def finished(self) -> bool:
        """Whether it has a result and is not to run again."""
        return self.state in (State.DONE, State.STALE)


@dataclass(frozen=True, slots=True)
class GateFile:
    """The file that a gate waits for."""

    path: str
    written: bool


@dataclass(frozen=True, slots=True)
class Observation:
    """What was found out about one job, beside its record and the requests."""

    files: Findings = NO_FINDINGS
    # One for each of the job's gates.
    gates: tuple[GateFile, ...] = ()
    ticket: Ticket | None = None
    # Why it can never start here.
    unschedulable: str | None = None
    # Whether Airflow can still start its task.
    task: Literal["open", "succeeded", "failed", "skipped"] = "open"
    # The hash of its picks as they are now, if it takes the best of a search.
    best: str = ""


@dataclass(frozen=True)
class RunScope:
    """What is the same for all jobs of a run, or follows from several of them."""

    run: Run
    active: bool = True
    # None: every job.
    chosen: frozenset[str] | None = None
    # Jobs whose entries have left the file.
    removed: frozenset[str] = frozenset()
    # Done jobs that run again if they are stale.
    redo: frozenset[str] = frozenset()
    # Done jobs that run again for the files that were deleted from their results.
    remake: frozenset[str] = frozenset()
    # Whether jobs run in a copy of the source, which edits do not reach.
    snapshot: bool = False
    # Why a job is held by its file or by a failure streak.
    holds: Mapping[str, str] = field(default_factory=dict)
    # Why a job's setting was pruned, and why a trial is beyond its budget.
    pruned: Mapping[str, str] = field(default_factory=dict)
    over_budget: Mapping[str, str] = field(default_factory=dict)
    jobs: Mapping[str, Job] = field(default_factory=dict)


def resolve(
    job: Job,
    record: Record,
    requests: JobRequests,
    before: Mapping[str, JobState],
    seen: Observation,
    scope: RunScope,
) -> JobState:
    """Return the job's state. `before` has those of the jobs that it waits for."""
    last, run = record.last, scope.run
    if record.running:
        return JobState(State.RUNNING)
    # Under Airflow a removed job is taken back from the cluster. After `submit`, a person must ask.
    ticket = seen.ticket if job.id not in scope.removed or run.cluster else None
    if ticket and not ticket.stop and not ticket.is_spent(record):
        return JobState(State.WAITING, ticket.reason, paused=True, sent=True, result=record.result)
    has_result = last and last.succeeded and not job.service
    kept = _result(job, record, requests, before, seen, scope) if has_result else None
    is_out = scope.chosen is not None and job.id not in scope.chosen
    if not kept and (cut := _cut(job, record, requests, before, seen, scope)):
        return replace(cut, chosen=False) if is_out else cut
    # A service's task may have ended for want of users, and is started again when one comes.
    task = "open" if job.service and seen.task != "failed" and not requests.accepted else seen.task
    if task == "skipped" or is_out:
        return _left_out(kept, last, NOT_CHOSEN)
    if kept and not _runs_again(job, kept, record, requests, before, seen, scope):
        return kept
    state = _ending(job, record, requests, run) or _before_start(job, requests, before, seen, scope)
    if state.pending and job.id in scope.removed:
        return _left_out(kept, last, "its entry was removed")
    if state.pending and task != "open":
        state = JobState(State.BLOCKED, TASK_ENDED, blocks=True)
    elif state.state is State.WAITING and not scope.active and last and last.outcome == "failed":
        state = JobState(State.FAILED, failure_of(last))
    if not state.chosen:
        return _left_out(kept, last, state.reason)
    return replace(state, result=record.result, outdated=kept.reason) if kept else state


def failure_of(attempt: Attempt) -> str:
    return f"{attempt.cause}: {attempt.detail}" if attempt.detail else attempt.cause


def is_retried(record: Record, requests: JobRequests, run: Run) -> bool:
    """Return whether a retry was asked for, in this run, after the job's last attempt began."""
    last = record.last
    return requests.generation > (last.generation if last and last.run_id == run.id else 0)


def _result(
    job: Job,
    record: Record,
    requests: JobRequests,
    before: Mapping[str, JobState],
    seen: Observation,
    scope: RunScope,
) -> JobState:
    """Return the state of a job that keeps its result. A missing output taints no later job."""
    if scope.run.request.rehearse:
        return JobState(State.DONE, result=record.result)
    last, missing = record.attempts[-1], seen.files.missing_output
    ours = last.run_id == scope.run.id
    results = partial(_token_of, before, seen)
    changed = what_changed(job, last, results, seen.files)
    in_its_copy = ours and scope.snapshot and not what_changed(job, last, results)
    source = StaleSource(job.id, changed, ours) if changed and not in_its_copy else None
    if source is None and not requests.uses_stale:
        used = (before[each] for each in upstream(job) if last.used.get(each))
        source = next((each.stale_source for each in used if each.finished and each.stale_source), None)
    reason = changed or (missing and f"its output {missing}") or ""
    state = State.STALE if reason else State.DONE
    source = None if requests.accepted else source
    return JobState(state, reason, result=record.result, stale_source=source, freed=last.freed)


def _cut(
    job: Job,
    record: Record,
    requests: JobRequests,
    before: Mapping[str, JobState],
    seen: Observation,
    scope: RunScope,
) -> JobState | None:
    """Return the state of a trial that its search has dropped, unless a person has asked for it since."""
    if job.id not in scope.pruned and job.id not in scope.over_budget:
        return None
    if requests.accepted or is_retried(record, requests, scope.run):
        return None
    if job.id in scope.over_budget:
        return JobState(State.WAITING, scope.over_budget[job.id], chosen=False, over_budget=True)
    last = record.last
    if last and last.outcome == "pruned":
        changed = what_changed(job, last, partial(_token_of, before, seen), seen.files)
        return JobState(State.PRUNED, scope.pruned[job.id], outdated=changed or "")
    has_ended = last and _ending(job, record, requests, scope.run)
    return None if has_ended else JobState(State.PRUNED, scope.pruned[job.id])


def _token_of(before: Mapping[str, JobState], seen: Observation, used: str) -> str:
    """Return what stands today for a key of `Attempt.used`: a job's result, or the hash of the picks."""
    return before[used].result if used in before else seen.best


def _left_out(kept: JobState | None, last: Attempt | None, why: str) -> JobState:
    if kept:
        return replace(kept, chosen=False)
    if last and last.outcome == "failed":
        return JobState(State.FAILED, failure_of(last), chosen=False)
    return JobState(State.WAITING, why, chosen=False)


def _runs_again(
    job: Job,
    kept: JobState,
    record: Record,
    requests: JobRequests,
    before: Mapping[str, JobState],
    seen: Observation,
    scope: RunScope,
) -> bool:
    if (
        seen.task == "succeeded"
        or requests.accepted
        or (requests.ending and requests.ending.kind == "cancel")
    ):
        return False
    if is_retried(record, requests, scope.run):
        return scope.active or seen.task != "open"
    if record.attempts[-1].run_id == scope.run.id:
        return False
    if job.id in scope.remake and kept.freed and kept.state is State.DONE:
        return True
    if job.id not in scope.redo:
        return False
    unsettled = any(not before[each].ended for each in upstream(job))
    return scope.run.request.redo_done or unsettled or kept.state is State.STALE


def _ending(job: Job, record: Record, requests: JobRequests, run: Run) -> JobState | None:
    """Return how the job has ended in this run without a result, if it has."""
    last = record.last
    if ending := requests.ending:
        state = {"cancel": State.CANCELLED, "fail": State.FAILED, "block": State.BLOCKED}[ending.kind]
        reason = ending.reason
    elif (
        last
        and last.run_id == run.id
        and not (
            last.succeeded or last.outcome == "pruned" or last.retry or is_retried(record, requests, run)
        )
    ):
        state = State.CANCELLED if last.cause == "cancelled" else State.FAILED
        reason = failure_of(last)
    else:
        return None
    return JobState(state, reason, blocks=not (state is State.FAILED and job.allow_failure))


def _before_start(
    job: Job, requests: JobRequests, before: Mapping[str, JobState], seen: Observation, scope: RunScope
) -> JobState:
    """Return the state of a job that has yet to start: blocked, held or waiting."""
    if problem := scope.run.error or seen.unschedulable:
        return _blocked(problem)
    for need in job.needs:
        if before[need].is_cut:
            continue
        if not before[need].chosen:
            return JobState(State.WAITING, f"{need} was skipped", chosen=False)
        if before[need].blocks:
            return _blocked(f"it needs {need}, which {_HOW_IT_ENDED[before[need].state]}")
    if (scope.pruned or scope.over_budget) and (cut := _behind_cut(job, before, scope)):
        return cut
    for service in (each for each in job.uses if before[each].ended):
        return _without_service(job, service, before[service])
    waits_on = tuple(each for each in upstream(job) if not before[each].ended)
    if deleted := _behind_deleted(job, before, seen, scope):
        return deleted
    missing = None
    for gate, file in zip(job.gates, seen.gates, strict=True):
        made = not gate.producers or any(before[each].finished for each in gate.producers)
        if (made and file.written) or any(producer in waits_on for producer in gate.producers):
            continue
        if gate.producers:
            return _blocked(f"nothing can still write {file.path}: {some(gate.producers)} ended without it")
        missing = missing or file.path
    if stale := _behind_stale(job, requests, before, seen, scope):
        return replace(stale, waits_on=waits_on) if stale.pending else stale
    by_hand = f"{'paused' if requests.paused else 'held'} by hand, until `sweepflow release`"
    if hold := by_hand if requests.held else scope.holds.get(job.id):
        return JobState(State.HELD, hold, waits_on, paused=True)
    if missing:
        return JobState(State.WAITING, f"waits for the file {missing}", waits_on, paused=True)
    return JobState(State.WAITING, f"waits for {some(waits_on)}", waits_on) if waits_on else _READY


def lost_need(job: Job, jobs: Mapping[str, Job], is_cut: Callable[[str], bool]) -> str | None:
    """Return a need from an entry in which all of the job's needs were dropped. With one left, it runs."""
    survivors = {jobs[need].name for need in job.needs if not is_cut(need)}
    return next((need for need in job.needs if jobs[need].name not in survivors), None)


def _behind_cut(job: Job, before: Mapping[str, JobState], scope: RunScope) -> JobState | None:
    """Return the state of a job that is dropped with its needs."""
    if (need := lost_need(job, scope.jobs, lambda each: before[each].is_cut)) is None:
        return None
    if before[need].over_budget:
        return JobState(State.WAITING, f"{need} is beyond its budget", chosen=False, over_budget=True)
    return JobState(State.PRUNED, f"it needs {need}, which was pruned")


def _without_service(job: Job, service: str, state: JobState) -> JobState:
    if state.state is State.FAILED:
        why = f"its service {service} failed ({state.reason}); see that job's log"
        return JobState(State.FAILED, why, blocks=not job.allow_failure)
    return _blocked(f"it uses {service}, which {_HOW_IT_ENDED.get(state.state, 'does not run')}")


def deleted_needs(job: Job, before: Mapping[str, JobState]) -> dict[str, Need]:
    """Return the done jobs before this one from whose results something that it needs was deleted."""
    freed = ((each, before[each].freed) for each in upstream(job) if before[each].finished)
    return {each: need for each, gone in freed if gone and (need := need_of(job, each, gone))}


def _behind_deleted(
    job: Job, before: Mapping[str, JobState], seen: Observation, scope: RunScope
) -> JobState | None:
    """Return the state of a job that names a deleted file which this run does not make again."""
    for producer, need in deleted_needs(job, before).items():
        why = f"it needs {need.file}, which was deleted from the result of {producer}"
        if need.certain and (scope.active or seen.task == "failed"):
            return _blocked(f"{why}; `sweepflow retry` has that job make it again")
        if need.certain:
            return JobState(State.WAITING, f"{why}; the next run makes it again", paused=True)
    return None


def _behind_stale(
    job: Job, requests: JobRequests, before: Mapping[str, JobState], seen: Observation, scope: RunScope
) -> JobState | None:
    """Return the state of a job that would use a stale result which nobody has accepted."""
    going = scope.active or seen.task == "failed"
    if not going or requests.uses_stale:
        return None
    used = (before[each] for each in upstream(job))
    sources = [each.stale_source for each in used if each.finished and each.stale_source]
    for source in sorted(sources, key=lambda each: each.edited):
        why = f"it would use the result of {source.job}, which is stale ({source.reason})"
        if source.edited and scope.active:
            fix = "`sweepflow release` accepts that, and `retry --done` runs that job again"
            return JobState(State.HELD, f"{why}; {fix}", paused=True, stale_source=source)
        if scope.run.request.stale != "keep":
            fix = "start a run that takes that job in and redoes stale jobs, or one that keeps them"
            return replace(_blocked(f"{why}; {fix}"), stale_source=source)
    return None


def _blocked(reason: str) -> JobState:
    return JobState(State.BLOCKED, reason, blocks=True)


_READY = JobState(State.WAITING)
_HOW_IT_ENDED = {State.BLOCKED: "is blocked", State.CANCELLED: "was cancelled", State.FAILED: "failed"}
