"""One small file for each experiment, which says where it comes from and which plan is in force."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sweepflow.catalog.ownership import require_owner
from sweepflow.catalog.plans import CachedPlan, SourceTexts, compile_plan
from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan, Source
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import locked, read_record, undamaged, write_record
from sweepflow.store.home import Home
from sweepflow.util.words import closest


@dataclass(frozen=True)
class ExperimentRef:
    name: str
    source: Source
    plan: str
    # Whether `run` named this source. One found in the experiment folders does not displace it.
    chosen: bool = False
    # False once its file is gone: Airflow no longer shows it, and `status` still does.
    shown: bool = True
    # Why the file as it is now gives no plan, and the files that gave this error, with their hash.
    error: str = ""
    error_files: tuple[str, ...] = ()
    error_of: str = ""
    # Jobs whose entries were removed while they ran. Airflow kills a task that leaves its DAG.
    retired: tuple[Job, ...] = ()

    def cached_plan(self, home: Home) -> CachedPlan:
        return CachedPlan(home, self.plan)

    def job(self, home: Home, job_id: str) -> Job | None:
        return self.cached_plan(home).job(job_id) or next(
            (job for job in self.retired if job.id == job_id), None
        )


def ref_file(home: Home, name: str) -> Path:
    return home.catalog / f"{name}.json"


def experiment_ref(home: Home, name: str) -> ExperimentRef | None:
    return read_record(ref_file(home, name), ExperimentRef)


def experiment_refs(home: Home) -> list[ExperimentRef]:
    """Return every experiment's entry, except those that are damaged."""
    return [ref for ref in undamaged(partial(experiment_ref, home), registered_names(home)) if ref]


def registered_names(home: Home) -> list[str]:
    return [path.stem for path in sorted(home.catalog.glob("*.json"))]


def ref_of_source(home: Home, source: Source) -> ExperimentRef | None:
    """Return the shown entry of that file and variant, whatever its `--set`, `--arg` and `--site`."""
    shown = (each for each in experiment_refs(home) if each.shown and each.source.alias == source.alias)
    wanted = source.path, source.variant
    return next((each for each in shown if (each.source.path, each.source.variant) == wanted), None)


def find_experiment(home: Home, name: str) -> ExperimentRef:
    ref = None if "/" in name else experiment_ref(home, name)
    if ref is None:
        from sweepflow.spec.schema.settings import name_from

        ref = experiment_ref(home, name_from(name))
    if ref is None:
        known = [each.name for each in experiment_refs(home)]
        near = closest(name, known)
        raise UsageError(
            f"there is no experiment named {name} in {home.root}",
            f"did you mean {near}?"
            if near
            else f"name its file, or one of: {', '.join(known) or 'none yet'}",
        )
    return ref


def save_ref(home: Home, ref: ExperimentRef) -> None:
    write_record(ref_file(home, ref.name), ref)
    wake_airflow(home)


def wake_airflow(home: Home) -> None:
    """Touch the DAG files, so that Airflow parses them again at once."""
    for loader in home.loaders.glob("*.py"):
        loader.touch()


def note_parse(home: Home, loader: str) -> None:
    """Record that Airflow has begun to parse this DAG file."""
    with suppress(OSError):
        _parse_note(home, loader).touch()


def repeat_wake(home: Home) -> None:
    """Touch again each DAG file that has not been parsed since it was last touched.

    Airflow compares a file's time with the end of its last parse, so it misses a touch during one.
    """
    for loader in home.loaders.glob("*.py"):
        note = _parse_note(home, loader.stem)
        if note.exists() and note.stat().st_mtime_ns <= loader.stat().st_mtime_ns:
            loader.touch()


def _parse_note(home: Home, loader: str) -> Path:
    return home.catalog / f".{loader}.parsed"


def experiment_folders() -> list[Path]:
    setting = os.environ.get("SWEEPFLOW_EXPERIMENTS")
    if setting:
        return [Path(folder).expanduser().resolve() for folder in setting.split(os.pathsep) if folder]
    return [Path.cwd() / "include" / "experiments"]


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    texts: SourceTexts


def compile_source(home: Home, source: Source) -> Compiled:
    files: dict[str, str] = {}
    return Compiled(compile_plan(home, source, files), SourceTexts.of(source, files))


def require_own(home: Home, plan: Plan) -> None:
    """Raise if the experiment of this plan's name holds another project's results."""

    def jobs_of(ref: ExperimentRef) -> Iterator[Job]:
        yield from ref.cached_plan(home).plan().jobs

    if ref := experiment_ref(home, plan.name):
        require_owner(Experiment(home, plan.name), plan, Path(ref.source.path), jobs_of(ref))


def choose(home: Home, compiled: Compiled, *, adopt: bool = False) -> ExperimentRef:
    """Make this source the experiment's own, until another is chosen. `adopt` takes anybody's results."""
    with catalog_lock(home):
        if not adopt:
            require_own(home, compiled.plan)
        return activate(home, compiled, experiment_ref(home, compiled.plan.name), chosen=True)


def unregistered(home: Home, compiled: Compiled) -> ExperimentRef:
    """Return an entry for reading the experiment's records, which Airflow does not see."""
    require_own(home, compiled.plan)
    return ExperimentRef(
        compiled.plan.name, compiled.plan.source, cache_plan(home, compiled).key, shown=False
    )


def catalog_lock(home: Home) -> AbstractContextManager[None]:
    return locked(home.catalog / ".lock")


def cache_plan(home: Home, compiled: Compiled) -> CachedPlan:
    cached_plan = CachedPlan(home, compiled.texts.key(home))
    if not cached_plan.exists():
        cached_plan.save(compiled.plan, compiled.texts)
    return cached_plan


def activate(home: Home, compiled: Compiled, old: ExperimentRef | None, *, chosen: bool) -> ExperimentRef:
    plan, cached_plan = compiled.plan, cache_plan(home, compiled)
    had: tuple[Job, ...] = old.retired if old else ()
    if old and old.plan != cached_plan.key and old.cached_plan(home).exists():
        had += old.cached_plan(home).plan().jobs
    retired = still_going(home, plan.name, [job for job in had if job.id not in plan.by_id])
    ref = ExperimentRef(plan.name, plan.source, cached_plan.key, chosen=chosen, retired=retired)
    if ref != old:
        save_ref(home, ref)
    return ref


def still_going(home: Home, name: str, jobs: Iterable[Job]) -> tuple[Job, ...]:
    """Return the jobs that run or that a cluster has, cut loose from a plan that no longer has them."""
    experiment = Experiment(home, name)
    experiment = experiment.of(experiment.latest_run())
    tickets = experiment.tickets()
    return tuple(
        replace(job, needs=(), after=(), gates=(), reservation=None, releases=(), uses=(), best_of=())
        for job in jobs
        if job.id in tickets or experiment.folder(job.id).record().running
    )
