"""A run as one task needs it: its own job and those before it, however large the rest of the plan is."""

from dataclasses import replace
from functools import cache

from sweepflow.catalog.registry import find_experiment, ref_file
from sweepflow.plan import Job, Plan
from sweepflow.resources.inventory import find_machine
from sweepflow.state.graph import reach, upstream
from sweepflow.state.resolve import JobState, State
from sweepflow.state.run import RunContext, RunState
from sweepflow.state.services import serves, wanted_now
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import stamp
from sweepflow.store.grants import GrantStore
from sweepflow.store.home import Home
from sweepflow.store.loans import lent_gpus
from sweepflow.store.records import DagRunSnapshot, Run
from sweepflow.util.words import some

# With more jobs than this before it, reading the whole plan is quicker than finding each.
_MOST_LOOKUPS = 50


class TaskContext:
    """One job's state, resolved as the queue resolves it.

    Where it can, it reads only the job's ancestors. A choice of jobs, a reservation, a search and a service
    take the whole plan to see, and so does a failure streak, unless a dispatcher grants the starts.
    """

    def __init__(self, home: Home, name: str, job: str, run: Run) -> None:
        self._home, self._id, self._run = home, job, run
        experiment = Experiment(home, name).of(run)
        # Stamped before they are read, so that no change can slip between the two.
        files = (ref_file(home, name), *experiment.request_files(run.id))
        self.judged_by = {str(file): stamp(file) for file in files}
        self._ref = find_experiment(home, name)
        self.cached_plan = self._ref.cached_plan(home).with_params({} if run.error else run.request.params)
        self.head, self.machine = self.cached_plan.head(), find_machine()
        heartbeat = GrantStore(home).heartbeat() if run.tester is None else None
        self.has_queue = bool(heartbeat and heartbeat.admits)
        whole = run.request.only or run.request.where or self.head.plan.reservations or not self.has_queue
        part = None if whole or self.head.plan.searches else self._ancestors()
        self.run_state = self._resolve(part or self.cached_plan.plan())
        self.inputs = self.run_state.inputs
        self.job = self.run_state.context.by_id.get(job)

    @property
    def job_state(self) -> JobState:
        return self.run_state.job_states[self._id]

    @property
    def generation(self) -> int:
        return self.inputs.requests[self._id].generation

    def whole_run(self) -> RunState:
        """Return the state of every job of the run, not only of this one's ancestors."""
        return self._resolve(self.cached_plan.plan())

    def candidates(self) -> tuple[int, ...]:
        """Return the GPUs to try with no dispatcher: its reservation's first, and none reserved or lent."""
        assert self.job
        reservations, own = self.head.plan.reservations, self.job.reservation
        kept = {
            gpu for name in reservations if name != own and self._is_open(name) for gpu in reservations[name]
        }
        lent = {each.uuid for each in lent_gpus(self._home)}
        kept |= {gpu.index for gpu in self.machine.gpus if gpu.uuid in lent}
        first = reservations.get(own or "", ())
        return tuple(sorted(set(self.machine.indices) - kept, key=lambda gpu: (gpu not in first, gpu)))

    def is_next_after_running(self) -> bool:
        """Return whether a dispatcher is there to start the job, and it waits only for running jobs."""
        state, states = self.job_state, self.run_state.job_states
        waits = state.pending and not state.paused and bool(state.waits_on)
        return (
            self.has_queue and waits and all(states[each].state is State.RUNNING for each in state.waits_on)
        )

    def why_not_now(self) -> str | None:
        """Return why a job that is otherwise ready waits for a service, or a service for a user."""
        assert self.job
        context, states = self.run_state.context, self.run_state.job_states
        if self.job.service and not self.has_queue and self._id not in wanted_now(context.jobs, states):
            return "waits for a job that uses it"
        missing = [each for each in self.job.uses if not serves(context.by_id[each], self.inputs.record)]
        return f"waits for the service {some(missing)}" if missing else None

    def is_hopeless(self) -> bool:
        """Return whether no job runs or can start, so that nothing in this run will let this one start."""
        states, services = self.run_state.job_states, self.run_state.context.users
        jobs = (job for job in self.run_state.context.jobs if job.id not in services)
        startable = (job for job in jobs if not any(states[each].paused for each in job.uses))
        return not any(states[job.id].ready or states[job.id].state is State.RUNNING for job in startable)

    def _ancestors(self) -> Plan | None:
        """Return the plan with only this job and those before it, or None if they are many."""
        job_of = cache(self.cached_plan.job)

        def before(job_id: str) -> tuple[str, ...]:
            job = job_of(job_id) if job_of.cache_info().currsize <= _MOST_LOOKUPS else None
            return upstream(job) if job else ()

        ids = reach([self._id], before)
        if len(ids) > _MOST_LOOKUPS:
            return None
        jobs: tuple[Job, ...] = tuple(filter(None, map(job_of, ids)))
        if any(job.service or job.uses for job in jobs):
            return None
        return replace(self.head.plan, jobs=jobs, failure_streak=0)

    def _resolve(self, plan: Plan) -> RunState:
        context = RunContext(self._home, plan, self._run, self.machine, self._ref.retired)
        context.releasers = self.head.releasers
        inputs = context.read()
        own = reach([self._id] if self._id in context.by_id else (), lambda job: upstream(context.by_id[job]))
        context.observe(inputs, own)
        run_state = context.resolve(inputs)
        # Other tasks' states matter only where a job has no result, since its task may have ended.
        settled = all(
            each.finished or each.is_cut for job, each in run_state.job_states.items() if job != self._id
        )
        dag_run = None if settled or self._run.tester else context.experiment.dag_run(self._run.id)
        if dag_run is None:
            return run_state
        # This task has started, so it waits behind no other.
        others = {job: task for job, task in dag_run.tasks.items() if job != self._id}
        return context.resolve(context.read(DagRunSnapshot("", tasks=others)))

    def _is_open(self, reservation: str) -> bool:
        """Return whether the reservation still keeps its GPUs from this job.

        `airflow dags test` runs one task at a time, so there a reservation could only deadlock.
        """
        if self._run.tester is not None or not (self.job and self.job.gpus):
            return False
        return not all(self.run_state.job_states[job].ended for job in self.head.groups[reservation])
