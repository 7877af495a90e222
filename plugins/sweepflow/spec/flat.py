"""A flat `plan.json`: jobs listed one by one, with no matrices and no expressions."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sweepflow.plan import Gate, Job, Plan, Source
from sweepflow.spec.expr import paths, variables
from sweepflow.spec.jobs import dependencies, fingerprints, ids, lint
from sweepflow.spec.matrix import points
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake, Problems, closest, suggest
from sweepflow.spec.parse.values import Map, Place, is_number, plain, shown
from sweepflow.spec.schema import clusters, convert, keys, resources, settings
from sweepflow.spec.shell import script
from sweepflow.spec.shell.wrapper import CommandWrapper

_VALUES = {
    ("est_hours" if name == "estimate" else name): name for name in keys.JOB_VALUES if name != "reservation"
}
_DEFAULTS = {name: keys.JOB_VALUES[name].default for name in _VALUES.values()}


def _bytes(value: Any) -> int:
    """Return a size, which `plan --json` prints as a number of bytes."""
    return resources.memory(f"{value}B" if is_number(value) and value >= 1e6 else value)


_READERS = {name: key.convert for name, key in keys.JOB_VALUES.items()} | {
    "memory": _bytes,
    "gpu_memory": _bytes,
}
_JOB = (
    "id",
    "name",
    "command",
    "script",
    "deps",
    "axes",
    "cwd",
    "env",
    "inputs",
    "outputs",
    "checkpoint",
    "releases",
    *_VALUES,
    *clusters.READERS,
)
_SYNONYMS = {"estimate": "est_hours", "needs": "deps", "run": "command"}
_TOP = ("name", "jobs", "reservations", "cwd", *keys.TOP_VALUES)


class FlatPlan:
    """Checks a parsed `plan.json`, and makes its `Plan`."""

    def __init__(self, top: Any, source: Source, path: Path, site: clusters.Site, problems: Problems) -> None:
        if not isinstance(top, Map):
            message = "the file is empty" if top is None else "a plan must be an object with a list of 'jobs'"
            raise Mistake(message, 'write {"jobs": [{"id": "a", "command": "true"}]}', Place(source.path, 1))
        self._source = source
        self._path = path
        self._folder = paths.escaped(str(path.parent))
        self._problems = problems
        self._ignored: set[str] = set()
        self._top = self._known(top, _TOP)
        self._cwd: str | None = self._get(top, "cwd", _path)
        self._settings = {
            name: self._get(top, name, key.convert, key.default) for name, key in keys.TOP_VALUES.items()
        }
        self._cluster = clusters.Cluster(self._settings, site, str(path.parent))
        listed = self._listed()
        # An id as the file has it -> the job's.
        self._ids = _fitted(listed)
        self._written = {self._ids[name]: mapping for name, mapping in listed.items()}

    def plan(self, runs: Path) -> Plan:
        stem = self._path.stem
        default = settings.name_from(self._path.parent.name if stem.lower() == "plan" else stem)
        name = self._get(self._top, "name", settings.name, default)
        root = str(runs / name)
        reservations, members = self._reservations()
        jobs = [self._job(each, mapping, members.get(each), root) for each, mapping in self._written.items()]
        limits.LINKS.check(sum(len(job.needs + job.after) for job in jobs), "the plan has", self._top.place)
        jobs = dependencies.with_producers(jobs, root)
        dependencies.report_cycles(jobs, self._place, self._problems)
        values = self._settings | self._cluster.plan_fields
        return Plan(
            name=name,
            source=self._source,
            jobs=tuple(jobs),
            reservations=reservations,
            min_free_bytes=values.pop("min_free_disk"),
            warnings=self._problems.warnings,
            **values,
        )

    def _place(self, job: str, key: str) -> Place:
        written = self._written[job]
        return written.places.get(key) or written.places.get("deps", written.place)

    def _known(self, mapping: Map, allowed: Collection[str]) -> Map:
        """Warn of unknown keys, and refuse only one that looks like ours: other programs write plans too."""
        for key in [key for key in mapping if key not in allowed and key not in self._ignored]:
            meant = _SYNONYMS.get(key) or closest(key, allowed)
            if meant in allowed and meant not in mapping:
                self._problems.error(
                    mapping.places[key], f"unknown key {shown(key)}", f"did you mean '{meant}'?", key
                )
                mapping.put(meant, mapping[key], mapping.places[key])
                continue
            self._ignored.add(key)
            if not key.startswith(("x-", "$")):
                self._problems.warn(mapping.places[key], f"the key {shown(key)} is ignored", "remove it")
        return mapping

    def _get(self, mapping: Map, key: str, read: Callable[[Any], Any], default: Any = None) -> Any:
        if mapping.get(key) is None:
            return default
        try:
            return convert.named(key, read, mapping[key])
        except Mistake as mistake:
            self._problems.report(mistake.at(mapping.places[key]))
            return default

    def _objects(self, key: str) -> Iterator[Map]:
        for item in convert.flat(self._top.get(key)):
            if isinstance(item, Map):
                yield item
            else:
                self._problems.error(
                    self._top.places[key], f"'{key}' must be a list of objects", "write [{...}, {...}]"
                )

    def _listed(self) -> dict[str, Map]:
        written = list(self._objects("jobs"))
        place = self._top.places.get("jobs", self._top.place)
        limits.JOBS.check(len(written), "the plan has", place)
        if not self._top.get("jobs"):
            self._problems.error(
                place, "the plan has no jobs", 'add "jobs": [{"id": "a", "command": "true"}]'
            )
        listed: dict[str, Map] = {}
        for mapping in written:
            with self._problems.at(mapping.places.get("id", mapping.place)):
                if self._known(mapping, _JOB).get("id") in (None, ""):
                    raise Mistake("this job has no 'id'", 'add "id": "NAME"')
                ids.refuse_taken(name := convert.named("id", convert.text, mapping["id"]))
                if (first := listed.setdefault(name, mapping)) is not mapping:
                    message = f"the id {shown(name)} is taken, on line {first.place.line}"
                    raise Mistake(message, "give each job an id of its own")
        return listed

    def _job(self, job_id: str, mapping: Map, reservation: str | None, root: str) -> Job:
        get = partial(self._get, mapping)
        text, written = self._command(job_id, mapping)
        lint.check_script(text, mapping.place, self._problems, is_for_slurm=True)
        cwd = get("cwd", _path, self._cwd)
        env, secrets = get("env", _env, ({}, {}))
        inputs = get("inputs", lambda value: tuple(paths.files(paths.typed(value))), ())
        axes = get("axes", convert.mapping, {})
        values = _DEFAULTS | {
            name: get(key, _READERS[name], _DEFAULTS[name]) for key in mapping if (name := _VALUES.get(key))
        }
        with self._problems.at(mapping.places.get("nodes", mapping.place)):
            values |= resources.gpu_fields(values["gpus"], values["gpu_memory"], values["nodes"])
        if mapping.get("uses"):
            self._problems.error(
                mapping.places["uses"], "a flat plan has no services", "use a YAML experiment", "uses"
            )
        own = {key: [get(key, read)] for key, read in clusters.READERS.items() if key in mapping}
        values |= self._cluster.job_fields(values["nodes"], own)
        if self._cluster.uses_srun(values.get("slurm")):
            text = CommandWrapper(f"{root}/{job_id}", in_tasks=True).around(text)
        return Job(
            id=job_id,
            name=get("name", convert.text, job_id),
            command=text,
            cwd=paths.anchored(cwd, self._folder) if cwd else self._folder,
            fingerprint=fingerprints.of(written, env, secrets, cwd, inputs),
            axes=plain(axes),
            labels=points.labels(axes),
            reservation=reservation,
            outputs=get("outputs", lambda value: tuple(paths.outputs(paths.typed(value))), ()),
            checkpoint=get("checkpoint", _path),
            inputs=inputs,
            env=env,
            secrets=secrets,
            **self._links(mapping),
            **values,
        )

    def _links(self, mapping: Map) -> dict[str, Any]:
        deps = self._get(mapping, "deps", partial(_deps, self._ids), {})
        releases = self._get(mapping, "releases", _texts, ())
        return {
            "needs": self._existing(deps.get("needs", ()), "deps", mapping),
            "after": self._existing(deps.get("after", ()), "deps", mapping),
            "gates": tuple(map(Gate, deps.get("file", ()))),
            "releases": self._existing(releases, "releases", mapping),
        }

    def _command(self, job_id: str, mapping: Map) -> tuple[str, str]:
        """Return the command, and what of it the fingerprint covers: not where the plan's folder lies."""
        given = [key for key in ("command", "script") if mapping.get(key) not in (None, "")]
        if len(given) != 1:
            message = f"the job '{job_id}' needs either a 'command' or a 'script'"
            self._problems.error(mapping.place, message, "give it one of them")
            return "", ""
        text = self._get(mapping, given[0], convert.text, "")
        if given == ["command"]:
            return text, text
        return f"bash {script.word(str(self._path.parent / text))}", f"bash {script.word(text)}"

    def _existing(self, names: Iterable[str], key: str, mapping: Map) -> tuple[str, ...]:
        found = []
        for name in names:
            if name in self._ids:
                found.append(self._ids[name])
                continue
            fix = "correct it" if self._problems.many else suggest(name, self._ids)
            place = mapping.places.get(key, mapping.place)
            self._problems.error(place, f"'{key}' names {shown(name)}, which is no job's id", fix)
        return tuple(found)

    def _reservations(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """Return the reservations' GPUs by name, and the reservation of each job that has one."""
        found, members = settings.ReservationReader(self._problems), dict[str, str]()
        for number, mapping in enumerate(self._objects("reservations"), 1):
            self._known(mapping, ("name", "gpus", "jobs"))
            name = self._get(
                mapping, "name", convert.text, "reserved" if number == 1 else f"reserved-{number}"
            )
            if name in found.declared:
                self._problems.error(mapping.place, f"two reservations are called '{name}'", "rename one")
            found.add(name, mapping.place, partial(mapping.get, "gpus"))
            place = mapping.places.get("jobs", mapping.place)
            for job in self._existing(self._get(mapping, "jobs", _texts, ()), "jobs", mapping):
                if found.declared[name] and members.setdefault(job, name) != name:
                    message = f"the job '{job}' is in the reservations '{members[job]}' and '{name}'"
                    self._problems.error(place, message, "keep it in one")
        return found.real, members


def _fitted(written: Iterable[str]) -> dict[str, str]:
    fitted = {name: ids.fitted(name) for name in written}
    renamed = ids.case_safe(fitted.values())
    return {name: renamed.get(each, each) for name, each in fitted.items()}


def _env(value: Any) -> tuple[dict[str, str], dict[str, str]]:
    return variables.merged([variables.layer(paths.typed(convert.mapping(value)))])


def _path(value: Any) -> str:
    return paths.path(paths.typed(value))


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(convert.text, convert.flat(value))))


def _deps(known: Collection[str], value: Any) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for dep in _texts(value):
        kind, colon, rest = (dep, "", "") if dep in known else dep.partition(":")
        if colon and (kind not in ("after", "file") or not rest):
            raise Mistake(f"cannot hold {shown(dep)}", "write ID, after:ID or file:PATH")
        found.setdefault(kind if colon else "needs", []).append(rest if colon else dep)
    return found
