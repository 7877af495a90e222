"""`check` and `plan`: looking at an experiment without running it."""

import gc
import os
from collections.abc import Container, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sweepflow.cli.options import Args, As, File, Json, Sets, Site, Variant, load_plan, source_of
from sweepflow.cli.output import gpu_list, print_json, print_table
from sweepflow.errors import Problem, SpecError
from sweepflow.plan import Job, Plan, Search, Source
from sweepflow.store.home import Home
from sweepflow.util.words import count, size, some, span

if TYPE_CHECKING:
    from sweepflow.spec.jobs.layers import LayerValue, Origin
    from sweepflow.state.staleness import PlannedAction
    from sweepflow.store.experiment import Experiment

_ONLY_WHERE_SET = ("gpu_memory", "cpus", "memory", "preemptible", "uses")


def print_explanation(source: Source, wanted: str, as_json: bool) -> None:
    from sweepflow.spec.compiler import explain

    job, origins = explain(source, Home.current().runs, wanted)
    if as_json:
        return print_json({"id": job.id, "command": job.command, "values": list(map(asdict, origins))})
    folder = f"{Path(source.path).parent}/"
    for part in ("args", "config"):
        if rows := [_row(origin, folder) for origin in origins if origin.part == part]:
            print_table((part, "value", "from", "in place of"), rows)
            print()
    return print(job.command)


def _row(origin: "Origin", folder: str) -> tuple[str, ...]:
    *lower, last = origin.steps
    replaced = (f"{_value(step)} ({_where(step, folder)})" for step in reversed(lower))
    return origin.name, _value(last), _where(last, folder), ", ".join(replaced)


def _value(step: "LayerValue") -> str:
    return "(unset)" if step.value is None else step.value


def _where(step: "LayerValue", folder: str) -> str:
    return step.layer if step.layer == "--arg" else f"{step.layer}, {step.place.removeprefix(folder)}"


def check(
    file: File, variant: Variant = None, sets: Sets = None, args: Args = None, site: Site = None
) -> None:
    """Report every mistake in a file and its variants, each with its line and a fix."""
    from sweepflow.catalog.refresh import name_clash

    source = source_of(file, variant, sets, args, site)
    plans, problems = [load_plan(source)], dict[Problem, None]()
    for name in () if variant else plans[0].variants:
        try:
            plans.append(load_plan(replace(source, variant=name), quietly=True))
        except SpecError as error:
            problems |= dict.fromkeys(error.problems)
    if clash := name_clash(Home.current(), plans[0]):
        problems[clash] = None
    if problems:
        raise SpecError(problems)
    for each in plans:
        print(f"{each.name}: ok, {count(len(each.jobs), 'job')}")
    for note in dict.fromkeys(
        f"{name} {why}" for each in plans for name, why in _unsubmittable(each).items()
    ):
        print(f"note: for `sweepflow run` only, not for `submit`: {note}")


def _unsubmittable(compiled: Plan) -> dict[str, str]:
    """Return, by entry, why `submit` cannot send it."""
    if not (compiled.searches or any(job.service for job in compiled.jobs)):
        return {}
    from sweepflow.state.fit import why_not_submittable

    return {job.name: why for job in compiled.jobs if (why := why_not_submittable(job, compiled))}


def plan(
    file: File,
    variant: Variant = None,
    sets: Sets = None,
    args: Args = None,
    site: Site = None,
    alias: As = None,
    as_json: Json = False,
    diff: Annotated[bool, Option("--diff", help="Compare with what has run.")] = False,
    explain: Annotated[
        str | None, Option(metavar="JOB", help="Show which layer gave each of a job's values.")
    ] = None,
) -> None:
    """List the jobs, with totals."""
    from sweepflow.store.experiment import Experiment

    source = source_of(file, variant, sets, args, site, alias)
    if explain is not None:
        return print_explanation(source, explain, as_json)
    # The process ends soon, and looking for garbage in a large plan would take a fifth of its time.
    gc.disable()
    compiled = load_plan(source)
    gc.freeze()
    experiment = Experiment(Home.current(), compiled.name)
    hours = _hours(compiled, experiment)
    if not diff:
        return print_json(_plan_json(compiled, hours)) if as_json else _print_plan(compiled, hours)
    from sweepflow.catalog.registry import require_own
    from sweepflow.state.staleness import review

    require_own(experiment.home, compiled)
    planned = review(compiled, experiment, os.environ)
    gone = [job for job in experiment.recorded_jobs() if job not in planned]
    if not as_json:
        return _print_diff(planned, gone)
    changes = [{"id": job, "change": each.kind, "reason": each.reason} for job, each in planned.items()]
    removed = [{"id": job, "change": "removed", "reason": ""} for job in gone]
    return print_json(_plan_json(compiled, hours) | {"diff": changes + removed})


def schema() -> None:
    """Print the JSON Schema of experiment files, for editors."""
    from sweepflow.spec.schema.json_schema import text

    print(text(), end="")


def _hours(compiled: Plan, experiment: "Experiment") -> dict[str, float]:
    from sweepflow.state.estimates import expected_hours, stated_hours

    if experiment.path.exists() and any(job.estimate is None for job in compiled.jobs):
        return expected_hours(compiled.jobs, lambda job: experiment.folder(job).record(), correct=False)
    return {job.id: stated_hours(job) for job in compiled.jobs}


def _deps(job: Job, without: Container[str] = ()) -> list[str]:
    return [
        *job.needs,
        *(f"after:{each}" for each in job.after if each not in without),
        *(f"file:{gate.path}" for gate in job.gates),
    ]


def _plan_json(compiled: Plan, hours: Mapping[str, float]) -> dict[str, object]:
    jobs = [
        {
            "id": job.id,
            "gpus": job.resources.gpu_count,
            "nodes": job.nodes,
            "priority": job.priority,
            "est_hours": hours[job.id],
            "axes": job.axes,
            "command": job.command,
            "deps": _deps(job),
            **{key: value for key in _ONLY_WHERE_SET if (value := getattr(job, key))},
        }
        for job in compiled.jobs
    ]
    reservations = [
        {"name": name, "gpus": gpus, "jobs": [job.id for job in compiled.jobs if job.reservation == name]}
        for name, gpus in compiled.reservations.items()
    ]
    return {"jobs": jobs, "reservations": reservations}


def _gpus(job: Job) -> str:
    if job.resources.is_shared:
        return f"{job.share:.2g}" if job.share else size(job.gpu_memory)
    return f"{job.nodes} × {job.gpus}" if job.nodes > 1 else str(job.gpus)


def _waits_for(job: Job, trials: set[str]) -> list[str]:
    """Return what the job waits for, in words. "The best of" stands for the `trials` that it picks from."""
    return [
        *(f"the best of {use.entry}" for use in job.best_of),
        *(f"uses:{each}" for each in job.uses),
        *_deps(job, without=trials),
        *(["a release"] if job.hold else []),
    ]


def _may_take_less(compiled: Plan) -> bool:
    stops = any(search.early_stop or search.budget for search in compiled.searches.values())
    return stops or any(job.gpu_memory and job.resources.is_shared for job in compiled.jobs)


def _described(search: Search, settings: set[str]) -> str:
    parts = [count(len(settings), "trial")]
    if search.metric:
        parts.append(f"{'lowest' if search.direction == 'min' else 'highest'} {search.metric} wins")
    if search.chosen:
        parts.append(f"TPE chooses {', '.join(search.chosen)}")
    if search.early_stop:
        parts.append(f"poor trials stop before step {search.early_stop.steps:g}")
    if search.budget:
        parts.append(f"no new trial beyond {search.budget:g} GPU-hours")
    return "; ".join(parts)


def _print_plan(compiled: Plan, hours: Mapping[str, float]) -> None:
    from sweepflow.state.best import candidates

    rows = (
        (
            job.id,
            _gpus(job),
            f"{job.priority:g}",
            span(hours[job.id] * 3600),
            some(_waits_for(job, set(candidates(job, compiled.by_id))), 2),
        )
        for job in compiled.jobs
    )
    print_table(("job", "GPUs", "priority", "estimate", "waits for"), rows, right=(1, 2, 3))
    gpu_hours = sum(job.resources.gpu_count * job.nodes * hours[job.id] for job in compiled.jobs)
    total = f"{gpu_hours * 60:.2g} GPU-minutes" if 0 < gpu_hours < 1 else f"{gpu_hours:,.1f} GPU-hours"
    bound = "at most " if _may_take_less(compiled) else ""
    print(f"\n{compiled.name}: {count(len(compiled.jobs), 'job')}, {bound}{total}")
    for name, search in compiled.searches.items():
        settings = {job.setting for job in compiled.jobs if job.name == name}
        print(f"search {name}: {_described(search, settings)}")
    for name, gpus in compiled.reservations.items():
        members = sum(job.reservation == name for job in compiled.jobs)
        print(f"reservation {name}: GPU {gpu_list(gpus)}, for {count(members, 'job')}")


def _print_diff(planned: "Mapping[str, PlannedAction]", gone: list[str]) -> None:
    from sweepflow.state.opening import stale_seconds

    rows: list[tuple[str, ...]] = [
        (
            job,
            "stale" if each.kind == "follows" else each.kind,
            span(each.seconds) if each.seconds else "",
            each.reason,
        )
        for job, each in planned.items()
        if each.kind != "done"
    ]
    rows += [(job, "removed", "", "no longer in the plan; its folder stays") for job in gone]
    if rows:
        print_table(("job", "change", "took", "why"), rows, right=(2,))
    unchanged = sum(each.kind == "done" for each in planned.values())
    stale = sum(each.needs_rerun for each in planned.values())
    cost = f", which took {span(stale_seconds(planned))}" if stale else ""
    print(f"{unchanged} done and unchanged, {len(planned) - unchanged - stale} not done, {stale} stale{cost}")
