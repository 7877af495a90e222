"""An experiment's merged mapping to its `Plan`, in the order in which things become known."""

from collections.abc import Iterable
from pathlib import Path

from sweepflow.plan import Job, Plan
from sweepflow.spec import graph, keys, limits
from sweepflow.spec.clusters import Cluster, Site
from sweepflow.spec.document import Read
from sweepflow.spec.draft import Draft
from sweepflow.spec.drafting import Drafter
from sweepflow.spec.entry import Entry
from sweepflow.spec.explaining import Origin, origins
from sweepflow.spec.jobs import Finisher, size_of
from sweepflow.spec.links import Linker
from sweepflow.spec.problems import Problems
from sweepflow.spec.rendering import Renderer
from sweepflow.spec.sources import Sources
from sweepflow.spec.toplevel import TopLevel
from sweepflow.spec.values import plain


class Compiler:
    def __init__(
        self, top: TopLevel, variants: Iterable[str], path: Path, runs: Path, read: Read, problems: Problems
    ) -> None:
        self._top = top
        self._variants = tuple(variants)
        self._folder = path.parent
        self._problems = problems
        self._name = top.name(path.stem, self._variants)
        self._root = str(runs / self._name)
        self._renderer = Renderer(self._root, Sources(path.parent, read, problems), problems)
        self._drafts: list[Draft] = []

    def plan(self, site: Site) -> Plan:
        top, folder = self._top, str(self._folder)
        reservations = top.reservations()
        settings = {name: top.setting(name) for name, key in keys.TOP_VALUES.items() if key.shapes}
        cluster = Cluster(settings, site, folder)
        finisher = Finisher(
            folder, self._name, self._renderer, cluster, reservations.declared, self._problems
        )
        self._drafts = self._linked_drafts(finisher)
        shapes = [finisher.shape(draft) for draft in self._drafts]
        # Nothing that has been worked out so far may differ between two runs of one DAG.
        form_params = tuple(param for param in top.params if param not in top.params.read)
        jobs = graph.with_producers(finisher.finish_all(self._drafts, shapes), self._root)
        self._check_cycles(jobs)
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
        )

    def origins(self, job_id: str) -> list[Origin]:
        """Of a job of the plan that has been made."""
        draft = next(draft for draft in self._drafts if draft.id == job_id)
        parts = {"args": self._renderer.args(draft), "config": self._renderer.config(draft)}
        return [origin for part, (low, high) in parts.items() for origin in origins(part, low + high)]

    def _linked_drafts(self, finisher: Finisher) -> list[Draft]:
        by_entry = Drafter(self._top, self._problems).drafts(self._root)
        linker = Linker(by_entry, self._problems)
        self._foresee_limits(by_entry, linker, finisher)
        linker.link_all()
        return [draft for drafts in by_entry.values() for draft in drafts]

    def _foresee_limits(self, by_entry: dict[Entry, list[Draft]], linker: Linker, finisher: Finisher) -> None:
        """Try a few jobs of each large entry, and leave no trace of it in what counts as read."""

        def size(draft: Draft) -> int:
            linker.link(trial := draft.copy())
            return size_of(finisher.finish(trial, finisher.shape(trial)))

        read, links, text = set(self._top.params.read), 0, 0
        for entry, drafts in by_entry.items():
            if more := limits.foreseen(drafts, lambda draft: linker.link(draft.copy())):
                limits.LINKS.check(links := links + more, "the plan would have about", entry.place)
            if more := limits.foreseen(drafts, size):
                limits.PLAN_SIZE.check(text := text + more, "the plan's jobs would take about", entry.place)
        self._top.params.read = read

    def _check_cycles(self, jobs: list[Job]) -> None:
        entries = {draft.id: draft.entry for draft in self._drafts}
        if len(entries) == len(jobs):
            graph.report_cycles(jobs, lambda job, key: entries[job].places[key], self._problems)
