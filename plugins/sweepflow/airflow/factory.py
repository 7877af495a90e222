"""Builds a DAG from each plan: one task for each job, and a task group for each matrix."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from airflow.sdk import DAG, TaskGroup, TriggerRule, get_parsing_context

from sweepflow.airflow import compat, pools
from sweepflow.airflow.operators import JobOperator, VerdictOperator
from sweepflow.airflow.presentation import dag_description, dag_doc, form_params
from sweepflow.catalog.refresh import Catalog
from sweepflow.catalog.registry import (
    ExperimentRef,
    experiment_folders,
    experiment_ref,
    experiment_refs,
    note_parse,
)
from sweepflow.errors import SweepflowError
from sweepflow.plan import VERDICT, Job, Plan
from sweepflow.resources.inventory import find_machine
from sweepflow.search.order import start_order
from sweepflow.state.graph import downstream, reach, upstream
from sweepflow.store.files import undamaged
from sweepflow.store.grants import dispatcher_is_on
from sweepflow.store.home import Home
from sweepflow.store.records import AIRFLOW_RETRIES

__all__ = ["load_dags", "raise_for_broken_files"]

_TOP_WEIGHT = 1_000_000
_RETRY_DELAY = timedelta(seconds=1)


class BrokenExperiments(SweepflowError):
    """Some experiment files give no plan. Each goes on with its last good one until it is fixed."""


def load_dags() -> dict[str, DAG]:
    """Return every experiment's DAG, by id. For a task that is starting, only that task is built."""
    home, context = Home.current(), get_parsing_context()
    if context.dag_id and context.task_id:
        ref = experiment_ref(home, context.dag_id)
        return {ref.name: _lone_task(home, ref, context.task_id)} if ref else {}
    note_parse(home, "sweepflow_dags")
    Catalog(home, experiment_folders()).refresh()
    shown = (ref for ref in experiment_refs(home) if ref.shown)
    return {dag.dag_id: dag for dag in undamaged(partial(_whole, home), shown)}


def raise_for_broken_files() -> None:
    note_parse(home := Home.current(), "sweepflow_errors")
    if errors := Catalog(home, experiment_folders()).refresh():
        raise BrokenExperiments("\n" + "\n".join(errors))


def _lone_task(home: Home, ref: ExperimentRef, task_id: str) -> DAG:
    """Return a DAG of one task. No experiment file is read, so one that is briefly broken fails no task."""
    dag = DAG(ref.name, schedule=None)
    if task_id == VERDICT:
        VerdictOperator(task_id=VERDICT, dag=dag, on_worker=True, retries=AIRFLOW_RETRIES)
    else:
        job = ref.cached_plan(home).job(task_id)
        JobOperator(
            task_id=task_id,
            dag=dag,
            bash_command=job.command if job else ":",
            on_worker=True,
            retries=AIRFLOW_RETRIES,
            retry_delay=_RETRY_DELAY,
        )
    return dag


def _whole(home: Home, ref: ExperimentRef) -> DAG:
    plan = ref.cached_plan(home).plan()
    jobs = tuple(start_order(plan, (*plan.jobs, *ref.retired)))
    direct = not dispatcher_is_on()
    dag = DAG(
        plan.name,
        schedule=None,
        description=dag_description(plan, ref),
        doc_md=dag_doc(plan, ref),
        tags={"sweepflow"},
        max_active_runs=1,
        max_active_tasks=(plan.max_parallel if direct else None) or len(jobs) + 1,
        is_paused_upon_creation=False,
        rerun_with_latest_version=True,
    )
    place = (
        partial(pools.place_without_dispatcher, plan=plan, machine=find_machine()) if direct else pools.parked
    )
    lenient = _lenient(plan)
    tasks = _tasks(dag, jobs, place, lenient)
    for job in jobs:
        compat.link([tasks[before] for before in upstream(job)], tasks[job.id])
    if lenient or _needs_verdict(plan):
        followed = {before for job in jobs for before in upstream(job)}
        verdict = VerdictOperator(
            task_id=VERDICT,
            dag=dag,
            trigger_rule=TriggerRule.ALL_DONE,
            retries=AIRFLOW_RETRIES,
            retry_delay=_RETRY_DELAY,
        )
        compat.link([task for job, task in tasks.items() if job not in followed], verdict)
    compat.set_params(dag, form_params(plan))
    return dag


def _tasks(
    dag: DAG, jobs: tuple[Job, ...], place: Callable[[Job], pools.TaskPlacement], lenient: set[str]
) -> dict[str, JobOperator]:
    groups = _groups(dag, jobs)
    rank = {job.id: rank for rank, job in enumerate(sorted(jobs, key=lambda job: job.priority))}
    return {
        job.id: JobOperator(
            task_id=job.id,
            dag=dag,
            task_group=groups.get(job.name),
            bash_command=job.command,
            pool=place(job).pool,
            pool_slots=place(job).slots,
            priority_weight=_TOP_WEIGHT - rank[job.id],
            weight_rule="absolute",
            trigger_rule=TriggerRule.ALL_DONE if job.id in lenient else TriggerRule.ALL_SUCCESS,
            retries=AIRFLOW_RETRIES,
            retry_delay=_RETRY_DELAY,
        )
        for job in jobs
    }


def _groups(dag: DAG, jobs: tuple[Job, ...]) -> dict[str, TaskGroup]:
    """Return a task group for each matrix. Its id must be no task's, and allows fewer characters."""
    sizes, taken, groups = Counter(job.name for job in jobs), {job.id for job in jobs}, {}
    for name in dict.fromkeys(job.name for job in jobs if job.axes or sizes[job.name] > 1):
        group_id = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:150]
        while group_id in taken:
            group_id += "_jobs"
        taken.add(group_id)
        groups[name] = TaskGroup(group_id, dag=dag, prefix_group_id=False, group_display_name=name)
    return groups


def _lenient(plan: Plan) -> set[str]:
    """Return the jobs whose tasks start however those before them ended. They then refuse if they must."""
    followers = downstream(plan)
    budgeted = {name for name, search in plan.searches.items() if search.budget is not None}
    # A trial beyond its budget is skipped, and Airflow would skip all that follows it.
    trials = (job.id for job in plan.jobs if job.name in budgeted)
    behind_trials = reach((each for job in trials for each in followers[job]), followers.__getitem__)
    return behind_trials | {
        job.id
        for job in plan.jobs
        if job.after
        or any(gate.producers for gate in job.gates)
        or any(plan.by_id[need].allow_failure for need in job.needs)
    }


def _needs_verdict(plan: Plan) -> bool:
    """Return whether the DAG needs a last task that decides the run's state."""
    # Airflow takes a run's state from its last tasks, which can hide a failure or show an allowed one.
    announces_end = any("end" in notify.events for notify in plan.notify)
    return announces_end or any(job.allow_failure for job in plan.jobs)
