"""Starts a run on the embedded Airflow, or joins the one that is going."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sweepflow.airflow.services.lifecycle import Services
from sweepflow.airflow.services.rest import Api, wait_until
from sweepflow.airflow.services.settings import stored_settings
from sweepflow.catalog.registry import Compiled, choose, experiment_ref
from sweepflow.errors import UsageError
from sweepflow.state.form import Form
from sweepflow.state.run import run_state_of
from sweepflow.store.experiment import Experiment, active_runs, is_active
from sweepflow.store.files import is_locked, locked
from sweepflow.store.home import Home
from sweepflow.store.records import Run, RunOptions

Say = Callable[[str], None]
_BEGIN_SECONDS = 600


@contextmanager
def visiting(home: Home, *, stay: bool) -> Iterator[None]:
    """Keep Airflow up for the block. The last `run` to leave it idle stops one that a run started."""
    services, visitors = Services(home), home.pids / ".visitors"
    try:
        with locked(visitors, shared=True):
            yield
    finally:
        with services.exclusively():
            if stay:
                services.keep_up()
            elif services.is_borrowed() and not is_locked(visitors) and not active_runs(home):
                services.stop()


def launch(home: Home, compiled: Compiled, request: RunOptions, say: Say) -> str:
    """Trigger a run, or find the one that is going, and return its id once it has begun."""
    services, plan = Services(home), compiled.plan
    experiment = Experiment(home, plan.name)
    services.require_managed()
    with experiment.launching():
        going = _going(experiment, compiled, request)
        if going is None:
            _choose(home, compiled, say)
        with services.exclusively():
            settings = services.start(say)
        say(settings.greeting(with_login=False))
        if going and _has_work(experiment, going):
            say(f"{plan.name} is already running, so this follows that run. It keeps its environment.")
            return going.id
        api = Api(settings)
        wait_until(
            lambda: not (going and is_active(experiment, going)) and not api.unfinished_runs(plan.name),
            _BEGIN_SECONDS,
            f"an earlier run of {plan.name} has not ended",
        )
        api.await_dag(plan.name, choose(home, compiled).plan)
        run_id = time.strftime("run_%Y-%m-%d_%H-%M-%S_") + os.urandom(2).hex()
        experiment.save_shell(run_id, os.environ)
        try:
            api.trigger(plan.name, run_id, Form.of(plan).fill(request))
            wait_until(
                lambda: experiment.run(run_id), _BEGIN_SECONDS, f"the run did not begin; see {home.logs}"
            )
        finally:
            if experiment.run(run_id) is None and api.run_state(plan.name, run_id) is None:
                experiment.forget_shell(run_id)
    return run_id


def _going(experiment: Experiment, compiled: Compiled, request: RunOptions) -> Run | None:
    """Return the run in progress. One with other settings is refused unless it has nothing left to do."""
    run, ref = experiment.latest_run(), experiment_ref(experiment.home, experiment.name)
    if run is None or ref is None or not is_active(experiment, run):
        return None
    if run.cluster:
        raise UsageError(
            f"{experiment.name} was submitted to {run.cluster.capitalize()}, and has not ended",
            f"wait for it, or `sweepflow cancel {experiment.name}`",
        )
    if run.tester is not None:
        raise UsageError(
            f"`airflow dags test` is running {experiment.name} (pid {run.tester})", "wait for it"
        )
    if not ref.shown:
        return None
    plain = not (request.only or request.where or request.order) and request.rehearse == run.request.rehearse
    same_request = plain or replace(request, stale=run.request.stale) == run.request
    if (ref.source != compiled.plan.source or not same_request) and _has_work(experiment, run):
        raise UsageError(
            f"{experiment.name} is already running, from {ref.source.path} and with other options",
            f"wait for it, or `sweepflow cancel {experiment.name}`; to change the run, edit its file",
        )
    return run


def _has_work(experiment: Experiment, run: Run) -> bool:
    ref, settings = experiment_ref(experiment.home, experiment.name), stored_settings(experiment.home)
    if ref is None or settings is None:
        return False
    run_state = run_state_of(experiment.home, ref, settings.find_machine(experiment.home), run)
    requests = run_state.inputs.requests
    return any(not each.ended and not requests[job].ending for job, each in run_state.job_states.items())


def _choose(home: Home, compiled: Compiled, say: Say) -> None:
    old = experiment_ref(home, compiled.plan.name)
    choose(home, compiled)
    if old and old.source.path != compiled.plan.source.path:
        say(f"{old.name} came from {old.source.path} until now, and keeps its job folders.")
