"""Compiles an experiment file or a flat plan to its `Plan`."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan, Source
from sweepflow.spec.flat import FlatPlan
from sweepflow.spec.jobs import dependencies, lint, searches, services
from sweepflow.spec.jobs.build import JobBuilder, size_of
from sweepflow.spec.jobs.dependencies import Linker
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.entry import JobEntry
from sweepflow.spec.jobs.expand import expand_jobs
from sweepflow.spec.jobs.layers import Origin, origins
from sweepflow.spec.jobs.rendering import CommandRenderer
from sweepflow.spec.parse import document, jsonfile, limits
from sweepflow.spec.parse.document import Read, Sources
from sweepflow.spec.parse.problems import Mistake, Problems, suggest
from sweepflow.spec.parse.values import plain
from sweepflow.spec.schema import keys, sites
from sweepflow.spec.schema.clusters import Cluster, Site
from sweepflow.spec.schema.toplevel import TopLevel


class Compiler:
    """Compiles one experiment file, after its bases and its variant have been merged."""

    def __init__(
        self, top: TopLevel, variants: Iterable[str], path: Path, runs: Path, read: Read, problems: Problems
    ) -> None:
        self._top = top
        self._variants = tuple(variants)
        self._folder = path.parent
        self._problems = problems
        self._name = top.name(path.stem, self._variants)
        self._root = str(runs / self._name)
        self._sources = Sources(path.parent, read, problems)
        self._renderer = CommandRenderer(self._root, self._sources, problems)
        self._drafts: list[Draft] = []

    def plan(self, site: Site) -> Plan:
        top, folder = self._top, str(self._folder)
        reservations = top.reservations()
        settings = {name: top.setting(name) for name, key in keys.TOP_VALUES.items() if key.shapes}
        cluster = Cluster(settings, site, folder)
        builder = JobBuilder(
            folder, self._name, self._renderer, cluster, reservations.declared, self._problems
        )
        by_entry = self._linked_drafts(builder)
        self._drafts = [draft for drafts in by_entry.values() for draft in drafts]
        of_entries = self._entry_fields(by_entry)
        services.refuse_on_cluster(by_entry, cluster.plan_fields["backend"], self._problems)
        shapes = [builder.shape(draft) for draft in self._drafts]
        # Nothing that has been worked out so far may differ between two runs of one DAG.
        form_params = tuple(param for param in top.params if param not in top.params.read)
        jobs = dependencies.with_producers(builder.build_all(self._drafts, shapes), self._root)
        self._check_cycles(jobs)
        jobs = jobs if self._problems.found else services.with_inherited(jobs, self._root)
        self._lint(by_entry, jobs, reservations.real, cluster.plan_fields)
        report = top.report(jobs)
        return Plan(
            name=self._name,
            source=top.source,
            jobs=tuple(jobs),
            description=top.setting("description"),
            reservations=reservations.real,
            params=plain(top.params.given),
            form_params=form_params,
            variants=self._variants,
            snapshot=top.snapshot(self._folder),
            notify=top.notify(),
            min_free_bytes=settings.pop("min_free_disk"),
            warnings=self._problems.warnings,
            **settings | cluster.plan_fields,
            **report,
            **of_entries,
        )

    def origins(self, job_id: str) -> list[Origin]:
        """Return where each argument and config value of a job comes from. Call `plan` first."""
        draft = next(draft for draft in self._drafts if draft.id == job_id)
        parts = {"args": self._renderer.args(draft), "config": self._renderer.config(draft)}
        return [origin for part, (low, high) in parts.items() for origin in origins(part, low + high)]

    def _linked_drafts(self, builder: JobBuilder) -> dict[JobEntry, list[Draft]]:
        by_entry = expand_jobs(self._top, self._root, self._sources, self._problems)
        linker = Linker(by_entry, lambda: self._top.repeats, self._problems)
        self._foresee_limits(by_entry, linker, builder)
        linker.link_all()
        return by_entry

    def _entry_fields(self, by_entry: dict[JobEntry, list[Draft]]) -> dict[str, Any]:
        """Return the fields of the plan that hold something for each entry."""
        most = {
            entry.name: limit
            for entry, drafts in by_entry.items()
            if drafts and (limit := searches.entry_value(drafts, "max_parallel", self._problems))
        }
        services.check(by_entry, most, self._problems)
        return {
            "entry_max_parallel": most,
            "searches": searches.searches_of(by_entry, self._top, self._problems),
        }

    def _foresee_limits(
        self, by_entry: dict[JobEntry, list[Draft]], linker: Linker, builder: JobBuilder
    ) -> None:
        """Try a few jobs of each large entry, and leave no trace of it in what counts as read."""

        def size(draft: Draft) -> int:
            linker.link(trial := draft.copy())
            return size_of(builder.build(trial, builder.shape(trial)))

        read, links, text = set(self._top.params.read), 0, 0
        for entry, drafts in by_entry.items():
            if more := limits.foreseen(drafts, lambda draft: linker.link(draft.copy())):
                limits.LINKS.check(links := links + more, "the plan would have about", entry.place)
            if more := limits.foreseen(drafts, size):
                limits.PLAN_SIZE.check(text := text + more, "the plan's jobs would take about", entry.place)
        self._top.params.read = read

    def _lint(
        self,
        entries: Iterable[JobEntry],
        jobs: list[Job],
        reserved: Iterable[str],
        cluster: Mapping[str, Any],
    ) -> None:
        is_for_slurm = cluster["backend"] == "slurm" or bool(cluster.get("slurm"))
        for entry in entries:
            lint.check_entry(entry, is_for_slurm or "slurm" in entry.clusters, self._problems)
        declared = keys.section(self._top.written, "reservations", self._problems)
        places = {name: place for name, _, place in declared if name in reserved}
        lint.check_reservations(places, {job.reservation for job in jobs}, self._problems)

    def _check_cycles(self, jobs: list[Job]) -> None:
        entries = {draft.id: draft.entry for draft in self._drafts}
        if len(entries) == len(jobs):
            dependencies.report_cycles(jobs, lambda job, key: entries[job].places[key], self._problems)


def explain(source: Source, runs: Path, wanted: str) -> tuple[Job, list[Origin]]:
    """Return the job with this id or entry name, and where its values come from."""
    plan, compiler = compiled(source, runs, Path.read_bytes, {})
    found = [plan.by_id[wanted]] if wanted in plan.by_id else [job for job in plan.jobs if job.name == wanted]
    if len(found) != 1:
        fault = f"'{wanted}' stands for {len(found)} jobs" if found else f"there is no job '{wanted}'"
        raise UsageError(fault, f"name one, such as {found[0].id}" if found else suggest(wanted, plan.by_id))
    return found[0], compiler.origins(found[0].id) if compiler else []


def compiled(source: Source, runs: Path, read: Read, form: Mapping[str, Any]) -> tuple[Plan, Compiler | None]:
    """Return the plan and any compiler that made it, or raise `SpecError` with every problem found."""
    problems = Problems(source.path)
    try:
        with _collector_paused():
            made = _plan(source, runs, read, form, problems)
    except Mistake as mistake:
        problems.report(mistake)
    except RecursionError:
        problems.error(problems.whole_file, "values are nested too deeply to work out", "flatten them")
    else:
        if not problems.found:
            return made
    raise problems.as_error()


def _plan(
    source: Source, runs: Path, read: Read, form: Mapping[str, Any], problems: Problems
) -> tuple[Plan, Compiler | None]:
    path = document.absolute(source.path)
    site = sites.load(source.site, path, runs.parent, read, problems)
    if path.suffix.lower() != ".json":
        top, variants = document.Reader(read, problems).experiment(path, source.path, source.variant)
        compiler = Compiler(TopLevel(top, source, form, problems), variants, path, runs, read, problems)
        return compiler.plan(site), compiler
    if source.variant or source.sets or source.args or source.alias is not None or form:
        raise Mistake(
            "a flat plan has no variants, params or args", "leave out --variant, --set, --arg and --as"
        )
    text = document.read_text(path, source.path, read, problems.whole_file)
    flat = FlatPlan(jsonfile.parse(text, source.path, problems), source, path, site, problems)
    return flat.plan(runs), None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector. Nearly all made here lives on, and scanning it slows a large plan."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
