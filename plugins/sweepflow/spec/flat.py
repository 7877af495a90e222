"""A flat `plan.json`: jobs listed one by one, with no matrices and no expressions."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sweepflow.plan import Gate, Job, Plan, Source
from sweepflow.spec import clusters, command, convert, graph, ids, keys, limits, paths, quoting, settings
from sweepflow.spec.harness import Harness
from sweepflow.spec.problems import Mistake, Problems, closest, suggest
from sweepflow.spec.values import Map, Place, plain, shown

_VALUES = {
    ("est_hours" if name == "estimate" else name): name for name in keys.JOB_VALUES if name != "reservation"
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
    "releases",
    *_VALUES,
    *clusters.READERS,
)
_SYNONYMS = {"estimate": "est_hours", "needs": "deps", "run": "command"}
_TOP = ("name", "jobs", "reservations", "cwd", *keys.TOP_VALUES)


class FlatPlan:
    def __init__(self, top: Any, source: Source, path: Path, problems: Problems) -> None:
        if not isinstance(top, Map):
            message = "the file is empty" if top is None else "a plan must be an object with a list of 'jobs'"
            raise Mistake(message, 'write {"jobs": [{"id": "a", "command": "true"}]}', Place(source.path, 1))
        self._source = source
        self._path = path
        self._problems = problems
        self._ignored: set[str] = set()
        self._top = self._known(top, _TOP)
        self._cwd: str | None = self._get(self._top, "cwd", _path)
        self._written: dict[str, Map] = {}

    def plan(self, runs: Path, site: clusters.Site) -> Plan:
        stem = self._path.stem
        default = settings.name_from(self._path.parent.name if stem.lower() == "plan" else stem)
        name = self._get(self._top, "name", settings.name, default)
        values = {
            key: self._get(self._top, key, spec.convert, spec.default)
            for key, spec in keys.TOP_VALUES.items()
        }
        cluster = clusters.Cluster(values, site, str(self._path.parent))
        jobs = [self._placed(job, cluster, str(runs / name)) for job in self._jobs()]
        reservations, members = self._reservations()
        jobs = [replace(job, reservation=members[job.id]) if job.id in members else job for job in jobs]
        jobs = graph.with_producers([self._linked(job) for job in jobs], str(runs / name))
        graph.report_cycles(jobs, self._place, self._problems)
        return Plan(
            name=name,
            source=self._source,
            jobs=tuple(jobs),
            reservations=reservations,
            min_free_bytes=values.pop("min_free_disk"),
            warnings=self._problems.warnings,
            **values | cluster.plan_fields,
        )

    def _placed(self, job: Job, cluster: clusters.Cluster, root: str) -> Job:
        written = self._written[job.id]
        own = {
            key: [self._get(written, key, read)] for key, read in clusters.READERS.items() if key in written
        }
        fields = cluster.job_fields(job.nodes, own)
        if cluster.uses_srun(fields.get("slurm")):
            fields["command"] = Harness(f"{root}/{job.id}", in_tasks=True).around(job.command, {})
        return replace(job, **fields) if any(fields.values()) else job

    def _place(self, job: str, key: str) -> Place:
        written = self._written[job]
        return written.places.get(key) or written.places.get("deps", written.place)

    def _known(self, mapping: Map, allowed: Collection[str]) -> Map:
        """Other programs write such plans too, so a key is refused only if it looks like one of ours."""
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

    def _jobs(self) -> list[Job]:
        written = list(self._objects("jobs"))
        place = self._top.places.get("jobs", self._top.place)
        limits.JOBS.check(len(written), "the plan has", place)
        if not self._top.get("jobs"):
            self._problems.error(
                place, "the plan has no jobs", 'add "jobs": [{"id": "a", "command": "true"}]'
            )
        jobs: list[Job] = []
        taken: dict[str, str] = {}
        for mapping in written:
            with self._problems.at(mapping.places.get("id", mapping.place)):
                job_id = self._id(self._known(mapping, _JOB), taken)
                self._written[job_id] = mapping
                jobs.append(self._job(job_id, mapping))
        return jobs

    def _id(self, mapping: Map, taken: dict[str, str]) -> str:
        if mapping.get("id") is None:
            raise Mistake("this job has no 'id'", 'add "id": "NAME"')
        job_id: str = convert.named("id", convert.text, mapping["id"])
        ids.refuse_taken(job_id)
        if other := taken.get(job_id.lower()):
            line = self._written[other].place.line
            message = f"the id '{job_id}' is taken by '{other}', on line {line}"
            raise Mistake(message, "give each job an id of its own, whatever the case of its letters")
        taken[job_id.lower()] = job_id
        if not ids.is_valid(job_id):
            message = f"the id {shown(job_id)} cannot name a task and a folder"
            self._problems.error(mapping.places["id"], message, ids.RULE)
        return job_id

    def _job(self, job_id: str, mapping: Map) -> Job:
        get = partial(self._get, mapping)
        text, written = self._command(job_id, mapping)
        cwd = get("cwd", _path, self._cwd)
        folder = paths.escaped(str(self._path.parent))
        env, secrets = get(
            "env",
            lambda value: command.merged_env([command.env_layer(paths.typed(convert.mapping(value)))]),
            ({}, {}),
        )
        inputs = get("inputs", lambda value: tuple(paths.files(paths.typed(value))), ())
        axes = get("axes", convert.mapping, {})
        deps = get("deps", _deps, {})
        values = {
            name: get(key, (spec := keys.JOB_VALUES[name]).convert, spec.default)
            for key, name in _VALUES.items()
        }
        return Job(
            id=job_id,
            name=get("name", convert.text, job_id),
            command=text,
            cwd=paths.anchored(cwd, folder) if cwd else folder,
            fingerprint=command.fingerprint(written, env, secrets, cwd, inputs),
            axes=plain(axes),
            labels=command.labels(axes),
            needs=tuple(deps.get("needs", ())),
            after=tuple(deps.get("after", ())),
            gates=tuple(map(Gate, deps.get("file", ()))),
            releases=get("releases", _texts, ()),
            outputs=get("outputs", lambda value: tuple(paths.outputs(paths.typed(value))), ()),
            inputs=inputs,
            env=env,
            secrets=secrets,
            **values,
        )

    def _command(self, job_id: str, mapping: Map) -> tuple[str, str]:
        """The command, and what of it the fingerprint covers: not where the plan's folder lies."""
        given = [key for key in ("command", "script") if mapping.get(key) not in (None, "")]
        if len(given) != 1:
            message = f"the job '{job_id}' needs either a 'command' or a 'script'"
            self._problems.error(mapping.place, message, "give it one of them")
            return "", ""
        text = self._get(mapping, given[0], convert.text, "")
        if given == ["command"]:
            return text, text
        return f"bash {quoting.word(str(self._path.parent / text))}", f"bash {quoting.word(text)}"

    def _existing(self, names: tuple[str, ...], key: str, place: Place) -> tuple[str, ...]:
        for name in names:
            if name not in self._written:
                fix = "correct it" if self._problems.many else suggest(name, self._written)
                self._problems.error(place, f"'{key}' names {shown(name)}, which is no job's id", fix)
        return tuple(name for name in names if name in self._written)

    def _linked(self, job: Job) -> Job:
        if all(other in self._written for other in (*job.needs, *job.after, *job.releases)):
            return job
        return replace(
            job,
            needs=self._existing(job.needs, "deps", self._place(job.id, "deps")),
            after=self._existing(job.after, "deps", self._place(job.id, "deps")),
            releases=self._existing(job.releases, "releases", self._place(job.id, "releases")),
        )

    def _reservations(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """Their GPUs by name, and the reservation of each job that has one."""
        found, members = settings.Reservations(self._problems), dict[str, str]()
        for number, mapping in enumerate(self._objects("reservations"), 1):
            self._known(mapping, ("name", "gpus", "jobs"))
            name = self._get(
                mapping, "name", convert.text, "reserved" if number == 1 else f"reserved-{number}"
            )
            if name in found.declared:
                self._problems.error(mapping.place, f"two reservations are called '{name}'", "rename one")
            found.add(name, mapping.place, partial(mapping.get, "gpus"))
            place = mapping.places.get("jobs", mapping.place)
            for job in self._existing(self._get(mapping, "jobs", _texts, ()), "jobs", place):
                if found.declared[name] and members.setdefault(job, name) != name:
                    message = f"the job '{job}' is in the reservations '{members[job]}' and '{name}'"
                    self._problems.error(place, message, "keep it in one")
        return found.real, members


def _path(value: Any) -> str:
    return paths.path(paths.typed(value))


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(convert.text, convert.flat(value))))


def _deps(value: Any) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for dep in _texts(value):
        kind, colon, rest = dep.partition(":")
        if colon and (kind not in ("after", "file") or not rest):
            raise Mistake(f"cannot hold {shown(dep)}", "write ID, after:ID or file:PATH")
        found.setdefault(kind if colon else "needs", []).append(rest if colon else dep)
    return found
