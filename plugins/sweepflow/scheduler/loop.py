"""The queue's loop: which jobs may start now, on which GPUs and node, and which are next."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sweepflow.catalog.registry import ExperimentRef
from sweepflow.errors import SweepflowError
from sweepflow.guard.recovery import NodeMonitor, Recoveries
from sweepflow.plan import Allocation
from sweepflow.resources.leases import Leases
from sweepflow.resources.nodes import NodeRegistry
from sweepflow.scheduler.optimizer import OrderOptimizer
from sweepflow.scheduler.policy import OURS, Queue, QueuedJob, decide, simulate, stops
from sweepflow.scheduler.pruning import TrialWatcher
from sweepflow.scheduler.queue import as_it_is, now_hours, queue_of
from sweepflow.scheduler.sharing.turns import Turns
from sweepflow.state.run import RunContext, RunState
from sweepflow.store.files import undamaged
from sweepflow.store.folder import journal_of
from sweepflow.store.grants import Grant, Grants, GrantStore, key_of
from sweepflow.store.home import Home
from sweepflow.store.records import DagRunSnapshot
from sweepflow.store.wakeup import DirWatcher, wake

_log = logging.getLogger("sweepflow.dispatcher")
_WATCH_SECONDS = 0.1
_IDLE_WATCH_SECONDS = 1.0
_TRIAL_SECONDS = 0.25
# How long before a GPU is expected free its next task is started, and how far past that we keep hoping.
_LEAD_HOURS = 5 / 3600
_OVERDUE_HOURS = 15 / 3600


class JobStarter:
    """Tells the loop the limits of whatever starts the granted jobs. This one has none."""

    def why_not_startable(self, key: str, run_state: RunState) -> str | None:
        """Return why the job could not use a grant now, so that no GPU is set aside for it."""
        return None

    def note_decision(self, queue: Queue, granted: Mapping[str, Grant]) -> None:
        """Take note of a decision. It is called within the queue's turn."""

    def pace(
        self, granted: Mapping[str, Grant], staged: Sequence[str], run_states: Sequence[RunState]
    ) -> tuple[Mapping[str, Grant], Sequence[str]]:
        """Return the granted and the staged jobs to start now. The rest keep their GPUs and wait."""
        return granted, staged


class OrphanReaper:
    """Recovers running jobs whose guard or worker node is gone."""

    def __init__(self) -> None:
        self._node_monitor = NodeMonitor()
        self._recoveries = Recoveries()

    def check(self, run_state: RunState) -> None:
        for job, attempt in run_state.running.items():
            folder = run_state.inputs.experiment.folder(job)
            if attempt.node:
                self._node_monitor.check(folder, run_state.context.by_id[job], attempt)
            elif not attempt.ticket and self._recoveries.is_due(folder):
                self._recoveries.start(folder, run_state.context.by_id[job])


@dataclass(frozen=True)
class LiveRun:
    ref: ExperimentRef
    context: RunContext
    # None for a run that Airflow has no part in.
    dag_run: DagRunSnapshot | None = None


@dataclass(frozen=True)
class Decision:
    """What the policy decided for one run."""

    run_state: RunState
    running: frozenset[str]
    # Where each job runs or may start, except on nodes that are away. None with the policy switched off.
    placed: Mapping[str, Allocation] | None
    staged: frozenset[str] = frozenset()
    # Those of the placed that share a GPU with another, which stands for it in Airflow's pool.
    sharing: frozenset[str] = frozenset()


class SchedulerLoop:
    """Applies the policy to the live runs, and publishes its grants. Without `admits` it only watches."""

    def __init__(self, home: Home, starter: JobStarter, *, admits: bool) -> None:
        self._home = home
        self._starter = starter
        self._admits = admits
        self._grant_store = GrantStore(home)
        self._optimizer = OrderOptimizer()
        self._reaper = OrphanReaper()
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._lives: list[LiveRun] = []
        self._grants: Grants | None = None
        self._turns: Turns | None = None

    def serve(self) -> None:
        """Decide the moment that a job ends, without waiting for the database."""
        watcher = DirWatcher()
        while True:
            turns = self._turns
            if any(live.context.records.has_news() for live in self._lives) or (turns and turns.has_news()):
                self._decide_quietly()
            for live in self._lives:
                watcher.on_append(journal_of(live.context.experiment.path))
            if turns:
                watcher.on_replace(turns.file.path)
            watcher.wait(_WATCH_SECONDS if self._lives else _IDLE_WATCH_SECONDS)

    def watch_trials(self) -> None:
        """Prune the live runs' trials. Reading their metrics can be slow, so this needs its own thread."""
        watchers: dict[RunContext, TrialWatcher] = {}
        while True:
            contexts = [live.context for live in self._lives if live.context.plan.searches]
            watchers = {each: watchers.get(each) or TrialWatcher.of(each) for each in contexts}
            for watcher in watchers.values():
                try:
                    watcher.check()
                except (OSError, SweepflowError) as error:
                    _log.warning("The trials will be looked at again: %s", error)
                    time.sleep(_IDLE_WATCH_SECONDS)
            time.sleep(_TRIAL_SECONDS if watchers else _IDLE_WATCH_SECONDS)

    def decide_on(self, lives: list[LiveRun]) -> dict[tuple[str, str], Decision]:
        """Take these as the live runs, and return the decision for each, by experiment and run."""

        def observed(live: LiveRun) -> LiveRun:
            live.context.observe(inputs := live.context.read(live.dag_run))
            live.context.pace.look(inputs.record, inputs.env)
            return live

        with self._lock:
            self._lives = undamaged(observed, lives)
            run_states, queue, granted = self._grant()
            self._changed.clear()
            if self._admits:
                self._optimizer.consider(run_states)
            # A task cannot be started early while it is not known on which node.
            staged = self._next_up(queue, granted) if queue and not queue.nodes else ()
            self._publish(Grants(granted, staged))
            for run_state in run_states:
                self._reaper.check(run_state)
            starting, coming = self._starter.pace(granted, staged, run_states)
            reachable = (
                {"", *(node.name for node in NodeRegistry(self._home).present())} if run_states else set()
            )
            sharing = _beside_another(queue, starting) if queue else set()
            return {
                (each.context.plan.name, each.inputs.run.id): self._decision(
                    each, starting, coming, reachable, sharing
                )
                for each in run_states
            }

    def await_change(self, seconds: float) -> bool:
        return self._changed.wait(seconds)

    def _decide_quietly(self) -> None:
        try:
            with self._lock:
                self._grant()
            self._changed.set()
            wake(self._home)
        except (OSError, SweepflowError) as error:
            _log.warning("The dispatcher will try again: %s", error)
            time.sleep(1)

    def _grant(self) -> tuple[list[RunState], Queue | None, Mapping[str, Grant]]:
        if not self._admits or not self._lives:
            if self._turns:
                self._turns.leave()
            self._turns = None
            self._publish(Grants())
            return self._run_states(), None, {}
        with self._grant_store.turn():
            run_states = self._run_states()
            by_name = {run_state.context.plan.name: run_state for run_state in run_states}
            machine = run_states[0].context.machine
            queue = queue_of(run_states, machine)
            entries = tuple(self._if_startable(entry, by_name[entry.experiment]) for entry in queue.entries)
            before = self._grants.granted if self._grants else {}
            promised = {key: grant.node for key, grant in before.items() if grant.node}
            turns = self._turns = self._turns or Turns(Leases(self._home, machine))
            turns.leases = Leases(self._home, machine)
            queue = as_it_is(replace(queue, entries=entries, promised=promised), self._home, machine, turns)
            granted, now = {}, now_hours()
            for start in decide(queue, now):
                name, _, job = start.key.partition("/")
                last = by_name[name].inputs.record(job).last
                granted[start.key] = Grant.of(start.allocation, last.token if last else "")
            for stop in stops(queue, now):
                name, _, job = stop.key.partition("/")
                folder = by_name[name].inputs.experiment.folder(job)
                folder.ask_to_stop(by_name[name].running[job], stop.why, stop.detail)
            self._starter.note_decision(queue, granted)
            self._publish(Grants(granted, self._grants.staged if self._grants else ()))
        turns.publish(queue)
        return run_states, queue, granted

    def _run_states(self) -> list[RunState]:
        return [live.context.resolve(live.context.read(live.dag_run)) for live in self._lives]

    def _if_startable(self, entry: QueuedJob, run_state: RunState) -> QueuedJob:
        reason = self._starter.why_not_startable(entry.key, run_state)
        if reason is None and not self._optimizer.is_ready(run_state):
            reason = "the order is being worked out"
        return replace(entry, paused=reason) if reason else entry

    def _next_up(self, queue: Queue, granted: Mapping[str, Grant]) -> tuple[str, ...]:
        now = now_hours()

        def without_false_hope(entry: QueuedJob) -> QueuedJob:
            running = queue.running.get(entry.key)
            long_overdue = running and now > running.since + entry.hours + _OVERDUE_HOURS
            return replace(entry, hours=now - running.since + 1) if running and long_overdue else entry

        queue = replace(queue, entries=tuple(map(without_false_hope, queue.entries)))
        slots = simulate(queue, now, until=now + _LEAD_HOURS).slots
        ours = {entry.key for entry in queue.entries if entry.owner == OURS} - queue.running.keys()
        coming = [slot.key for slot in slots if slot.key in ours and slot.key not in granted]
        return tuple(sorted(coming[: len(queue.gpus)]))

    def _publish(self, grants: Grants) -> None:
        before = (self._grants or self._grant_store.grants()).since
        grants = replace(grants, since={key: before.get(key, time.time()) for key in grants.granted})
        if grants != self._grants:
            self._grant_store.save_grants(grants)
            self._grants = grants

    def _decision(
        self,
        run_state: RunState,
        granted: Mapping[str, Grant],
        staged: Sequence[str],
        reachable: set[str],
        sharing: set[str],
    ) -> Decision:
        prefix = key_of(run_state.context.plan.name, "")
        placed = {
            job: Allocation(attempt.gpus, attempt.node, attempt.share)
            for job, attempt in run_state.running.items()
            if attempt.node in reachable and not attempt.ticket
        }
        placed |= {
            key.removeprefix(prefix): grant.allocation
            for key, grant in granted.items()
            if key.startswith(prefix)
        }
        coming = frozenset(key.removeprefix(prefix) for key in staged if key.startswith(prefix))
        beside = frozenset(key.removeprefix(prefix) for key in sharing if key.startswith(prefix))
        running = frozenset(run_state.running)
        return Decision(run_state, running, placed if self._admits else None, coming, beside)


def _beside_another(queue: Queue, granted: Mapping[str, Grant]) -> set[str]:
    """Return our jobs on a shared GPU, except the first on each."""
    ours = {entry.key for entry in queue.entries if entry.owner == OURS}
    running = sorted((each.since, key, each.allocation) for key, each in queue.running.items() if key in ours)
    placed = {key: allocation for _, key, allocation in running} | {
        k: g.allocation for k, g in granted.items()
    }
    shared = {key: allocation.gpus for key, allocation in placed.items() if allocation.share}
    return shared.keys() - {gpus: key for key, gpus in reversed(shared.items())}.values()
