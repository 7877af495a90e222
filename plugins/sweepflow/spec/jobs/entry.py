"""One entry under `jobs:`, with its defaults applied and its templates compiled once for all its jobs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sweepflow.spec.expr import paths
from sweepflow.spec.expr.scope import RESERVED
from sweepflow.spec.expr.template import (
    Dialect,
    Template,
    compile_condition,
    compile_entries,
    compile_value,
    plain_text,
)
from sweepflow.spec.jobs.reads import Reads
from sweepflow.spec.matrix.expand import Matrix
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import Map, Place, Written, as_text, is_bool, is_unset, place_of
from sweepflow.spec.schema import clusters, convert, keys, service
from sweepflow.spec.shell.config import Config
from sweepflow.spec.shell.script import RunScript

VALUES = keys.JOB_VALUES | keys.JOB_FORMS | keys.ENTRY_VALUES
_DEFAULTS = {name: key.default for name, key in VALUES.items()}


@dataclass(eq=False)
class JobEntry:
    """One entry under `jobs:`, compiled."""

    name: str
    place: Place
    lets: dict[str, Template] = field(default_factory=dict)
    own_lets: tuple[str, ...] = ()
    matrix: Matrix | None = None
    script: RunScript | None = None
    # Layers, lowest first. Each may be an expression, so they can only be merged job by job.
    args: list[Template] = field(default_factory=list)
    env: list[Template] = field(default_factory=list)
    clusters: dict[str, list[Template]] = field(default_factory=dict)
    # `cwd` and `checkpoint`.
    paths: dict[str, Template] = field(default_factory=dict)
    config: Config | None = None
    template: Template | None = None
    lists: dict[str, list[Template]] = field(default_factory=dict)
    # The single values: converted already where they hold no expression.
    fixed: dict[str, Any] = field(default_factory=_DEFAULTS.copy)
    computed: dict[str, Template] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    # What has been reported as wrong, so as not to try it again at every point.
    failed: set[object] = field(default_factory=set)
    # Whether some of its jobs are missing because of a mistake.
    incomplete: bool = False
    # The keys that it sets itself, and not through `defaults`.
    own_keys: frozenset[str] = frozenset()
    # The `service` key without its `ready`, and that command.
    service: Template | None = None
    ready: RunScript | None = None
    reads: Reads = field(default_factory=Reads)

    def has_failed(self, *names: str) -> bool:
        """Return whether a mistake in one of these single values has been reported."""
        return any(name in self.failed or id(self.computed.get(name)) in self.failed for name in names)


def compile_lets(holder: Map, problems: Problems) -> dict[str, Template]:
    """Compile the `let` section of a mapping."""
    lets = {}
    for name, value, place in keys.section(holder, "let", problems):
        if name in RESERVED:
            problems.error(place, f"'{name}' is a reserved name", "call it something else")
            continue
        lets[name] = compile_checked(value, place, problems)
    return lets


def compile_checked(value: Any, place: Place, problems: Problems, dialect: Dialect = plain_text) -> Template:
    """Compile a value, and report what is wrong with it now, even if no job ever renders it."""
    try:
        template = compile_value(value, place, dialect)
    except Mistake as mistake:
        problems.report(failure := mistake.at(place))

        def fail(_: object) -> None:
            raise failure.with_traceback(None)

        return Template(fail, (), place, None)
    _report_broken([template], problems)
    return template


def _report_broken(templates: Iterable[Template], problems: Problems) -> None:
    for template in templates:
        for expression in template.expressions:
            if expression.error:
                problems.report(expression.error)


class Entries:
    """Yields a `JobEntry` for each key under `jobs:`."""

    def __init__(self, top: Map, lets: dict[str, Template], problems: Problems) -> None:
        self._top = top
        self._problems = problems
        self._defaults = self._body("defaults", top.get("defaults"), top.places.get("defaults", top.place))
        self._lets = lets | compile_lets(self._defaults, problems)

    def __iter__(self) -> Iterator[JobEntry]:
        if isinstance(jobs := self._top.get("jobs"), Map):
            limits.JOBS.check(len(jobs), "the file lists", self._top.places["jobs"])
        for name, body, place in keys.section(self._top, "jobs", self._problems):
            if not name.startswith("x-"):
                yield self._entry(name, body, place)

    def _body(self, name: str, body: Any, place: Place) -> Map:
        if isinstance(body, Map):
            return keys.known(body, keys.JOB, self._problems)
        if body is not None:
            self._problems.error(
                place, f"'{name}' must be a mapping of keys", f"write {name}: {{run: COMMAND}}"
            )
        return Map(place)

    def _entry(self, name: str, body: Any, place: Place) -> JobEntry:
        own = self._body(name, body, place)
        lets = compile_lets(own, self._problems)
        entry = JobEntry(
            name, place, self._lets | lets, tuple(lets), places=self._defaults.places | own.places
        )
        written = {key: value for key, value in (self._defaults | own).items() if value is not None}
        if "run" not in written and (body is None or isinstance(body, Map)):
            self._problems.error(place, f"the job '{name}' has no 'run'", "add run: COMMAND")
        for key, value in written.items():
            entry.failed.add(key)
            with self._problems.at(entry.places[key], key):
                self._take(entry, key, value, entry.places[key])
                entry.failed.remove(key)
        entry.incomplete = bool(entry.failed & {"matrix", "exclude", "include", "if", "id", "baseline"})
        entry.args = self._layers("args", (self._defaults, own))
        entry.env = self._layers("env", (self._top, self._defaults, own))
        entry.clusters = {
            key: layers for key in clusters.READERS if (layers := self._layers(key, (self._defaults, own)))
        }
        entry.config = self._config((self._defaults, own))
        entry.own_keys = frozenset(key for key in own if key in written)
        scripts = [script.template for script in (entry.script, entry.ready) if script]
        late = (*scripts, *entry.args, *entry.env, *(entry.config.sets if entry.config else ()))
        own_lets = (expression for let in lets.values() for expression in let.expressions)
        entry.reads = Reads.of(
            [*own_lets, *(e for template in late for e in template.expressions)], entry.lets
        )
        return entry

    def _config(self, holders: Iterable[Map]) -> Config | None:
        config = None
        for holder in (holder for holder in holders if "config" in holder):
            config = None if holder["config"] is None else config or Config()
            if config:
                with self._problems.at(holder.places["config"]):
                    config.add(holder["config"], holder.places["config"])
        _report_broken(config.templates if config else (), self._problems)
        return config

    def _take(self, entry: JobEntry, key: str, value: Any, place: Place) -> None:
        templates: Iterable[Template] = ()
        if key in VALUES:
            template = compile_condition(value, place) if key == "if" else compile_value(value, place)
            if template.expressions:
                entry.computed[key] = template
            else:
                entry.fixed[key] = convert.named(key, VALUES[key].convert, value)
            templates = [template]
        elif key == "run":
            entry.script = self._script(value, place)
            templates = [entry.script.template]
        elif key == "matrix":
            entry.matrix = Matrix.of(value, place, self._problems)
            templates = entry.matrix.templates
        elif key == "template":
            entry.template = _compile_wrapper(value, place)
            templates = [entry.template]
        elif key == "service" and not (is_bool(value) and not value):
            entry.service, entry.ready = _compile_service(value, place)
            templates = [entry.service, entry.ready.template]
        elif key in ("cwd", "checkpoint"):
            entry.paths[key] = compile_value(value, place, paths.dialect)
            templates = [entry.paths[key]]
        elif key in ("wait_for", "inputs", "outputs"):
            templates = entry.lists[key] = compile_entries(value, place, _output_dialect)
        elif key in keys.JOB_LISTS:
            templates = entry.lists[key] = compile_entries(value, place)
        _report_broken(templates, self._problems)

    def _script(self, value: Any, place: Place) -> RunScript:
        if isinstance(value, list):
            raise Mistake("'run' must be a command, not a list", "write several lines under 'run: |'")
        text = value if isinstance(value, Written) else convert.named("run", convert.text, value)
        if not text.strip():
            raise Mistake("'run' is empty", "write a command")
        return RunScript(text, place)

    def _layers(self, key: str, holders: Iterable[Map]) -> list[Template]:
        """Compile the key's layers, lowest first. An explicit null drops the layers below it."""
        layers: list[Template] = []
        for holder in holders:
            if key in holder and is_unset(holder[key]):
                layers = []
            elif key in holder:
                dialect = paths.dialect if key == "env" else plain_text
                layers.append(compile_checked(holder[key], holder.places[key], self._problems, dialect))
        return layers


def _compile_wrapper(value: Any, place: Place) -> Template:
    """Compile `template`: shell text, quoted as in `run`, or one word ending in .sh, which names a file."""
    if isinstance(value, list):
        raise Mistake("'template' must be shell text, not a list", "write several lines under 'template: |'")
    if isinstance(value, dict):
        return compile_value(value, place)
    text = value if isinstance(value, str) else as_text(value)
    if text.endswith(".sh") and len(text.split()) == 1:
        return compile_value({"file": text}, place)
    return RunScript(text, place).template


def _compile_service(value: Any, place: Place) -> tuple[Template, RunScript]:
    """Compile `service`. Its `ready` is a script, which is rendered at the job's start like `run`."""
    if not isinstance(value, dict) or is_unset(ready := value.get("ready")):
        return compile_value(value, place), RunScript(service.LISTENS, place)
    at = place_of(value, "ready", place)
    text = ready if isinstance(ready, Written) else convert.named("ready", convert.text, ready)
    if not text.strip():
        raise Mistake("'ready' is empty", "write a command that succeeds once the job serves", at)
    return compile_value({key: item for key, item in value.items() if key != "ready"}, place), RunScript(
        text, at
    )


def _output_dialect(text: str, place: Place, key: Any) -> Template:
    return RunScript(text, place).template if key == "command" else paths.dialect(text, place)
