"""The forecast for the runs that are going, and why a job that has its turn has not started."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sweepflow.scheduler.policy import Queue, TimeSlot, explain, simulate
from sweepflow.scheduler.queue import as_it_is, queue_of
from sweepflow.state.run import RunState
from sweepflow.status.budgets import within_budgets
from sweepflow.store.grants import GrantStore, key_of
from sweepflow.store.home import Home
from sweepflow.store.liveness import TaskLock, service_report
from sweepflow.util.system_load import slowdown
from sweepflow.util.words import clock, count, span

SLOW_SECONDS = 60.0
_INSTANT_SECONDS = 0.1
_BUSY = 2.0
_FULL_BYTES = 1_000_000
# By the state of its task.
_STEPS = {
    None: "Airflow has not scheduled its task",
    "scheduled": "its task waits behind others that are starting",
    "queued": "no worker has taken its task",
    "running": "its task is still starting the job",
    "restarting": "its task's last try has not ended",
    "up_for_retry": "its task failed before the job began, and is tried again; the task's log says how",
}


def slow_starts(run_states: Sequence[RunState]) -> dict[str, str]:
    """Return each job that was granted its start a minute or more ago, by key, with the reason."""
    home, now = run_states[0].inputs.experiment.home, time.time()
    grant_store = GrantStore(home)
    since = grant_store.grants().since if grant_store.heartbeat() else {}
    late = {key: moment for key, moment in since.items() if now - moment >= SLOW_SECONDS}
    causes = list(obstacles(home)) if late else []
    reasons = {}
    for run_state in run_states:
        name = run_state.context.plan.name
        for job in (key.partition("/")[2] for key in late if key.startswith(key_of(name, ""))):
            if job in run_state.job_states and run_state.job_states[job].pending:
                granted = late[key_of(name, job)]
                step = _step(run_state, job, granted)
                reasons[key_of(name, job)] = "; ".join(
                    [f"has had its turn for {span(now - granted)}, but {step}", *causes]
                )
    return reasons


def obstacles(home: Home) -> Iterator[str]:
    """Yield what keeps Airflow from doing its work at the usual speed."""
    report = service_report(home)
    for service, trouble in report.troubles.items() if report else ():
        yield f"Airflow's {service} {trouble}"
    disk = os.statvfs(home.root)
    if disk.f_bavail * disk.f_frsize < _FULL_BYTES:
        yield f"the disk of {home.root} is full"
    if slowdown() >= _BUSY:
        cores = count(os.cpu_count() or 1, "core")
        yield f"the machine is busy, with a load of {os.getloadavg()[0]:.0f} on {cores}"


def _step(run_state: RunState, job: str, granted: float) -> str:
    lock = TaskLock(run_state.inputs.experiment.home, run_state.context.plan.name, job)
    if note := lock.note(since=granted):
        return f"its task's last try could not start it: {note}"
    task = run_state.inputs.task(job)
    return _STEPS.get(task.state, f"its task is {task.state}")


@dataclass(frozen=True)
class QueueForecast:
    """When each job of the queue should start and end, and why it waits."""

    now: float
    reasons: Mapping[str, str] = field(default_factory=dict)
    slots: Mapping[str, TimeSlot] = field(default_factory=dict)
    slow_starts: Mapping[str, str] = field(default_factory=dict)
    # For a reader who may be in another time zone, reasons name no time of day.
    remote: bool = False

    def at(self, moment: float) -> str:
        """Return a time in words, such as "about 14:30". Behind an overdue job, none can be named."""
        if moment <= self.now + _INSTANT_SECONDS:
            return "at any moment"
        return f"in about {span(moment - self.now)}" if self.remote else f"about {clock(moment, self.now)}"

    def until(self, moment: float) -> str:
        """Return an end time in words, such as "until about 14:30"."""
        if self.remote:
            return f"about {span(moment - self.now)} left"
        return f"until about {clock(moment, self.now)}"


def is_going(run_state: RunState) -> bool:
    return run_state.inputs.active


def expected_queue(run_states: Sequence[RunState], now: float) -> tuple[Queue, dict[str, str]]:
    """Return the jobs that are expected to run, and why each job waits, by key. `now` is in hours."""
    home, machine = run_states[0].inputs.experiment.home, run_states[0].context.machine
    queue = as_it_is(queue_of(run_states, machine, hopeful=True), home, machine)
    queue, left_out = within_budgets(queue, run_states, now)
    return queue, explain(queue, now) | left_out


def forecast_queue(run_states: Sequence[RunState]) -> QueueForecast:
    """Simulate the runs that share the queue, and return the forecast."""
    now = time.time()
    queue, reasons = expected_queue(run_states, now / 3600)
    slots = {slot.key: slot for slot in simulate(queue, now / 3600).slots}
    return QueueForecast(now, reasons, slots, slow_starts(run_states))
