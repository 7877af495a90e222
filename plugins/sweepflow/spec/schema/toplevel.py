"""The keys of an experiment that are the same for all of its jobs, with their expressions worked out."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sweepflow.plan import Job, Notify, Plan, Snapshot, Source
from sweepflow.spec.expr.scope import Params, Scope
from sweepflow.spec.jobs import ids
from sweepflow.spec.jobs.entry import compile_checked, compile_lets
from sweepflow.spec.parse.problems import Mistake, Problems, suggest
from sweepflow.spec.parse.values import Map, Place, has_expression, is_unset, place_of, shown
from sweepflow.spec.schema import convert, keys, overrides, settings


class TopLevel:
    """Evaluates and checks the top-level keys."""

    def __init__(self, written: Map, source: Source, form: Mapping[str, Any], problems: Problems) -> None:
        self.written = written
        self.source = source
        self._problems = problems
        self.params = Params(overrides.set_params(self._constants("params"), source.sets, form, problems))
        # What every expression sees.
        self.names = {"params": self.params, "vars": self._constants("vars")}
        self.lets = compile_lets(written, problems)

    def setting(self, key: str) -> Any:
        return self._converted(key, keys.TOP_VALUES[key].convert, keys.TOP_VALUES[key].default)

    def name(self, stem: str, variants: Iterable[str]) -> str:
        name: str = self._converted("name", settings.name) or settings.name_from(stem)
        for variant in variants:
            if not ids.is_valid(variant) or not ids.is_valid(f"{name}.{variant}"):
                message = f"a variant cannot be called {shown(variant)}: it names a DAG"
                self._problems.error(self.written.places["variants"], message, ids.RULE)
        name = f"{name}.{self.source.variant}" if self.source.variant else name
        return name if self.source.alias is None else self._aliased(name, self.source.alias, variants)

    def _aliased(self, name: str, alias: str, variants: Iterable[str]) -> str:
        if not ids.is_valid(alias) or not ids.is_valid(f"{name}.{alias}"):
            raise Mistake(f"--as cannot be {shown(alias)}: it names a DAG", ids.RULE)
        if not self.source.variant and alias.partition(".")[0].lower() in map(str.lower, variants):
            raise Mistake(f"--as {alias} would take the name of a variant", "choose another name")
        return f"{name}.{alias}"

    def reservations(self) -> settings.ReservationReader:
        found = settings.ReservationReader(self._problems)
        for name, body, place in keys.section(self.written, "reservations", self._problems):
            found.add(name, place, partial(self._reserved_gpus, name, body, place))
        return found

    def snapshot(self, folder: Path) -> Snapshot | None:
        found: Snapshot | None = self._converted("snapshot", partial(settings.snapshot, folder=folder))
        return found

    def notify(self) -> tuple[Notify, ...]:
        written, found = self.written.get("notify"), []
        for i, item in enumerate(written if isinstance(written, list) else convert.flat(written)):
            place = self.written.places["notify"]
            with self._problems.at(place_of(written, i, place) if isinstance(written, list) else place):
                found.append(convert.named("notify", settings.notify, item))
        return tuple(found)

    @property
    def _report(self) -> dict[str, Any]:
        found: dict[str, Any] = self._converted("report", settings.report, {})
        return found

    @property
    def repeats(self) -> tuple[str, ...]:
        """The axes that only repeat a setting."""
        return tuple(self._report.get("repeats", Plan.repeats))

    @property
    def goals(self) -> dict[str, str]:
        return dict(self._report.get("goals", {}))

    def report(self, jobs: list[Job]) -> dict[str, Any]:
        report = self._report
        for name in report.get("repeats", ()):
            # A variant may have dropped the axis, so this is no error.
            if jobs and not any(name in job.axes for job in jobs):
                fix = suggest(name, dict.fromkeys(axis for job in jobs for axis in job.axes))
                message = f"'repeats' names {shown(name)}, which is no job's axis"
                self._problems.warn(self.written.places["report"], message, fix)
        return report

    def _constants(self, key: str) -> dict[str, Any]:
        constants = {}
        for name, value, place in keys.section(self.written, key, self._problems):
            constants[name] = value
            if has_expression(value):
                message = f"'{key}' holds constants, and '{name}' has an expression in it"
                self._problems.error(place, message, "move it under 'let', and use it by its bare name")
        return constants

    def _rendered(self, key: str, value: Any, place: Place) -> Any:
        return Scope(self.names, self.lets).early(key, compile_checked(value, place, self._problems))

    def _converted(self, key: str, read: Callable[[Any], Any], default: Any = None) -> Any:
        if key in self.written:
            with self._problems.at(self.written.places[key]):
                value = self._rendered(key, self.written[key], self.written.places[key])
                return default if is_unset(value) else convert.named(key, read, value)
        return default

    def _reserved_gpus(self, name: str, body: Any, place: Place) -> Any:
        return settings.reserved_gpus(name, self._rendered("reservations", body, place))
