"""Each job's metrics, or the reason why they do not count."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from sweepflow.metrics import Readings, Source, Unreadable, metrics_files, read_metrics
from sweepflow.plan import Job
from sweepflow.report.model import Result
from sweepflow.search.trials import with_values
from sweepflow.state.graph import upstream
from sweepflow.state.run import RunState
from sweepflow.state.staleness import why_changed
from sweepflow.status.jobs import JobStatus, job_statuses
from sweepflow.store.outputs import TRAINER_STATE, check_output
from sweepflow.store.trainer_states import states_root


def stale_sources(run_state: RunState) -> dict[str, Job]:
    """Map each job that was made from a result that has changed to the job that changed."""
    inputs, by_id = run_state.inputs, run_state.context.by_id

    has_changed = cache(lambda job: _has_changed(run_state, by_id[job]))
    sources: dict[str, Job] = {}
    for job in run_state.context.in_order:
        last = inputs.record(job.id).last
        for before in (each for each in upstream(job) if last and last.used.get(each) and each in by_id):
            if before in sources or has_changed(before):
                sources[job.id] = sources.get(before, by_id[before])
                break
    return sources


def gather(
    run_state: RunState, *, include_stale: bool = False, asked: Iterable[str] = ()
) -> dict[str, list[Result]]:
    """Return each entry's results. A setting such as `lr` is a metric if it is `asked` for or has a goal.

    One that gives no sign of having metrics, such as a download, brings only its failures. So does a service.
    """
    entries: dict[str, list[Result]] = {}
    measured = set()
    plan = with_values(run_state.context.plan, run_state.inputs.experiment)
    named = {*plan.goals, *(re.sub(":(min|max)$", "", term) for term in asked)}
    named |= {search.metric for search in plan.searches.values()}
    for job, status in zip(plan.jobs, job_statuses(run_state), strict=False):
        if job.service and status.state != "failed":
            continue
        files, entry = metrics_files(job, Path(status.dir)), entry_of(job)
        # A job that has only lost an output, such as its checkpoint, has the numbers that it always had.
        stale = status.state == "stale" and _has_changed(run_state, job)
        if status.state == "pruned":
            result = Result(job, "pruned", status.state, status.reason, _curves_so_far(files, status))
        elif stale and not include_stale:
            result = Result(job, "stale", status.state, status.reason)
        elif (result := _result(job, status, files, named)).kind == "done" and stale:
            result = replace(result, reason=status.reason, stale=True)
        elif result.kind == "done" and status.state == "stale" and _lost_its_end(job, status, files):
            result = Result(job, "missing", status.state, f"its last metrics are gone: {status.reason}")
        entries.setdefault(entry, []).append(result)
        if (files or _promises_metrics(job)) and not job.service:
            measured.add(entry)
    measured = measured or {entry for entry, (first, *_) in entries.items() if first.job.axes}
    sources = stale_sources(run_state)
    return {
        entry: _unmixed(results, sources, include_stale) if entry in measured else _failed(results)
        for entry, results in entries.items()
    }


def entry_of(job: Job) -> str:
    """Return the name of a job's table. In a flat plan, jobs with the same axes share one."""
    return " × ".join(job.labels) if job.labels and job.name == job.id else job.name


def _has_changed(run_state: RunState, job: Job) -> bool:
    """Return whether the job's result, or the one being redone, belongs to another definition or input."""
    inputs = run_state.inputs
    record = inputs.record(job.id)
    archived = None if record.result else inputs.experiment.folder(job.id).result_being_redone()
    last = ((archived and archived.record()) or record).last
    return bool(last and last.succeeded and why_changed(job, last, inputs.result, inputs.env))


def _lost_its_end(job: Job, status: JobStatus, files: list[Source]) -> bool:
    """Return whether the metrics would come from an earlier checkpoint, since no copy of the last is kept."""
    folder = Path(status.dir)
    if files[0].files[-1].name != TRAINER_STATE or states_root(folder) != folder:
        return False
    return any(check_output(each, each.value, folder) for each in job.outputs if each.kind == "trainer_state")


def _unmixed(results: list[Result], sources: Mapping[str, Job], include_stale: bool) -> list[Result]:
    """What was made from stale results counts only until its entry has something newer."""
    has_newer = any(each.kind == "done" and each.job.id not in sources for each in results)

    def marked(result: Result) -> Result:
        if result.kind != "done" or result.stale or not (source := sources.get(result.job.id)):
            return result
        reason = f"it comes from a stale job of {entry_of(source)}"
        if has_newer and not include_stale:
            return Result(result.job, "stale", "stale", reason)
        return replace(result, reason=reason, stale=include_stale)

    return list(map(marked, results))


def _failed(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if result.kind == "failed"]


def _promises_metrics(job: Job) -> bool:
    declared = (output.kind == "trainer_state" or output.value == "metrics.json" for output in job.outputs)
    return bool(job.metrics) or any(declared)


def _wanted(job: Job) -> str:
    return " or ".join(dict.fromkeys(each.file or "log" for each in job.metrics_sources)) or "metrics.json"


def _curves_so_far(files: list[Source], status: JobStatus) -> Readings:
    """Return the curves of a job that has not run in full. With no final values, no mean can take it in."""
    try:
        return Readings(curves=read_metrics(files, Path(status.dir), growing=True).curves if files else {})
    except Unreadable:
        return Readings()


def _result(job: Job, status: JobStatus, files: list[Source], named: set[str]) -> Result:
    state, folder = status.state, Path(status.dir)
    if state == "failed":
        return Result(job, "failed", state, status.reason)
    if state == "running":
        return Result(job, "missing", state, state, _curves_so_far(files, status))
    if status.over_budget:
        return Result(job, "missing", state, "not run, since the budget is spent")
    if state not in ("done", "stale"):
        return Result(job, "missing", state, "not run yet" if state == "waiting" else state)
    if not files:
        return Result(job, "missing", state, f"it wrote no {_wanted(job)}")
    try:
        readings = read_metrics(files, folder)
    except Unreadable as error:
        return Result(job, "missing", state, error.message)
    if settings := {name: value for name, value in readings.settings.items() if name in named}:
        readings = replace(readings, final={**readings.final, **settings})
    if not readings.final:
        return Result(job, "missing", state, f"{files[0].name} holds no metric")
    return Result(job, "done", state, readings=readings)
