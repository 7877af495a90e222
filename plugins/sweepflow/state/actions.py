"""What people do to jobs, from hold to cancel. Each is a request on record, so it needs no Airflow."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

from sweepflow.plan import VERDICT, Job
from sweepflow.state.graph import downstream, reach, upstream
from sweepflow.state.resolve import State, deleted_needs
from sweepflow.state.run import RunState
from sweepflow.state.services import is_outdated
from sweepflow.state.staleness import CHEAP_SECONDS
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import lock_if_free
from sweepflow.store.folder import JobFolder
from sweepflow.store.grants import GrantStore
from sweepflow.store.records import Attempt, Stop, TaskSnapshot, Ticket
from sweepflow.store.requests import JobRequests, add_request, read_requests
from sweepflow.util.words import count, some

Action = Literal["hold", "pause", "release", "bump", "retry", "cancel"]
ACTIONS: tuple[Action, ...] = get_args(Action)
_ENDING_SECONDS = 60
_WORDS = {
    "hold": ("Held", "running, done or in a cluster's queue"),
    "pause": ("Paused", "ended or paused already"),
    "bump": ("Moved to the front", "not waiting in this machine's queue"),
    "release": ("Released", "not held"),
    "retry": ("Queued again", "not failed, cancelled or blocked"),
    "cancel": ("Cancelled", "neither running nor queued"),
}
_UNSUCCESSFUL = (State.FAILED, State.CANCELLED, State.BLOCKED)


def cancel(
    experiment: Experiment, run_id: str, jobs: Iterable[str], reason: str = "cancelled by hand"
) -> None:
    """Record the cancel, and stop those of the jobs that run or are in a cluster's queue."""
    jobs = list(jobs)
    add_request(experiment, run_id, "cancel", jobs if run_id else (), reason)
    withdraw(experiment, jobs, "cancelled")
    for folder in map(experiment.folder, jobs):
        record = folder.record()
        if record.running:
            folder.ask_to_stop(record.attempts[-1], "cancelled")
        else:
            give_up_redo(folder)


def withdraw(experiment: Experiment, jobs: Iterable[str], why: Stop) -> None:
    """Mark the jobs' tickets as to be stopped. The next poll tells the cluster."""
    if wanted := experiment.tickets().keys() & set(jobs):
        with experiment.changing_tickets() as tickets:
            for job in wanted & tickets.keys():
                tickets[job] = replace(tickets[job], stop=tickets[job].stop or why)


def give_up_redo(folder: JobFolder) -> None:
    """Restore the result that an unfinished redo has archived."""
    if folder.record().replaces:
        with lock_if_free(folder.lock) as held:
            if held:
                folder.undo_redo()


def accept(experiment: Experiment, run_id: str, job: Job) -> None:
    """Record that a person marked the task a success. A running job's guard does so once it has stopped."""
    add_request(experiment, run_id, "accept", [job.id])
    folder = experiment.folder(job.id)
    record = folder.record()
    if record.running:
        folder.ask_to_stop(record.attempts[-1], "marked success")
        return
    withdraw(experiment, [job.id], "marked success")
    with lock_if_free(folder.lock) as held:
        if held and not (record := folder.record()).result:
            attempt = Attempt(
                number=len(record.attempts) + 1,
                token=os.urandom(8).hex(),
                run_id=run_id,
                outcome="accepted",
                started=(now := time.time()),
                ended=now,
                fingerprint=job.fingerprint,
                generation=read_requests(experiment, run_id)[job.id].generation,
                used={before: experiment.folder(before).record().result for before in upstream(job)},
            )
            folder.save_attempt(record, attempt)


def stop_due(start: Attempt | Ticket, requests: JobRequests, run_id: str) -> Stop | None:
    """Return why a running attempt, or a job in a cluster's queue, must stop, if a request says so."""
    if requests.generation > (start.generation if start.run_id == run_id else 0):
        return "cleared"
    if requests.accepted:
        return "marked success"
    if requests.ending:
        return "cancelled" if requests.ending.kind == "cancel" else "marked failed"
    return "paused" if requests.paused else None


def enforce_stops(run_state: RunState) -> None:
    """Stop what the requests say must stop."""
    inputs = run_state.inputs
    experiment, run = inputs.experiment, inputs.run
    requests = read_requests(experiment, run.id)
    for job, attempt in run_state.running.items():
        # An attempt of a later run is not this one's to stop.
        if (attempt.run_id == run.id or attempt.started < run.started) and (
            why := stop_due(attempt, requests[job], run.id)
        ):
            experiment.folder(job).ask_to_stop(attempt, why)
    for service, users in run_state.context.users.items():
        is_idle = service in run_state.running and run_state.running.keys().isdisjoint(users)
        if is_idle and is_outdated(run_state.context.by_id[service], inputs.record):
            experiment.folder(service).ask_to_stop(run_state.running[service], "idle")
    for job, ticket in inputs.tickets.items():
        if job in run_state.running or ticket.stop or ticket.is_spent(inputs.record(job)):
            continue
        if (ticket.run_id == run.id or ticket.sent < run.started) and (
            why := stop_due(ticket, requests[job], run.id)
        ):
            withdraw(experiment, [job], why)


@dataclass(frozen=True)
class JobAction:
    """One action on the jobs that somebody chose. The command line and the board both give these."""

    action: Action
    run_state: RunState
    chosen: Sequence[Job]
    # Those of the chosen that it applies to.
    jobs: Sequence[Job]
    # Those that a retry would leave blocked -> the job that each needs, and that is not retried with it.
    still_blocked: dict[str, str]

    @classmethod
    def of(
        cls, action: Action, run_state: RunState, chosen: Sequence[Job], *, done_too: bool = False
    ) -> "JobAction":
        """Return the action, with those of the chosen jobs that it applies to."""
        jobs = list(filter(_applies(action, run_state, done_too), chosen))
        if action == "retry":
            jobs = _with_trials_and_services(run_state, jobs, chosen, done_too)
        blocked = _still_blocked(run_state, jobs) if action == "retry" else {}
        return cls(action, run_state, chosen, [job for job in jobs if job.id not in blocked], blocked)

    def apply(self) -> list[str]:
        """Add the requests. Return the tasks that the caller must then clear in Airflow."""
        experiment, run_id = self.run_state.inputs.experiment, self.run_state.inputs.run.id
        ids, states = [job.id for job in self.jobs], self.run_state.job_states
        if self.action == "hold":
            add_request(experiment, run_id, "hold", ids)
        elif self.action == "pause":
            add_request(experiment, run_id, "pause", ids)
            enforce_stops(self.run_state)
        elif self.action == "bump":
            by_id = self.run_state.context.by_id
            needed = reach(ids, lambda job: (*states[job].waits_on, *by_id[job].uses))
            add_request(experiment, run_id, "bump", sorted(needed))
        elif self.action == "release":
            behind_stale = [job for job in ids if states[job].pending and states[job].stale_source]
            add_request(experiment, run_id, "use stale", behind_stale)
            add_request(experiment, run_id, "release", ids)
        elif self.action == "cancel":
            cancel(experiment, run_id, ids)
            for job in self.chosen:
                if states[job.id].state is State.FAILED:
                    give_up_redo(experiment.folder(job.id))
        elif ids:
            tasks = [*self._remade, *self._retried, VERDICT]
            _let_tasks_end(experiment, run_id, tasks)
            # A follower that was merely blocked needs no request: its task's clear is enough.
            ended = [job for job in self._retried if self.run_state.inputs.requests[job].ending]
            add_request(experiment, run_id, "remake", self._remade)
            add_request(experiment, run_id, "retry", dict.fromkeys([*ids, *ended]))
            return tasks
        return []

    def in_words(self) -> list[str]:
        """Return the lines that tell the user what was done and what was left alone."""
        (verb, why_not), ids = _WORDS[self.action], [job.id for job in self.jobs]
        lines = [f"{verb} {count(len(ids), 'job')}: {some(ids, 8)}"] if ids else []
        if remade := self._remade if self.action == "retry" else []:
            lines.append(f"Running again for files that were deleted: {some(remade, 8)}")
        freed = self._freed_too()
        if freed:
            lines.append(f"Released {count(len(freed), 'job')}, held for those failures: {some(freed, 8)}")
        if self.still_blocked:
            needs = list(dict.fromkeys(self.still_blocked.values()))
            lines.append(
                f"Not queued: {some(list(self.still_blocked), 8)}. Retry what blocks it: {some(needs, 8)}"
            )
        if rest := len({job.id for job in self.chosen}.difference(ids, freed, self.still_blocked)):
            lines.append(f"Left alone: {count(rest, 'job')}, {why_not}")
        return lines

    @cached_property
    def _retried(self) -> list[str]:
        return [job.id for job in with_followers(self.run_state, self.jobs)]

    @cached_property
    def _remade(self) -> list[str]:
        """The done jobs whose deleted files the retried ones name, and those that these need in turn."""
        by_id, states = self.run_state.context.by_id, self.run_state.job_states

        def producers(job: str) -> list[str]:
            needs = deleted_needs(by_id[job], states)
            return [each for each, need in needs.items() if need.certain and states[each].chosen]

        return sorted(reach(self._retried, producers) - set(self._retried))

    def _freed_too(self) -> list[str]:
        """Return the jobs that a retry releases, since it ends their entry's failure streak."""
        streaks, names = self.run_state.streaks, {job.name for job in self.jobs}
        holds = {streaks[name].reason for name in names & streaks.keys()} if self.action == "retry" else set()
        return [job for job, each in self.run_state.job_states.items() if each.reason in holds]


def _with_trials_and_services(
    run_state: RunState, jobs: Sequence[Job], chosen: Sequence[Job], done_too: bool
) -> list[Job]:
    """Return the jobs to retry with their failed services, and with the pruned ones if those are meant.

    They are if they were named, and no failure with them. A setting's repeats go on together.
    """
    context, states = run_state.context, run_state.job_states
    ids = {job.id for job in jobs}
    ids |= {each for job in jobs for each in job.uses if states[each].state in _UNSUCCESSFUL}
    if done_too or (not jobs and len(chosen) < len(context.jobs)):
        pruned = [
            job for job in context.jobs if states[job.id].state is State.PRUNED and states[job.id].chosen
        ]
        named = {(job.name, job.setting or job.id) for job in chosen if states[job.id].state is State.PRUNED}
        ids |= {job.id for job in pruned if (job.name, job.setting or job.id) in named}
    return [job for job in context.jobs if job.id in ids]


def with_followers(run_state: RunState, jobs: Iterable[Job]) -> list[Job]:
    """Return these jobs, those that they blocked, and cheap ones that went on without them."""
    context, states, asked = run_state.context, run_state.job_states, {job.id for job in jobs}
    followers = downstream(context.plan)

    def next_of(job: str) -> list[str]:
        return [*followers.get(job, ()), *context.users.get(job, ())]

    later = {job for job in reach(asked, next_of) - asked if states[job].chosen}
    # A retry makes these stale only if it changes the best, and never by restarting a service.
    indirect = reach((job for job in later if context.by_id[job].best_of or context.by_id[job].uses), next_of)
    done = {job for job in later - indirect if states[job].finished}
    if sum(run_state.inputs.record(job).seconds for job in done) >= CHEAP_SECONDS:
        done = set()
    # A done job whose task never ran is cleared only to let its followers through, and does not run again.
    passed_over = {job for job in later if run_state.inputs.task(job).state == "upstream_failed"}
    ended = {job for job in later if states[job].state in (State.BLOCKED, State.FAILED, State.PRUNED)}
    wanted = asked | done | passed_over | ended
    return [job for job in context.jobs if job.id in wanted]


def _still_blocked(run_state: RunState, jobs: Sequence[Job]) -> dict[str, str]:
    """Return each of these jobs that needs one which blocks it and is not retried, with the first such."""
    states, retried = run_state.job_states, {job.id for job in with_followers(run_state, jobs)}
    causes: dict[str, str] = {}
    for job in run_state.context.in_order:
        for need in (need for need in job.needs if states[need].blocks):
            if cause := causes.get(need) or (need not in retried and need):
                causes.setdefault(job.id, cause)
    return {job.id: causes[job.id] for job in jobs if job.id in causes}


def _let_tasks_end(experiment: Experiment, run_id: str, jobs: Sequence[str]) -> None:
    """Wait until the jobs' tasks have ended.

    A task outlasts its job by a moment, and Airflow loses a clear that meets the task's own last word.
    """
    deadline = time.monotonic() + _ENDING_SECONDS
    while time.monotonic() < deadline and GrantStore(experiment.home).heartbeat():
        dag_run = experiment.dag_run(run_id)
        if dag_run is None or all(dag_run.tasks.get(job, TaskSnapshot()).state != "running" for job in jobs):
            return
        time.sleep(0.2)


def _applies(action: Action, run_state: RunState, done_too: bool) -> Callable[[Job], bool]:
    inputs, states = run_state.inputs, run_state.job_states

    def can_release(job: Job) -> bool:
        requests = inputs.requests[job.id]
        in_the_file = job.hold and not requests.released and not inputs.result(job.id)
        return states[job.id].state is State.HELD or requests.held or in_the_file

    def can_hold(job: Job) -> bool:
        state = states[job.id]
        return not (
            (state.chosen and state.finished)
            or state.state is State.PRUNED
            or state.state is State.RUNNING
            or job.id in inputs.tickets
        )

    def can_retry(job: Job) -> bool:
        state, ending, last = states[job.id], inputs.requests[job.id].ending, inputs.record(job.id).last
        # A job whose redo was cancelled has the result of an earlier run back.
        undone = bool(ending and ending.kind == "cancel" and last and last.run_id != inputs.run.id)
        return state.chosen and (state.state in _UNSUCCESSFUL or (state.finished and (done_too or undone)))

    def can_cancel(job: Job) -> bool:
        return states[job.id].state is State.RUNNING or (inputs.active and states[job.id].pending)

    def can_pause(job: Job) -> bool:
        return not states[job.id].ended and not inputs.requests[job.id].paused

    def can_bump(job: Job) -> bool:
        return inputs.active and states[job.id].pending and not states[job.id].sent

    return {
        "hold": can_hold,
        "pause": can_pause,
        "release": can_release,
        "bump": can_bump,
        "retry": can_retry,
        "cancel": can_cancel,
    }[action]
