"""Runs one try of a job's task: resolves the job's state, then starts it, attaches to it, or reports."""

import atexit
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol

from sweepflow.airflow.clears import record_clears
from sweepflow.airflow.guard_process import GuardProcess
from sweepflow.airflow.staging import await_end
from sweepflow.airflow.task_log import AttemptLog, archive_note
from sweepflow.backends.base import backend_named, poll_clusters
from sweepflow.errors import ServiceError, SweepflowError
from sweepflow.guard.assignment import Assignment, Exit
from sweepflow.guard.environment import inheritable
from sweepflow.guard.verdict import is_here, recover
from sweepflow.plan import Job
from sweepflow.resources.inventory import own_part
from sweepflow.scheduler.pruning import TrialWatcher
from sweepflow.scheduler.queue import disk_trouble
from sweepflow.state.best import results_used
from sweepflow.state.estimates import rehearsal_seconds
from sweepflow.state.late import late_values, resources_now
from sweepflow.state.resolve import State, failure_of
from sweepflow.state.services import is_outdated, wanted_now
from sweepflow.state.staleness import why_changed, why_stale
from sweepflow.state.task import TaskContext
from sweepflow.store.experiment import Experiment
from sweepflow.store.folder import JobFolder
from sweepflow.store.home import Home
from sweepflow.store.records import Attempt, Run, Stop
from sweepflow.store.requests import add_request
from sweepflow.store.snapshots import join_run
from sweepflow.util.words import span

_COPY_SECONDS = 0.2
_CLUSTER_SECONDS = 1.0
# Before a cluster that did not answer is asked again.
_SILENCE_SECONDS = 10.0


class Detached(Exception):
    pass


class Host(Protocol):
    """What the task needs of Airflow."""

    def say(self, line: str) -> None: ...

    def secret(self, name: str, env: Mapping[str, str]) -> str | None: ...


@dataclass(frozen=True)
class TryResult:
    # `later`: nothing was tried, so give the worker back and ask again.
    kind: Literal["success", "skip", "later", "retry", "fail"]
    message: str
    # Set where this try saw the job fail for good, and where that put the rest of its entry on hold.
    failed: bool = False
    hold: str = ""


class JobTask:
    """One try of one job's task. `max_tries` is the task's, which may show a clear not yet on record."""

    def __init__(self, home: Home, name: str, job: str, run: Run, max_tries: int, host: Host) -> None:
        self._home, self._name, self._id, self._run = home, name, job, run
        self._max_tries = max_tries
        self._host = host
        self._experiment = Experiment(home, name).of(run)
        self._folder = self._experiment.folder(job)
        self._guard: GuardProcess | None = None
        # One that was started early, while the jobs before this one still ran.
        self._spare: GuardProcess | None = None
        # Set under `airflow dags test`, which has no dispatcher to prune.
        self._trials: TrialWatcher | None = None
        # The attempt whose verdict this try reports, and the token of the last one whose log it has shown.
        self._followed: Attempt | None = None
        self._shown = ""
        self._stop: Stop | None = None

    def run(self) -> TryResult:
        record_clears(self._experiment, self._run.id, {self._id: self._max_tries})
        if self._run.request.rehearse:
            self._host.say("This is a rehearsal: the job only sleeps, and nothing counts as done.")
        try:
            while not (result := self._step(TaskContext(self._home, self._name, self._id, self._run))):
                pass
            return result
        finally:
            if self._spare:
                self._spare.dismiss()

    def _step(self, context: TaskContext) -> TryResult | None:
        """Return how this try ends, or None if there is news and the job must be looked at again."""
        if (job := context.job) is None:
            return TryResult("skip", f"{self._id} is no longer in the experiment")
        state = context.job_state
        if self._run.tester is not None and job.name in context.head.plan.searches:
            self._trials = TrialWatcher(context.run_state.context.plan, self._experiment, one_at_a_time=True)
        if state.state is State.RUNNING and job.service and not context.has_queue:
            return self._mind_service(job, context)
        if state.state is State.RUNNING or self._ended_unseen(context):
            self._attach(job, context)
            return None
        if state.sent:
            return self._wait_in_line(context)
        if context.is_next_after_running():
            self._spare = self._spare or GuardProcess(context.head.secrets)
            is_due = await_end(self._experiment, job.id, state.waits_on)
            return None if is_due else TryResult("later", state.reason)
        if self._spare and state.state is State.BLOCKED:
            # Airflow gives the task its own word for that.
            return TryResult("later", state.reason)
        return self._report(job, context) or self._attempt(job, context)

    def stop(self, why: Stop) -> None:
        """Ask for the job to stop. Safe in a signal handler."""
        record, self._stop = self._folder.record(), why
        if record.running:
            self._folder.ask_to_stop(record.attempts[-1], why)
        elif self._guard:
            self._guard.terminate()

    def leave(self) -> None:
        """End this try at once, and let the job go on."""
        raise Detached("Airflow ended this try; the job goes on unless it was stopped on purpose")

    def await_end(self) -> None:
        if self._guard:
            self._guard.last_words(None)
        elif self._stop and (ticket := self._experiment.tickets().get(self._id)):
            with suppress(ServiceError):
                backend_named(ticket.cluster).cancel(self._experiment, [self._id], self._stop)

    def _poll(self) -> None:
        """Poll the cluster. Jobs go on while it does not answer."""
        with suppress(ServiceError):
            poll_clusters(self._experiment)

    def _wait_in_line(self, context: TaskContext) -> TryResult | None:
        """Wait for a cluster to start the job. That can take days, so with a dispatcher this try ends."""
        if self._stop:
            self.await_end()
            return TryResult("retry", "the job was taken back from the cluster")
        if context.has_queue:
            return TryResult("later", context.job_state.reason)
        self._poll()
        time.sleep(_CLUSTER_SECONDS)
        return None

    def _mind_service(self, job: Job, context: TaskContext) -> TryResult | None:
        """Leave a running service to its users, or stop it, as a dispatcher would."""
        run_state, attempt = context.run_state, context.run_state.running[job.id]
        states, users = run_state.job_states, run_state.context.users[job.id]
        is_wanted = job.id in wanted_now(run_state.context.jobs, states)
        if is_wanted and self._folder.guarded() and not is_outdated(job, context.inputs.record):
            return TryResult("later", "it serves its users" if attempt.ready else "it is starting")
        self._folder.ask_to_stop(attempt, "unused" if all(states[each].ended for each in users) else "idle")
        self._attach(job, context)
        return None

    def _ended_unseen(self, context: TaskContext) -> bool:
        """Return whether this run's attempt ended while no try was there, so that no log has its output."""
        last = context.inputs.record(self._id).last
        ours = (
            last and last.run_id == self._run.id and last.outcome != "accepted" and last.token != self._shown
        )
        return bool(ours) and context.job_state.ended and not context.inputs.is_retried(self._id)

    def _report(self, job: Job, context: TaskContext) -> TryResult | None:
        """Return how this try ends, or None if the job is to start now."""
        state, followed, last = context.job_state, self._followed, context.inputs.record(job.id).last
        if followed and last and last.token == followed.token and last.succeeded and not job.service:
            return TryResult("success", "done")
        if not state.chosen:
            return TryResult("skip", state.why_skipped)
        if state.state is State.PRUNED:
            return TryResult("success", f"Pruned {state.reason}. Clear this task to let the job finish.")
        if state.finished and job.service:
            return TryResult("success", "No job needs this service now.")
        if state.finished:
            return TryResult("success", self._why_done(context))
        if state.state is State.FAILED:
            self._quote_services(job, context)
            return TryResult("fail", state.reason, failed=True, hold=self._streak_begun(job, context))
        if state.ended:
            return TryResult("fail", f"{state.state}: {state.reason}")
        if followed and last:
            return TryResult(
                "retry", f"attempt {last.number} ended ({failure_of(last)}); the job is queued again"
            )
        if self._run.tester is not None and (state.waits_on or (state.paused and context.is_hopeless())):
            reason = f"{state.reason}, and `airflow dags test` has nothing left to run"
            add_request(self._experiment, self._run.id, "block", [job.id], reason)
            return TryResult("fail", f"blocked: {reason}")
        if not state.ready:
            return TryResult("later", state.reason)
        if hindrance := context.why_not_now():
            return TryResult("later", hindrance)
        if full := disk_trouble(self._home, context.head.plan.min_free_bytes):
            return TryResult("later" if self._run.tester is None else "fail", full)
        return None

    def _quote_services(self, job: Job, context: TaskContext) -> None:
        for service in job.uses:
            last = context.inputs.record(service).last
            if last and context.run_state.job_states[service].state is State.FAILED:
                self._host.say("\n  | ".join([f"The log of {service} ends with:", *last.lines]))

    def _why_done(self, context: TaskContext) -> str:
        record, stale = context.inputs.record(self._id), context.job_state.reason
        accepted = record.attempts[-1].outcome == "accepted"
        how = "accepted by hand" if accepted else f"done already, in {span(record.seconds)}"
        state = f"It is stale ({stale}), and this run keeps it" if stale else "Nothing has changed since"
        return f"Not run: {how}, in {self._folder.path}. {state}. Clear this task to run it again."

    def _streak_begun(self, job: Job, context: TaskContext) -> str:
        """Return why the job's entry is held, if this job's failure was the one that made it so."""
        last = context.inputs.record(job.id).last
        if last is None or last.outcome != "failed":
            return ""
        run_state = (
            context.whole_run() if context.has_queue and context.head.plan.notify else context.run_state
        )
        streak = run_state.streaks.get(job.name)
        return streak.reason if streak and streak.by.token == last.token else ""

    def _attach(self, job: Job, context: TaskContext) -> None:
        attempt = context.inputs.record(job.id).attempts[-1]
        running, retried = attempt.outcome == "running", context.inputs.is_retried(job.id)
        self._shown = attempt.token
        if running and retried:
            self._host.say(f"The task was cleared: stopping attempt {attempt.number} before the next")
            self._folder.ask_to_stop(attempt, "cleared")
        elif running and not attempt.ticket and self._folder.guarded():
            self._host.say(f"Attempt {attempt.number} is still running: attaching to it")
        log = AttemptLog(self._folder, attempt, self._host.say)
        while running and (not is_here(attempt) or self._folder.guarded()) and self._is_current(attempt):
            log.copy()
            if self._trials:
                self._trials.check()
            if attempt.ticket:
                self._poll()
            time.sleep(_CLUSTER_SECONDS if attempt.ticket else _COPY_SECONDS)
        recover(self._folder, job)
        log.copy(last=True)
        if (last := self._folder.record().last) and last.succeeded and not retried:
            self._followed = last

    def _is_current(self, attempt: Attempt) -> bool:
        """Return whether the attempt has no verdict yet. If its record was deleted, its guard restores it."""
        last = self._folder.record().last
        if last is None:
            return self._folder.guarded()
        return last.token == attempt.token and last.outcome == "running"

    def _attempt(self, job: Job, context: TaskContext) -> TryResult | None:
        """Start or send the job. Return None if there is news, and it must be looked at again."""
        try:
            if context.run_state.context.on_cluster:
                self._send(job, context)
                return None
            assignment = self._assignment(job, context)
        except SweepflowError as error:
            return self._fail(error.in_one_line())
        why_anew = self._why_anew(job, context)
        self._guard, self._spare = self._spare or GuardProcess(context.head.secrets), None
        self._guard.assign(assignment)
        guard, leaves = self._guard, job.service is not None and not context.has_queue
        if leaves and self._run.tester is not None:
            atexit.register(_stop_service, self._folder)
        if (said := self._follow(self._guard, assignment, why_anew, until_ready=leaves)) is None:
            return TryResult("later", "it serves its users")
        if self._followed:
            recover(self._folder, job)
        if guard.status in (Exit.NO_GPU, Exit.NO_ROOM):
            return TryResult("later", said)
        if said:
            self._host.say(said)
        if guard.status in (Exit.ATTEMPTED, Exit.OUTDATED) or guard.status < 0 or self._followed:
            return None
        return self._fail(f"the guard failed before the job began: {said.rpartition(os.linesep)[2]}")

    def _fail(self, reason: str) -> TryResult:
        """Record the end of a job that made no attempt."""
        add_request(self._experiment, self._run.id, "fail", [self._id], reason)
        return TryResult("fail", reason, failed=True)

    def _why_anew(self, job: Job, context: TaskContext) -> str:
        """Return why the job's present folder would be archived."""
        inputs, last = context.inputs, context.inputs.record(job.id).last
        if last and last.succeeded:
            stale = why_stale(job, last, self._folder.path, inputs.result, inputs.env)
        else:
            stale = why_changed(job, last, inputs.result, inputs.env) if last else None
        if job.service:
            return "a service starts in an empty folder"
        if not stale and (job.id in self._run.remake or inputs.requests[job.id].remakes):
            return "a later job needs files that were deleted from it"
        return stale or ("its task was cleared" if inputs.is_retried(job.id) else "this run redoes done jobs")

    def _send(self, job: Job, context: TaskContext) -> None:
        env = context.inputs.env
        secrets = {name: self._secret(name, env) for name in job.secrets.values()}
        backend = backend_named(context.head.plan.backend)
        self._host.say(backend.submit_job(job, context, inheritable(env, context.head.secrets) | secrets))
        if job.id not in self._experiment.tickets():
            time.sleep(_SILENCE_SECONDS)

    def _follow(
        self, guard: GuardProcess, assignment: Assignment, why_anew: str, *, until_ready: bool
    ) -> str | None:
        """Copy the attempt's log until the guard ends, and return what the guard itself said.

        With `until_ready`, return None as soon as the service serves.
        """
        log, said = None, None
        while said is None:
            said = guard.last_words(_COPY_SECONDS)
            last = self._folder.record().last if log is None or until_ready else None
            if log is None and last and last.token != assignment.after:
                self._followed, self._shown = last, last.token
                if note := archive_note(self._folder, last, why_anew):
                    self._host.say(note)
                log = AttemptLog(self._folder, last, self._host.say)
            if log:
                log.copy(last=said is not None)
            if until_ready and said is None and log and last and last.ready:
                return None
            if self._trials:
                self._trials.check()
        return said

    def _assignment(self, job: Job, context: TaskContext) -> Assignment:
        inputs, plan, scale = context.inputs, context.head.plan, self._run.request.rehearse
        last, copy = inputs.record(job.id).last, None
        if plan.snapshot and not scale:
            copy = join_run(self._experiment, self._run.id, plan.snapshot, [job.id], context.generation)[
                job.id
            ]
        secrets = {} if scale else {var: self._secret(name, inputs.env) for var, name in job.secrets.items()}
        whole = context.run_state.context
        late = late_values(whole.plan, self._experiment, job, inputs.record)
        return Assignment(
            home=str(self._home.root),
            experiment=self._name,
            job=job,
            run_id=self._run.id,
            generation=context.generation,
            after=last.token if last else "",
            used=results_used(job, whole.by_id, late.picks, inputs.result),
            late=late,
            resources=resources_now(job, inputs.record(job.id)),
            redo=inputs.is_retried(job.id) or self._run.request.redo_done,
            inherited=inheritable(inputs.env, context.head.secrets),
            secrets=secrets,
            machine=own_part(context.machine, self._home),
            candidates=context.candidates(),
            obeys_grants=self._run.tester is None,
            judged_by=context.judged_by,
            rehearsal=rehearsal_seconds(job, scale) if scale else None,
            copy=copy,
        )

    def _secret(self, name: str, env: Mapping[str, str]) -> str:
        value = self._host.secret(name, env)
        if value is None:
            raise SweepflowError(
                f"the secret {name} is not set",
                f"export {name} before `sweepflow run`, or make it an Airflow variable",
            )
        return value


def _stop_service(folder: JobFolder) -> None:
    """Stop a service that `airflow dags test` has left running, as after Ctrl-C."""
    if (record := folder.record()).running:
        folder.ask_to_stop(record.attempts[-1], "idle")
