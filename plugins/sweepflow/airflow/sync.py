"""The dispatcher's link to Airflow: it reads runs and tasks, and moves tasks between pools."""

import logging
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from sweepflow.airflow import compat, placement
from sweepflow.airflow.clears import MarkRecorder, TaskRow, record_clears
from sweepflow.airflow.compat import RunRow
from sweepflow.airflow.notes import NoteWriter, write_notes
from sweepflow.airflow.placement import moves
from sweepflow.airflow.pools import pools_for
from sweepflow.airflow.staging import to_schedule
from sweepflow.catalog.refresh import Catalog
from sweepflow.catalog.registry import (
    ExperimentRef,
    experiment_folders,
    experiment_refs,
    repeat_wake,
    wake_airflow,
)
from sweepflow.errors import RecordError, SweepflowError
from sweepflow.plan import Plan
from sweepflow.resources.inventory import Machine, find_machine, together
from sweepflow.resources.leasefiles import keep_folder
from sweepflow.resources.nodes import NodeRegistry
from sweepflow.scheduler.loop import Decision, LiveRun, SchedulerLoop
from sweepflow.state import actions
from sweepflow.state.opening import open_run
from sweepflow.state.run import RunContext, RunState
from sweepflow.store.experiment import Experiment, is_active
from sweepflow.store.files import lock_if_free, undamaged
from sweepflow.store.grants import GrantStore
from sweepflow.store.home import Home
from sweepflow.store.liveness import TaskLock
from sweepflow.store.records import AIRFLOW_RETRIES, DagRunSnapshot, Run, TaskSnapshot
from sweepflow.store.requests import add_request
from sweepflow.store.snapshots import join_run
from sweepflow.store.wakeup import Sleeper, wake
from sweepflow.util.system_load import slowdown

# A task takes its lock a moment after its start, and gives it up a moment before its end.
_SILENT_SECONDS = 30.0
_MOST_SLOWDOWN = 10.0

_log = logging.getLogger("sweepflow.dispatcher")
_POLL_SECONDS = 0.1
# The longest between two rounds while nothing happens, with a run going and with none.
_QUIET_SECONDS, _IDLE_SECONDS = 0.5, 5.0
_MACHINE_SECONDS, _IDLE_MACHINE_SECONDS = 5.0, 60.0
_CATALOG_SECONDS = 1.0
# After a lost database, `up` triggers the runs that were going again. They are not given up before.
_RETRIGGER_SECONDS = 120.0
# When a job has ended, the next one's start gets the CPU first.
_HAND_OVER_SECONDS = 0.02
# On a large plan, rest this many times as long as a round took.
_REST_FACTOR = 4


def expire_lost_tasks(home: Home, dag_ids: Collection[str]) -> None:
    """Have the scheduler give up each silent task that does not hold its lock. One that does is only slow."""
    seconds = _SILENT_SECONDS * min(slowdown(), _MOST_SLOWDOWN)
    for dag_id, task_id in compat.silent_tasks(dag_ids, seconds):
        if not TaskLock(home, dag_id, task_id).is_held():
            _log.warning("The process of %s of %s is gone, so the task is tried again", task_id, dag_id)
            compat.expire(dag_id, task_id, seconds)


class AirflowSync:
    def __init__(self, home: Home, machine: Machine, loop: SchedulerLoop) -> None:
        self._home, self._machine, self._loop = home, machine, loop
        self._catalog = Catalog(home, experiment_folders(), upgrade=True)
        self._refs: dict[str, ExperimentRef] = {}
        self._errors: list[str] | None = None
        self._catalog_read = 0.0
        self._lives: dict[str, LiveRun] = {}
        self._pools: Mapping[str, tuple[int, str]] = {}
        self._plans: list[Plan] = []
        self._revived: dict[str, tuple[str, set[TaskRow]]] = {}
        self._marks = MarkRecorder(compat.was_marked, compat.take_back)
        self._notes = NoteWriter()
        self._saved: dict[str, tuple[str, DagRunSnapshot]] = {}
        self._machine_read = time.monotonic()
        self._complaints: deque[str] = deque(maxlen=8)
        self._began = time.monotonic()

    def serve(self) -> None:
        grant_store, sleeper = GrantStore(self._home), Sleeper(self._home)
        while True:
            began = time.thread_time()
            try:
                self._round()
            except (compat.DatabaseError, OSError, SweepflowError) as error:
                self._complain(error)
            with suppress(OSError):
                grant_store.beat()
            time.sleep((time.thread_time() - began) * _REST_FACTOR)
            sleeper.sleep(_QUIET_SECONDS if self._lives else _IDLE_SECONDS)
            if self._loop.await_change(_POLL_SECONDS):
                time.sleep(_HAND_OVER_SECONDS)

    def _round(self) -> None:
        housekeeping = time.monotonic() - self._catalog_read > _CATALOG_SECONDS
        if time.monotonic() - self._machine_read > (
            _MACHINE_SECONDS if self._lives else _IDLE_MACHINE_SECONDS
        ):
            self._read_machine()
            expire_lost_tasks(self._home, self._lives)
        if housekeeping:
            self._read_catalog()
        rows, lives = {}, {}
        for run in compat.running_runs(self._refs):
            tasks = compat.tasks_of(run.dag_id, run.run_id)
            try:
                if live := self._observe(run, tasks):
                    rows[run.dag_id], lives[run.dag_id] = tasks, live
            except SweepflowError as error:
                self._complain(error)
        for name in (self._refs if housekeeping else self._lives).keys() - lives.keys():
            try:
                self._close(name)
            except RecordError as error:
                self._complain(error)
        self._lives = lives
        decisions = self._loop.decide_on(list(lives.values()))
        for name, live in lives.items():
            decision = decisions.get((name, live.context.run.id))
            # After a mark the decision is out of date, and the next round makes a new one.
            if decision and (self._heed(decision.run_state, rows[name]) or _apply(decision, rows[name])):
                wake(self._home)
        self._notes.update([decision.run_state for decision in decisions.values()], self._refs)

    def _heed(self, run_state: RunState, tasks: list[TaskRow]) -> bool:
        """Record the marks, and stop what must stop. Return whether a mark or a mistaken end was found."""
        changed = self._marks.record(run_state, tasks)
        actions.enforce_stops(run_state)
        return changed

    def _read_machine(self) -> None:
        """Follow a driver that fails or returns, and a GPU that is lost."""
        self._machine_read = time.monotonic()
        keep_folder()
        try:
            self._machine = find_machine(home=self._home)
        except SweepflowError as error:
            self._complain(error)

    def _read_catalog(self) -> None:
        errors = self._catalog.refresh()
        self._catalog.upgrade = False
        if errors != self._errors:
            wake_airflow(self._home)
        repeat_wake(self._home)
        known = {ref.name: ref for ref in experiment_refs(self._home) if ref.shown}
        if known != self._refs or self._errors is None:
            self._plans = undamaged(lambda ref: ref.cached_plan(self._home).head().plan, known.values())
            self._pools = {}
        self._fit_pools()
        self._refs, self._errors, self._catalog_read = known, errors, time.monotonic()

    def _fit_pools(self) -> None:
        """Make the pools match the machine and the plans. With workers, only present nodes count."""
        present = self._machine
        if present.kind == "workers":
            node_registry = NodeRegistry(self._home)
            self._machine, present = together(node_registry.known()), together(node_registry.present())
        if (pools := pools_for(present, self._plans)) != self._pools:
            compat.make_pools(pools)
            self._pools = pools

    def _observe(self, row: RunRow, tasks: list[TaskRow]) -> LiveRun | None:
        ref, before = self._refs[row.dag_id], self._lives.get(row.dag_id)
        if before and before.context.run.id != row.run_id:
            before = None
        if before and before.ref == ref and before.context.machine == self._machine:
            context = before.context
        elif run := before.context.run if before else self._open(row):
            context = self._context(run, ref, before)
        else:
            return None
        _record_clears(context.experiment, context.run, tasks)
        dag_run = _dag_run(row, tasks)
        if before is None or dag_run != before.dag_run:
            wake(self._home)
        if before is None or self._saved.get(row.dag_id) != (row.run_id, dag_run):
            try:
                context.experiment.save_dag_run(row.run_id, dag_run)
                self._saved[row.dag_id] = row.run_id, dag_run
            except OSError as error:
                # On a full disk, stops and the other experiments must still be seen to.
                self._complain(error)
        return LiveRun(ref, context, dag_run)

    def _open(self, row: RunRow) -> Run | None:
        experiment, ref = Experiment(self._home, row.dag_id), self._refs[row.dag_id]
        known = experiment.run(row.run_id)
        if row.user == "dag_test" and (known is None or known.tester is not None):
            if known is None or is_active(experiment, known):
                return None
            # The test was interrupted. Left running, its run would keep every other from starting.
            jobs = ref.cached_plan(self._home).plan().by_id
            add_request(experiment.of(known), known.id, "cancel", jobs, "`airflow dags test` has ended")
            experiment.save_run(replace(known, tester=None))
        self._close(row.dag_id, unless=row.run_id)
        self._read_machine()
        # `run` may have chosen another source a moment ago.
        ref = self._refs[row.dag_id] = self._catalog.refresh_one(ref)
        self._errors = None
        run = open_run(self._home, ref, row.run_id, row.conf or {})
        experiment.save_run(run)
        return run

    def _context(self, run: Run, ref: ExperimentRef, before: LiveRun | None) -> RunContext:
        try:
            context = RunContext.of(self._home, self._refs[ref.name], run, self._machine)
            if before and context.plan.snapshot and not run.request.rehearse:
                join_run(context.experiment, run.id, context.plan.snapshot, context.plan.by_id)
        except SweepflowError as error:
            if before is None:
                raise
            self._complain(error)
            return before.context
        return context

    def _close(self, name: str, unless: str | None = None) -> None:
        """Take the last look at a run that Airflow has ended, or has lost."""
        experiment, live = Experiment(self._home, name), self._lives.get(name)
        run = live.context.run if live else experiment.latest_run()
        if run is None or run.id == unless or not run.is_scheduled or not is_active(experiment, run):
            return
        with lock_if_free(experiment.closing_lock) as held:
            row, tasks = compat.one_run(name, run.id), compat.tasks_of(name, run.id)
            if row and (row.state in ("queued", "running") or self._revive(row, tasks)):
                return
            if row is None and live is None and time.monotonic() - self._began < _RETRIGGER_SECONDS:
                return
            if name in self._refs and self._has_last_word(run, self._refs[name], row, tasks):
                return
            if held:
                experiment.forget_shell(run.id)
                experiment.save_dag_run(run.id, _dag_run(row, tasks) if row else DagRunSnapshot("lost"))

    def _has_last_word(self, run: Run, ref: ExperimentRef, row: RunRow | None, tasks: list[TaskRow]) -> bool:
        """Act on what ended the run. Return whether that changed anything, so that it is looked at again."""
        try:
            context = RunContext.of(self._home, ref, run, self._machine)
            _record_clears(context.experiment, run, tasks)
            run_state = context.resolve(context.read(_dag_run(row, tasks) if row else None))
        except SweepflowError as error:
            self._complain(error)
            return False
        if row is None and compat.was_deleted(ref.name, run.id, run.started):
            unended = [job for job, state in run_state.job_states.items() if not state.ended]
            actions.cancel(context.experiment, run.id, unended, "its run was deleted in Airflow")
        write_notes(run_state, ref, {})
        return self._heed(run_state, tasks)

    def _revive(self, row: RunRow, tasks: list[TaskRow]) -> bool:
        """Queue an ended run again if it has a cleared task, and return whether it did."""
        # The scheduler may end a run on what it read just before a task was cleared.
        cleared = {each for each in tasks if each.state is None and each.max_tries > AIRFLOW_RETRIES}
        # Once only: a run that ends again on the same tasks has another reason.
        if not cleared or self._revived.get(row.dag_id) == (row.run_id, cleared):
            return False
        compat.queue_again(row)
        self._revived[row.dag_id] = row.run_id, cleared
        return True

    def _complain(self, error: Exception) -> None:
        if str(error) not in self._complaints:
            self._complaints.append(str(error))
            _log.warning("The dispatcher will try again: %s", error)


def _apply(decision: Decision, tasks: list[TaskRow]) -> bool:
    """Write the decision to Airflow's tables, and return whether that changed anything."""
    name, run_id = decision.run_state.context.plan.name, decision.run_state.inputs.run.id
    if ended := placement.endable(decision.run_state, tasks):
        compat.end(name, run_id, ended)
    rest = [task for task in tasks if task.task_id not in ended]
    moved = [compat.move(name, run_id, task, place) for task, place in moves(decision, rest)]
    scheduled = [compat.schedule(name, run_id, task) for task in to_schedule(decision, rest)]
    return bool(ended) or any(moved) or any(scheduled)


def _record_clears(experiment: Experiment, run: Run, tasks: Iterable[TaskRow]) -> None:
    max_tries = {task.task_id: task.max_tries_after_clear for task in tasks}
    record_clears(experiment, run.id, {job: n for job, n in max_tries.items() if n > AIRFLOW_RETRIES})


def _dag_run(run: RunRow, tasks: Iterable[TaskRow]) -> DagRunSnapshot:
    return DagRunSnapshot(run.state, run.paused, {task.task_id: TaskSnapshot(task.state) for task in tasks})
