"""Starts the dispatcher beside the scheduler, records tasks marked as successes, and adds the board."""

import os
import sys
from typing import Any

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

from sweepflow import web
from sweepflow.airflow.middleware import WriteMiddleware
from sweepflow.guard.environment import SERVICE_VARIABLE
from sweepflow.store.experiment import Experiment
from sweepflow.store.grants import GrantStore, Heartbeat, dispatcher_is_on
from sweepflow.store.home import Home


class _Listener:
    @hookimpl
    def on_starting(self, component: object) -> None:
        """Prepare a scheduler or a DAG processor, and start the dispatcher beside the scheduler."""
        # Every Airflow process fires this, and at this point `component` does not say which it is.
        if type(component).__name__ != "Job" or not {"scheduler", "dag-processor"} & set(sys.argv[1:2]):
            return
        from sweepflow.airflow.preload import preload

        preload()
        if sys.argv[1] == "scheduler":
            if SERVICE_VARIABLE in os.environ:
                from sweepflow.airflow.compat import end_other_schedulers

                # We start a home's scheduler only once the last one's processes are gone.
                end_other_schedulers()
            # Until the dispatcher has started, its last grants hold.
            GrantStore(Home.current()).save_heartbeat(Heartbeat(dispatcher_is_on(), reads_requests=True))
            from sweepflow.airflow.dispatcher import start_beside

            start_beside()

    @hookimpl
    def on_task_instance_success(self, previous_state: object, task_instance: Any) -> None:
        """Accept the job of a task that a person marked. Only such a call has no previous state."""
        if previous_state is not None:
            return
        from sweepflow.catalog.registry import experiment_ref
        from sweepflow.state.actions import accept

        experiment = Experiment(Home.current(), task_instance.dag_id)
        if ref := experiment_ref(experiment.home, experiment.name):
            run = experiment.run(task_instance.run_id)
            plan = ref.cached_plan(experiment.home).with_params(run.request.params if run else {})
            if job := plan.job(task_instance.task_id):
                accept(experiment.of(run), task_instance.run_id, job)


class SweepflowPlugin(AirflowPlugin):
    name = "sweepflow"
    listeners = [_Listener()]  # noqa: RUF012
    fastapi_apps = web.apps()
    fastapi_root_middlewares = [{"name": "sweepflow", "middleware": WriteMiddleware}]  # noqa: RUF012
    external_views = web.views()
