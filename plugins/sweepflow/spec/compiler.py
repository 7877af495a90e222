"""An experiment's merged mapping to its `Plan`, in the order in which things become known."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sweepflow.plan import Job, Plan, Source
from sweepflow.spec import convert, graph, ids, keys, overrides, settings
from sweepflow.spec.clusters import Cluster, Site
from sweepflow.spec.document import Read
from sweepflow.spec.draft import Draft
from sweepflow.spec.entry import Entries, Entry, checked, compile_layer, compile_lets
from sweepflow.spec.explaining import Origin, origins
from sweepflow.spec.jobs import Finisher
from sweepflow.spec.links import Linker
from sweepflow.spec.matrix import Expansion
from sweepflow.spec.points import Point
from sweepflow.spec.problems import Abandoned, Mistake, Problems, TooLarge, suggest
from sweepflow.spec.running import Runner
from sweepflow.spec.scope import Params, Scope
from sweepflow.spec.sources import Sources
from sweepflow.spec.template import compile_value
from sweepflow.spec.values import Map, Place, has_expression, is_unset, place_of, plain, shown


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
        root = str(runs / name)
        reservations = self._reservations()
        queue = {key: self._setting(key) for key, spec in keys.TOP_VALUES.items() if spec.shapes}
        drafts = self._made = self._drafts(root)
        runner = self._runner = Runner(root, self._sources, self._problems)
        folder = str(self._path.parent)
        cluster = Cluster(queue, site, folder)
        finisher = Finisher(folder, name, runner, cluster, reservations.declared, self._problems)
        shapes = [finisher.shape(draft) for draft in drafts]
        # Nothing that has been worked out so far may differ between two runs of one DAG.
        form_params = tuple(param for param in self._values if param not in self._params.read)
        jobs = graph.with_producers(list(map(finisher.finish, drafts, shapes)), root)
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
        template = checked(lambda: compile_value(value, place), place, self._problems)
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
                compile_layer("args", layer, place, self._problems) for layer, place in extra[entry.name]
            ]
        return entries

    def _drafts(self, root: str) -> list[Draft]:
        """Every job, with its id and its dependencies."""
        expansion = Expansion(self._problems)
        points = {entry: self._points(entry, expansion) for entry in self._entries()}
        by_entry = {
            entry: [draft for point in found if self._named(draft := Draft(self._names, entry, point, root))]
            for entry, found in points.items()
        }
        drafts = [draft for found in by_entry.values() for draft in found]
        self._separate(drafts)
        linker = Linker(by_entry, self._problems)
        for draft in drafts:
            linker.link(draft)
        return drafts

    def _points(self, entry: Entry, expansion: Expansion) -> list[Point]:
        if entry.incomplete:
            return []
        place = entry.places.get("matrix", entry.place)
        exclude, include = entry.lists.get("exclude", []), entry.lists.get("include", [])
        try:
            points = expansion.points(entry.matrix, exclude, include, partial(Scope, self._names, entry.lets))
        except TooLarge as mistake:
            raise mistake.at(place) from None
        except Mistake as mistake:
            self._problems.report(mistake.at(place))
        except Abandoned:
            pass
        else:
            self._refuse_hidden_lets(entry, points)
            return points
        entry.incomplete = True
        return []

    def _refuse_hidden_lets(self, entry: Entry, points: list[Point]) -> None:
        for name in entry.own_lets:
            if points and all(name in point.index for point in points):
                message = f"'{name}' is both an axis and a 'let' name"
                self._problems.error(entry.lets[name].place, message, "rename one of them")

    def _named(self, draft: Draft) -> bool:
        """Give the job its id, unless its `if` drops it."""
        entry, found = draft.entry, {}
        for key in ("if", "id", "baseline"):
            found[key] = entry.fixed[key]
            if template := entry.computed.get(key):
                found[key] = draft.attempt(key, template, self._problems, partial(draft.setting, key))
                if id(template) in entry.failed:
                    entry.incomplete = True
                    return False
            if not found["if"]:
                return False
        chosen = found["id"]
        draft.id = ids.fitted(chosen) if chosen else ids.default(entry.name, draft.point, found["baseline"])
        with self._problems.at(entry.places.get("id", entry.place)):
            ids.refuse_taken(draft.id)
        return True

    def _separate(self, drafts: list[Draft]) -> None:
        """Refuse two jobs with one id, and keep ids that differ only in case from sharing a folder."""
        seen: dict[str, Draft] = {}
        spellings: dict[str, int] = {}
        for draft in drafts:
            if (first := seen.setdefault(draft.id, draft)) is draft:
                spellings[draft.id.lower()] = spellings.get(draft.id.lower(), 0) + 1
                continue
            entry = draft.entry
            both = " and ".join(
                f"'{d.entry.name}'" + (f" at {d.point}" if d.point.axes else "") for d in (first, draft)
            )
            fix = "remove one, or write an 'id' that tells them apart"
            place = entry.places.get("id") or entry.places.get("matrix") or entry.place
            self._problems.error(place, f"two jobs have the id '{draft.id}': {both}", fix, "same id")
        for draft in drafts:
            if spellings[draft.id.lower()] > 1 and draft.id != draft.id.lower():
                draft.id = ids.hashed(draft.id, draft.id)

    def _check_cycles(self, jobs: list[Job], drafts: list[Draft]) -> None:
        entries = {draft.id: draft.entry for draft in drafts}
        if len(entries) == len(jobs):
            graph.report_cycles(jobs, lambda job, key: entries[job].places[key], self._problems)
