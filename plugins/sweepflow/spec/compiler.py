"""An experiment's merged mapping to its `Plan`, in the order in which things become known."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sweepflow.plan import Job, Plan, Source
from sweepflow.spec import convert, graph, ids, keys, limits, naming, overrides, settings
from sweepflow.spec.clusters import Cluster, Site
from sweepflow.spec.document import Read
from sweepflow.spec.draft import Draft
from sweepflow.spec.entry import Entries, Entry, compile_checked, compile_lets
from sweepflow.spec.explaining import Origin, origins
from sweepflow.spec.jobs import Finisher, size_of
from sweepflow.spec.links import Linker
from sweepflow.spec.matrix import Expansion, Matrix
from sweepflow.spec.points import Point
from sweepflow.spec.problems import Abandoned, Mistake, Problems, TooLarge, suggest
from sweepflow.spec.running import Runner
from sweepflow.spec.scope import Params, Scope
from sweepflow.spec.sources import Sources
from sweepflow.spec.values import Map, Place, as_text, has_expression, is_unset, place_of, plain, shown


class Compiler:
    def __init__(
        self, top: Map, source: Source, path: Path, form: Mapping[str, Any], read: Read, problems: Problems
    ) -> None:
        self._top = top
        self._source = source
        self._path = path
        self._problems = problems
        self._sources = Sources(path.parent, read, problems)
        self._values = overrides.set_params(self._constants("params"), source.sets, form, problems)
        self._params = Params(self._values)
        self._names = {"params": self._params, "vars": self._constants("vars")}
        self._lets = compile_lets(top, problems)

    def plan(self, runs: Path, variants: Iterable[str], site: Site) -> Plan:
        name = self._name(variants)
        root, folder = str(runs / name), str(self._path.parent)
        reservations = self._reservations()
        queue = {key: self._setting(key) for key, spec in keys.TOP_VALUES.items() if spec.shapes}
        cluster = Cluster(queue, site, folder)
        self._runner = Runner(root, self._sources, self._problems)
        finisher = Finisher(folder, name, self._runner, cluster, reservations.declared, self._problems)
        drafts = self._made = self._linked_drafts(root, finisher)
        shapes = [finisher.shape(draft) for draft in drafts]
        # Nothing that has been worked out so far may differ between two runs of one DAG.
        form_params = tuple(param for param in self._values if param not in self._params.read)
        jobs = graph.with_producers(finisher.finish_all(drafts, shapes), root)
        self._check_cycles(jobs, drafts)
        report = self._report(jobs)
        return Plan(
            name=name,
            source=self._source,
            jobs=tuple(jobs),
            description=self._setting("description"),
            reservations=reservations.real,
            params=plain(self._values),
            form_params=form_params,
            variants=tuple(variants),
            snapshot=self._converted("snapshot", partial(settings.snapshot, folder=self._path.parent)),
            notify=self._notify(),
            min_free_bytes=queue.pop("min_free_disk"),
            warnings=self._problems.warnings,
            **queue | cluster.plan_fields,
            **report,
        )

    def origins(self, job_id: str) -> list[Origin]:
        """Of a job of the plan that has been made."""
        draft = next(draft for draft in self._made if draft.id == job_id)
        parts = {"args": self._runner.args(draft), "config": self._runner.config(draft)}
        return [origin for part, (low, high) in parts.items() for origin in origins(part, low + high)]

    def _constants(self, key: str) -> dict[str, Any]:
        constants = {}
        for name, value, place in keys.section(self._top, key, self._problems):
            constants[name] = value
            if has_expression(value):
                fix = "move it under 'let', and use it by its bare name"
                self._problems.error(
                    place, f"'{key}' holds constants, and '{name}' has an expression in it", fix
                )
        return constants

    def _rendered(self, key: str, value: Any, place: Place) -> Any:
        template = compile_checked(value, place, self._problems)
        return Scope(self._names, self._lets).early(key, template)

    def _converted(self, key: str, read: Callable[[Any], Any], default: Any = None) -> Any:
        if key in self._top:
            with self._problems.at(self._top.places[key]):
                value = self._rendered(key, self._top[key], self._top.places[key])
                return default if is_unset(value) else convert.named(key, read, value)
        return default

    def _setting(self, key: str) -> Any:
        return self._converted(key, keys.TOP_VALUES[key].convert, keys.TOP_VALUES[key].default)

    def _name(self, variants: Iterable[str]) -> str:
        name: str = self._converted("name", settings.name) or settings.name_from(self._path.stem)
        for variant in variants:
            if not ids.is_valid(variant) or not ids.is_valid(f"{name}.{variant}"):
                place = self._top.places["variants"]
                self._problems.error(
                    place, f"a variant cannot be called {shown(variant)}: it names a DAG", ids.RULE
                )
        return f"{name}.{self._source.variant}" if self._source.variant else name

    def _reservations(self) -> settings.Reservations:
        found = settings.Reservations(self._problems)
        for name, body, place in keys.section(self._top, "reservations", self._problems):
            found.add(name, place, partial(self._reserved_gpus, name, body, place))
        return found

    def _reserved_gpus(self, name: str, body: Any, place: Place) -> Any:
        return settings.reserved_gpus(name, self._rendered("reservations", body, place))

    def _notify(self) -> tuple[Any, ...]:
        written, found = self._top.get("notify"), []
        for i, item in enumerate(written if isinstance(written, list) else convert.flat(written)):
            place = self._top.places["notify"]
            with self._problems.at(place_of(written, i, place) if isinstance(written, list) else place):
                found.append(convert.named("notify", settings.notify, item))
        return tuple(found)

    def _report(self, jobs: list[Job]) -> dict[str, Any]:
        report: dict[str, Any] = self._converted("report", settings.report, {})
        for name in report.get("repeats", ()):
            # A variant may have dropped the axis, so this is no error.
            if jobs and not any(name in job.axes for job in jobs):
                fix = suggest(name, dict.fromkeys(axis for job in jobs for axis in job.axes))
                message = f"'repeats' names {shown(name)}, which is no job's axis"
                self._problems.warn(self._top.places["report"], message, fix)
        return report

    def _entries(self) -> list[Entry]:
        entries = list(Entries(self._top, self._lets, self._problems))
        if not entries and isinstance(self._top.get("jobs"), Map | None):
            place = self._top.places.get("jobs", self._top.place)
            self._problems.error(place, "the experiment has no jobs", "add jobs: {hello: {run: echo hello}}")
        own = {e.name: [layer.written for layer in (*e.lists.get("args_from", ()), *e.args)] for e in entries}
        extra = overrides.extra_args(self._source.args, own, self._problems)
        for entry in entries:
            entry.args += [
                compile_checked(layer, place, self._problems) for layer, place in extra[entry.name]
            ]
        return entries

    def _linked_drafts(self, root: str, finisher: Finisher) -> list[Draft]:
        """Every job, with its id and its dependencies."""
        expansion = Expansion(self._problems)
        points = {entry: self._points(entry, expansion) for entry in self._entries()}
        by_entry = {}
        for entry, found in points.items():
            made = (Draft(self._names, entry, point, root) for point in found)
            by_entry[entry] = [draft for draft in made if naming.give_id(draft, self._problems)]
        drafts = [draft for found in by_entry.values() for draft in found]
        naming.separate(drafts, self._problems)
        linker = Linker(by_entry, self._problems)
        self._foresee_limits(by_entry, linker, finisher)
        linker.link_all()
        return drafts

    def _foresee_limits(self, by_entry: dict[Entry, list[Draft]], linker: Linker, finisher: Finisher) -> None:
        """Try a few jobs of each large entry, and leave no trace of it in what counts as read."""

        def size(draft: Draft) -> int:
            linker.link(trial := draft.copy())
            return size_of(finisher.finish(trial, finisher.shape(trial)))

        read, links, text = set(self._params.read), 0, 0
        for entry, drafts in by_entry.items():
            if more := limits.foreseen(drafts, lambda draft: linker.link(draft.copy())):
                limits.LINKS.check(links := links + more, "the plan would have about", entry.place)
            if more := limits.foreseen(drafts, size):
                limits.PLAN_SIZE.check(text := text + more, "the plan's jobs would take about", entry.place)
        self._params.read = read

    def _points(self, entry: Entry, expansion: Expansion) -> list[Point]:
        if entry.incomplete:
            return []
        place = entry.places.get("matrix", entry.place)
        exclude, include = entry.lists.get("exclude", []), entry.lists.get("include", [])
        try:
            points = expansion.points(entry.matrix, exclude, include, partial(Scope, self._names, entry.lets))
            if text := limits.foreseen(points, lambda point: len(as_text(point.axes))):
                limits.PLAN_SIZE.check(text, "the axis values of its jobs would take about")
        except TooLarge as mistake:
            raise mistake.at(place) from None
        except Mistake as mistake:
            self._problems.report(mistake.at(place))
        except Abandoned:
            pass
        else:
            self._refuse_hidden_lets(entry, points)
            if not points and entry.matrix:
                self._warn_of_emptied(entry.name, entry.matrix)
            return points
        entry.incomplete = True
        return []

    def _warn_of_emptied(self, name: str, matrix: Matrix) -> None:
        """A param that is empty in the file switches an entry off. One that is typed so may be a slip."""
        used = {
            path[:2]
            for axis in matrix.templates
            for each in axis.expressions
            if not each.error
            for path in each.paths
        }
        for typed in self._source.sets:
            param = typed.partition("=")[0].strip()
            if ("params", param) in used and self._values.get(param) == []:
                message = f"'{param}' has no values, so '{name}' has no jobs"
                self._problems.warn(Place(f"--set {typed}", None), message, "add some")

    def _refuse_hidden_lets(self, entry: Entry, points: list[Point]) -> None:
        for name in entry.own_lets:
            if points and all(name in point.index for point in points):
                message = f"'{name}' is both an axis and a 'let' name"
                self._problems.error(entry.lets[name].place, message, "rename one of them")

    def _check_cycles(self, jobs: list[Job], drafts: list[Draft]) -> None:
        entries = {draft.id: draft.entry for draft in drafts}
        if len(entries) == len(jobs):
            graph.report_cycles(jobs, lambda job, key: entries[job].places[key], self._problems)
