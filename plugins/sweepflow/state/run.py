"""The state of every job of one run: reading what `resolve` needs, and calling it for each."""

import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from sweepflow.catalog.plans import releasers_of
from sweepflow.catalog.registry import ExperimentRef, experiment_ref
from sweepflow.plan import Job, Plan
from sweepflow.resources.inventory import Machine
from sweepflow.search.order import start_order
from sweepflow.state.best import BestHashes, best_key
from sweepflow.state.estimates import expected_hours, rehearsal_seconds
from sweepflow.state.fit import is_on_cluster, unschedulable
from sweepflow.state.graph import in_order, reach, upstream
from sweepflow.state.holds import Streak, derived_holds, streaks_of
from sweepflow.state.observe import ResultFiles, gate_files, has_files
from sweepflow.state.pace import Pace
from sweepflow.state.progress import JobProgress
from sweepflow.state.resolve import JobState, Observation, RunScope, State, is_retried, resolve
from sweepflow.state.selection import selected
from sweepflow.state.services import settled, users_of
from sweepflow.state.staleness import NO_FINDINGS
from sweepflow.state.trials import over_budget, pruned_jobs, settings_of
from sweepflow.store.experiment import Experiment, active_runs, is_active
from sweepflow.store.files import undamaged
from sweepflow.store.home import Home
from sweepflow.store.record_cache import RecordCache
from sweepflow.store.records import Attempt, DagRunSnapshot, Record, Run, TaskSnapshot, Ticket
from sweepflow.store.requests import Requests, read_requests

NO_RUN = Run("", 0.0)
_NOTHING_SEEN = Observation()
_TASK_ENDS: Mapping[str | None, Literal["succeeded", "failed", "skipped"]] = {
    "success": "succeeded",
    "failed": "failed",
    "upstream_failed": "failed",
    "skipped": "skipped",
}


@dataclass(frozen=True)
class StateInputs:
    """All that was read for one resolving of a run. A what-if replaces parts of it."""

    experiment: Experiment
    run: Run
    env: Mapping[str, str]
    record: Callable[[str], Record]
    requests: Requests
    tickets: Mapping[str, Ticket]
    dag_run: DagRunSnapshot | None = None
    active: bool = True
    # For a what-if: every file that a job waits for is there.
    gates_open: bool = False
    # The hash of each follower's picks, by `best_key`.
    best: Mapping[str, str] = field(default_factory=dict)
    now: float = field(default_factory=time.time)

    def result(self, job: str) -> str:
        return self.best.get(job, "") if " " in job else self.record(job).result

    def is_retried(self, job: str) -> bool:
        return is_retried(self.record(job), self.requests[job], self.run)

    def task(self, job: str) -> TaskSnapshot:
        return (self.dag_run and self.dag_run.tasks.get(job)) or _NO_TASK


_NO_TASK = TaskSnapshot()
# Of its estimate, for a job that has saved more hours than that.
_LEAST_PART_LEFT = 0.05


class RunContext:
    """One run of one plan. What holds for as long as both do is worked out once, here."""

    def __init__(
        self, home: Home, plan: Plan, run: Run, machine: Machine, retired: tuple[Job, ...] = ()
    ) -> None:
        self.plan, self.run, self.machine = plan, run, machine
        self.on_cluster = is_on_cluster(plan, run)
        self.experiment = Experiment(home, plan.name).of(run)
        self.records = RecordCache(self.experiment)
        self.jobs = (*plan.jobs, *retired)
        self.by_id = {job.id: job for job in self.jobs}
        self.in_order = (*in_order(plan), *retired)
        self.releasers: Mapping[str, tuple[str, ...]] = releasers_of(plan)
        # Each service's users.
        self.users = users_of(self.jobs)
        self._settings = settings_of(plan)
        self._files = ResultFiles(self.experiment)
        self.pace = Pace(plan, self.experiment)
        self._best = BestHashes(plan, self.experiment)
        rehearsal = self.experiment.rehearsal
        self._unschedulable = {} if run.cluster else unschedulable(plan, machine, rehearsal=rehearsal)
        self._scope = RunScope(
            run,
            chosen=selected(plan, run.request),
            removed=frozenset(job.id for job in retired),
            redo=frozenset(run.redo),
            remake=frozenset(run.remake),
            snapshot=plan.snapshot is not None,
            jobs=self.by_id,
        )

    @classmethod
    def of(cls, home: Home, ref: ExperimentRef, run: Run, machine: Machine) -> "RunContext":
        cached_plan = ref.cached_plan(home).with_params({} if run.error else run.request.params)
        return cls(home, cached_plan.plan(), run, machine, ref.retired)

    @cached_property
    def in_start_order(self) -> Sequence[Job]:
        """The jobs as they line up among equal priorities: in file order, but a search's in its own."""
        return start_order(self.plan, self.jobs)

    @property
    def packed(self) -> bool:
        return (self.run.request.order or self.plan.order) == "packed"

    def run_state(self, dag_run: DagRunSnapshot | None = None, *, active: bool = True) -> "RunState":
        """Look at everything afresh, and resolve."""
        inputs = self.read(dag_run, active=active)
        self.observe(inputs, self.by_id)
        self.pace.look(inputs.record, inputs.env)
        return self.resolve(inputs)

    def read(self, dag_run: DagRunSnapshot | None = None, *, active: bool = True) -> StateInputs:
        """Read what has changed. `dag_run` must be read first: a task ends after its job's record."""
        experiment, run = self.experiment, self.run
        # Before the records, since a ticket goes only after its job's record is final.
        tickets = experiment.tickets()
        self.records.refresh()
        requests = read_requests(experiment, run.id)
        env = experiment.env(run.id)
        record, best = self.records.__getitem__, self._best.hashes
        return StateInputs(experiment, run, env, record, requests, tickets, dag_run, active, best=best)

    def observe(self, inputs: StateInputs, only: Container[str] | None = None) -> None:
        """Look afresh at the files of these done jobs.

        By default it is those that may run again or be used, each only now and then, as the queue needs.
        """
        if self.experiment.rehearsal:
            return
        self._best.look(inputs.record, afresh=only is not None)
        jobs = [job for job in self.jobs if has_files(job, inputs.record(job.id))]
        wanted = only or ()
        if jobs and only is None:
            open_jobs = (job.id for job in self.jobs if self._may_run(job.id, inputs))
            wanted = reach(open_jobs, lambda job: upstream(self.by_id[job]))
        results = [(job, inputs.record(job.id).attempts[-1]) for job in jobs if job.id in wanted]
        self._files.look(results, inputs.env, afresh=only is not None)

    def resolve(self, inputs: StateInputs) -> "RunState":
        """Resolve every job, with what `observe` last saw. It walks no folder, so it may hold a lock."""
        run, record, requests = self.run, inputs.record, inputs.requests
        limit = self.plan.failure_streak if run.id and not run.cluster else 0
        streaks = streaks_of(self.jobs, record, requests, run.id, limit)
        holds = derived_holds(self.jobs, record, requests, run.id, streaks, self.releasers)
        scope = replace(self._scope, active=inputs.active, holds=holds)
        if not inputs.active:
            scope = replace(scope, redo=frozenset(), remake=frozenset())
        if self._settings and not self.experiment.rehearsal:
            pruned = pruned_jobs(
                self.plan, self._settings, record, run if inputs.active else replace(run, redo=())
            )
            spent = over_budget(self.plan, self._settings, record, inputs.now)
            scope = replace(scope, pruned=pruned, over_budget=spent)
        states: dict[str, JobState] = {}
        for job in self.in_order:
            seen = self._observation(job, inputs)
            states[job.id] = resolve(job, record(job.id), requests[job.id], states, seen, scope)
        for service, users in self.users.items():
            states[service] = settled(states[service], record(service), map(states.__getitem__, users))
        if inputs.dag_run and inputs.dag_run.active:
            self._wait_behind_tasks(states, inputs)
        return RunState(self, inputs, states, streaks)

    def _may_run(self, job: str, inputs: StateInputs) -> bool:
        last = inputs.record(job).last
        if last and last.succeeded and not inputs.is_retried(job):
            return (job in self._scope.redo or job in self._scope.remake) and last.run_id != self.run.id
        return True

    def _observation(self, job: Job, inputs: StateInputs) -> Observation:
        files = self._files.of(job.id, inputs.record(job.id))
        gates = (
            gate_files(job, inputs.env, inputs.record, rehearsal=self.experiment.rehearsal)
            if job.gates
            else ()
        )
        found = (
            tuple(replace(each, written=True) for each in gates) if inputs.gates_open else gates,
            inputs.tickets.get(job.id),
            self._unschedulable.get(job.id) or self.records.damaged.get(job.id),
        )
        task = _TASK_ENDS.get(inputs.task(job.id).state)
        best = inputs.result(best_key(job)) if job.best_of else ""
        is_plain = files is NO_FINDINGS and not task and not best and not any(found)
        return _NOTHING_SEEN if is_plain else Observation(files, *found, task or "open", best)

    def _wait_behind_tasks(self, states: dict[str, JobState], inputs: StateInputs) -> None:
        """Make each job also wait for those that the tasks before its own still wait for.

        Airflow orders tasks, not jobs: an ended job's task still waits for the jobs before it.
        """
        behind: dict[str, tuple[str, ...]] = {}
        for job in self.in_order:
            state = states[job.id]
            if state.state is State.RUNNING or inputs.task(job.id).finished:
                continue
            inherited = [each for before in upstream(job) for each in behind.get(before, ())]
            if state.ended:
                own = [before for before in upstream(job) if not states[before].ended]
                behind[job.id] = tuple(dict.fromkeys(own + inherited))
            elif inherited:
                states[job.id] = replace(state, waits_on=(*state.waits_on, *inherited))


@dataclass(frozen=True)
class RunState:
    """The state of each job of a run at one moment."""

    context: RunContext
    inputs: StateInputs
    job_states: Mapping[str, JobState]
    # By entry.
    streaks: Mapping[str, Streak]

    @property
    def dag_run(self) -> DagRunSnapshot | None:
        return self.inputs.dag_run

    @cached_property
    def hours(self) -> Mapping[str, float]:
        """How long each job is expected to take on the clock. For a service, until it is ready."""
        jobs, scale = self.context.jobs, self.context.run.request.rehearse
        if scale:
            return {job.id: rehearsal_seconds(job, scale) / 3600 for job in jobs}
        context, record = self.context, self.context.records.__getitem__
        hours = expected_hours(jobs, record, correct=bool(context.run.id))
        hours |= {job: each.hours for job, each in self.progress.items()}
        hours |= {job: hours[job] * part for job, part in context.pace.parts.items()}
        resuming = ((job, kept) for job, kept in context.pace.kept.items() if job not in self.progress)
        return hours | {job: max(hours[job] - kept, hours[job] * _LEAST_PART_LEFT) for job, kept in resuming}

    @cached_property
    def progress(self) -> Mapping[str, JobProgress]:
        return self.context.pace.progress(self.inputs.record)

    @cached_property
    def running(self) -> Mapping[str, Attempt]:
        """Each running job's attempt."""
        jobs = (job for job, each in self.job_states.items() if each.state is State.RUNNING)
        return {job: self.inputs.record(job).attempts[-1] for job in jobs}

    def troubles(self) -> list[Job]:
        """Return the jobs that make this run a failure."""
        return [job for job in self.context.plan.jobs if self.job_states[job.id].blocks]


RunContexts = Callable[[Home, ExperimentRef, Run, Machine], RunContext]


class RunContextCache:
    """Keeps run contexts for a poller, so that a plan is read once and a record only when it changes."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, RunContext]] = {}

    def __call__(self, home: Home, ref: ExperimentRef, run: Run, machine: Machine) -> RunContext:
        key, kept = (home, ref, run, machine), self._kept.get(ref.name)
        if kept is None or kept[0] != key:
            kept = self._kept[ref.name] = key, RunContext.of(home, ref, run, machine)
        return kept[1]


def run_state_of(
    home: Home, ref: ExperimentRef, machine: Machine, run: Run | None, contexts: RunContexts = RunContext.of
) -> RunState:
    """Return a run's state from the records alone, so that it works with Airflow down."""
    if run is None:
        return contexts(home, ref, NO_RUN, machine).run_state(active=False)
    experiment = Experiment(home, ref.name)
    dag_run, active = experiment.dag_run(run.id), is_active(experiment, run)
    if dag_run and not active:
        # Once a run is over the records say what is done: a folder may have been deleted since.
        failures = {
            job: task for job, task in dag_run.tasks.items() if _TASK_ENDS.get(task.state) == "failed"
        }
        dag_run = replace(dag_run, tasks=failures)
    return contexts(home, ref, run, machine).run_state(dag_run, active=active)


def other_run_states(
    home: Home, machine: Machine, beside: str, contexts: RunContexts = RunContext.of
) -> list[RunState]:
    """Return the states of the other runs that share the queue."""

    def state_of(active: tuple[Experiment, Run]) -> RunState | None:
        ref = experiment_ref(home, active[0].name)
        return run_state_of(home, ref, machine, active[1], contexts) if ref else None

    others = (active for active in active_runs(home) if active[0].name != beside)
    return list(filter(None, undamaged(state_of, others)))
