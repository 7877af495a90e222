"""Does once, in the scheduler, what each task would otherwise do again after it is forked."""

from importlib import import_module

from airflow.sdk import DAG

from sweepflow.airflow.operators import JobOperator
from sweepflow.catalog.plans import PlanHeader
from sweepflow.catalog.registry import ExperimentRef
from sweepflow.plan import Job
from sweepflow.resources.capacity import usable
from sweepflow.store.grants import Heartbeat
from sweepflow.store.records import DagRunSnapshot, Record, Run
from sweepflow.util.codec import prepare

_MODULES = ("sweepflow.airflow.factory", "sweepflow.guard.stopping", "airflow.utils.docs", "jinja2.ext")


def preload() -> None:
    for module in _MODULES:
        import_module(module)
    prepare(PlanHeader, Job, ExperimentRef, Heartbeat, DagRunSnapshot, Record, Run)
    usable()
    JobOperator(task_id="first", dag=DAG("first", schedule=None), bash_command=":")
