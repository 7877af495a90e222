"""A job in the making: one point of an entry, and what `job`, `needs` and `uses` mean there."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from sweepflow.spec.expr.sandbox import View, unknown
from sweepflow.spec.expr.scope import AT_FIRST, Scope
from sweepflow.spec.expr.template import Template
from sweepflow.spec.jobs.best import ExamplePick, ExampleTop
from sweepflow.spec.jobs.entry import VALUES, JobEntry
from sweepflow.spec.jobs.reads import RANKED
from sweepflow.spec.matrix.points import Point
from sweepflow.spec.parse.problems import Abandoned, Mistake, Problems, suggest
from sweepflow.spec.parse.values import as_text, is_unset, shown
from sweepflow.spec.schema import convert, resources
from sweepflow.spec.shell import config

T = TypeVar("T")

_EXAMPLE_ADDRESS = {"host": "127.0.0.1", "port": 8000}


class Draft(Scope):
    """One job while it is compiled, and the scope of its expressions."""

    __slots__ = ("_root", "_values", "entry", "id", "links", "named", "ranks", "trial_name", "used")

    def __init__(self, names: Mapping[str, Any], entry: JobEntry, point: Point, root: str) -> None:
        super().__init__(names, entry.lets, point)
        self.entry = entry
        self.id = ""
        # The jobs that `needs`, `after`, `uses` and `releases` name.
        self.links: dict[str, list[Draft]] = {}
        # Those of `needs` and `after`, by the names that `needs.NAME` takes. None until they are known.
        self.named: dict[str, list[Draft]] | None = None
        # The services, by the names that `uses.NAME` takes.
        self.used: dict[str, list[Draft]] = {}
        # By entry: how many of its best the expressions have read so far.
        self.ranks: dict[str, int] = {}
        # In a search: what the jobs share that differ only in the repeat axes.
        self.trial_name = ""
        self._root = root
        self._values: dict[str, Any] = {}

    def copy(self) -> "Draft":
        """Return a draft with the same id, and nothing else evaluated."""
        twin = Draft(self._globals, self.entry, self.point, self._root)
        twin.id = self.id
        return twin

    @property
    def dir(self) -> str:
        return f"{self._root}/{self.id}"

    @property
    def summary(self) -> dict[str, Any]:
        """What another job's expressions see of this one."""
        return {"id": self.id, "dir": self.dir, "axes": self.point.axes | self.point.wholes}

    @property
    def gpus(self) -> int:
        """How many GPUs it sees on each node. A share is one."""
        written = self.setting("gpus")
        return resources.gpu_count(written, self.setting("gpu_memory") if written is None else 0)

    def candidates(self, entry: str) -> "list[Draft]":
        """Return the jobs among which it takes the best of an entry."""
        return [each for each in (self.named or {}).get(entry, ()) if each.entry.name == entry]

    def means_services(self, name: str) -> bool:
        """Return whether the name stands for the services. An axis or a `let` may be called `uses` too."""
        return name == "uses" and name not in self.point.index and name not in self.lets

    def other(self, name: str) -> Any:
        if not self.means_services(name):
            return super().other(name)
        return _Uses(self, self._linked(name, self.used))

    def _linked(self, name: str, found: "dict[str, list[Draft]] | None") -> "dict[str, list[Draft]]":
        if "links" in self.entry.failed:
            raise Abandoned
        if self.named is None or found is None:
            raise Mistake(
                f"'{name}' is not known yet here", "use it in keys other than id, if, needs and after"
            )
        return found

    @property
    def config_path(self) -> str:
        written = self.entry.config
        if written is None:
            raise Mistake("this job has no 'config'", "add config: {base: FILE, set: {KEY: VALUE}}")
        if "config" not in self._values:
            name = self.work_out(
                "job.config", self.entry.places["config"], partial(self._config_name, written)
            )
            self._values["config"] = f"{self.dir}/{name}"
        return str(self._values["config"])

    def _config_name(self, written: config.Config) -> str:
        if written.file:
            return config.file_name(self.early("file", written.file), None)
        paths = [base for base in written.bases if isinstance(base.written, str)]
        return config.file_name(None, self.early("base", paths[0]) if paths else None)

    def reserved(self, name: str) -> Any:
        if name == "job":
            return _Job(self)
        if name != "needs":
            return super().reserved(name)
        return _Needs(self, self._linked(name, self.named))

    def setting(self, key: str) -> Any:
        """Return one of the job's single values, evaluated once."""
        template = self.entry.computed.get(key)
        if template is None:
            return self.entry.fixed[key]
        if key not in self._values:
            try:
                value = self.work_out(f"job.{key}", template.place, partial(self.early, key, template))
                unset = is_unset(value) and key != "if"
                self._values[key] = (
                    VALUES[key].default if unset else convert.named(key, VALUES[key].convert, value)
                )
            except Mistake as mistake:
                raise mistake.at(template.place, key) from None
        return self._values[key]

    def checked(self, key: str, problems: Problems) -> Any:
        """Return a single value, or None once what is wrong with it has been reported."""
        template = self.entry.computed.get(key)
        if template is None:
            return self.entry.fixed[key]
        return self.attempt(key, template, problems, partial(self.setting, key))

    def attempt(self, key: str, template: Template, problems: Problems, work: Callable[[], T]) -> T | None:
        """Do the work, or report why not. What has failed at one point is not tried at the next."""
        if id(template) in self.entry.failed:
            return None
        try:
            return work()
        except Mistake as mistake:
            problems.report(mistake.at(template.place, key))
            if not (isinstance(template.written, dict) and "if" in template.written):
                self._report_each(template, problems)
        except Abandoned:
            pass
        self.entry.failed.add(id(template))
        return None

    def _report_each(self, template: Template, problems: Problems) -> None:
        for expression in template.expressions:
            with problems.at(expression.place):
                self.value(expression)


class _Job(View):
    label = "job"

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def __getitem__(self, key: str) -> Any:
        draft = self._draft
        if key in ("id", "dir", "config"):
            if not draft.id:
                raise Mistake(f"job.{key} is not known yet here", "use the axes")
            return draft.id if key == "id" else draft.dir if key == "dir" else draft.config_path
        if key in ("gpus", "nodes"):
            return draft.gpus if key == "gpus" else draft.setting(key)
        if key == "name":
            return draft.entry.name
        if key == "port" and not draft.entry.service and "service" not in draft.entry.failed:
            raise Mistake(
                "only a service has a job.port", "add service: {ready: COMMAND}, or use uses.NAME.port"
            )
        value = _EXAMPLE_ADDRESS[key] if key == "port" else AT_FIRST[key]
        draft.deferred.append(f"job.{key}")
        return value

    def __iter__(self) -> Iterator[str]:
        config = ["config"] * bool(self._draft.entry.config)
        return iter(("id", "name", "dir", "gpus", "nodes", *config, *AT_FIRST))


class _Needs(View):
    label = "needs"

    def __init__(self, draft: Draft, named: dict[str, list[Draft]]) -> None:
        self._draft = draft
        self._named = named

    def __getitem__(self, name: str) -> View:
        return _Needed(self._draft, name, self._named[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def missing(self, key: str) -> Any:
        if self._named:
            return super().missing(key)
        return unknown(f"this job does not depend on '{key}'", lambda: "add it to 'needs' or 'after'", True)


class _Needed(View):
    def __init__(self, reader: Draft, name: str, drafts: list[Draft]) -> None:
        self.label = f"needs.{name}"
        self._reader = reader
        self._name = name
        self._drafts = drafts

    def __getitem__(self, key: str) -> Any:
        if key == "dirs":
            return [draft.dir for draft in self._drafts]
        if key == "jobs":
            return [draft.summary for draft in self._drafts]
        if key in RANKED and self._drafts:
            return self._ranked(key)
        if key == "dir" and len(self._drafts) == 1:
            return self._drafts[0].dir
        raise KeyError(key)

    def _ranked(self, key: str) -> Any:
        reader, name = self._reader, self._name
        reader.deferred.append(f"{self.label}.{key}")
        if not (found := reader.candidates(name)):
            raise Mistake(f"'{name}' is one job, which has no '{key}'", "name its entry under 'needs'")
        if name not in reader.entry.reads.best:
            fix = f"write {self.label}.{key} in full, in 'run', 'args', 'env' or a config's 'set'"
            raise Mistake(f"the best of '{name}' cannot be used in this way", fix)
        pick = ExamplePick(f"{self.label}.{key}", found[0].id, found[0].dir, [each.point for each in found])
        if key == "best":
            return pick

        def note(count: int) -> None:
            reader.ranks[name] = max(count, reader.ranks.get(name, 1))

        return ExampleTop(pick, len({each.trial_name or each.id for each in found}), note)

    def __iter__(self) -> Iterator[str]:
        return iter(("dir", "dirs", "jobs") if len(self._drafts) == 1 else ("dirs", "jobs"))

    def missing(self, key: str) -> Any:
        if key in RANKED:
            return unknown(
                f"{self.label} is no job, so it has no '{key}'", lambda: "add | default(...)", True
            )
        if key != "dir":
            message = f"'{self.label}' has no {shown(key)}"
            return unknown(message, lambda: suggest(as_text(key), [*self, *RANKED]), "\0" not in as_text(key))
        fix = f"use {self.label}.dirs, or narrow the entry to one job with 'where'"
        return unknown(
            f"{self.label} is {len(self._drafts)} jobs, so it has no single 'dir'", lambda: fix, True
        )


class _Uses(_Needs):
    label = "uses"

    def __getitem__(self, name: str) -> View:
        return _Used(self._draft, name, self._named[name])

    def missing(self, key: str) -> Any:
        if self._named:
            return super().missing(key)
        return unknown(f"this job does not use '{key}'", lambda: f"add uses: {key}", True)


class _Used(View):
    """The services that `uses` found under one name. Most often that is one, whose fields it has."""

    def __init__(self, reader: Draft, name: str, drafts: list[Draft]) -> None:
        self.label = f"uses.{name}"
        self._reader = reader
        self._jobs = [draft.summary | _EXAMPLE_ADDRESS for draft in drafts]

    def __getitem__(self, key: str) -> Any:
        if key not in list(self):
            raise KeyError(key)
        if key == "jobs" or key in _EXAMPLE_ADDRESS:
            self._reader.deferred.append(f"{self.label}.{key}")
        return self._jobs if key == "jobs" else self._jobs[0][key]

    def __iter__(self) -> Iterator[str]:
        return iter(("jobs", *(self._jobs[0] if len(self._jobs) == 1 else ())))

    def missing(self, key: str) -> Any:
        if len(self._jobs) == 1:
            return super().missing(key)
        message = f"{self.label} is {len(self._jobs)} services, so it has no single {shown(key)}"
        fix = f"share an axis with it, narrow it to one with 'where', or use {self.label}.jobs"
        return unknown(message, lambda: fix, True)
