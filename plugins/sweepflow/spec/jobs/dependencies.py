"""Resolves `needs`, `after`, `uses`, `releases` and gates to jobs, and refuses cycles."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from sweepflow.plan import Gate, Job
from sweepflow.spec.expr import paths
from sweepflow.spec.expr.template import Template
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.entry import JobEntry
from sweepflow.spec.matrix import points
from sweepflow.spec.matrix.points import TRIAL, Group, Point
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Abandoned, Mistake, Problems, suggest
from sweepflow.spec.parse.values import Place, shown
from sweepflow.spec.schema import convert
from sweepflow.util.graph import topological_order

# One thing that a job waits for: the key that says so, and the jobs of which any one can bring it about.
_Wait = tuple[str, tuple[str, ...]]
_VERBS = {
    "needs": "needs",
    "after": "comes after",
    "uses": "uses",
    "wait_for": "waits for a file of",
    "hold": "is released by",
}


@dataclass(frozen=True, slots=True)
class _Target:
    job: str
    where: Mapping[Any, Any] = field(default_factory=dict)
    join: list[str] | None = None
    optional: bool = False

    @classmethod
    def of(cls, item: Any) -> "list[_Target]":
        if not isinstance(item, dict):
            return [cls(convert.text(item))]
        given = convert.fields(item, ("job", "if", "where", "join", "optional"))
        if "job" not in item:
            raise Mistake("has an entry with no 'job'", "write {job: NAME, where: {AXIS: VALUE}}")
        if not convert.condition(given.get("if", True)):
            return []
        where = convert.named("where", convert.mapping, given.get("where", {}))
        join = [convert.text(axis) for axis in convert.flat(given["join"])] if "join" in given else None
        optional = convert.named("optional", convert.boolean, given.get("optional", False))
        return [cls(convert.text(job), where, join, optional) for job in convert.flat(item["job"])]


class Linker:
    """Finds the jobs that each draft's `needs`, `after`, `uses` and `releases` name."""

    def __init__(
        self,
        drafts: Mapping[JobEntry, list[Draft]],
        repeats: Callable[[], Collection[str]],
        problems: Problems,
    ) -> None:
        # A function, since the params that it reads are then no longer free for a trigger form.
        self._repeats = cache(repeats)
        self._problems = problems
        self._entries = {entry.name: entry for entry in drafts}
        self._drafts = drafts
        self._by_id = {draft.id: draft for found in drafts.values() for draft in found}
        self._groups: dict[JobEntry, list[Group]] = {}

    def link_all(self) -> None:
        total = 0
        most = limits.LINKS.value
        for entry, drafts in self._drafts.items():
            for draft in drafts:
                if (total := total + self.link(draft)) > most:
                    raise limits.LINKS.exceeded(total, "the plan has at least", entry.place)

    def link(self, draft: Draft) -> int:
        """Give the job its dependencies, and say how many it has."""
        named: dict[str, list[Draft]] = {}
        used: dict[str, list[Draft]] = {}
        for key, names in (("needs", named), ("after", named), ("uses", used), ("releases", {})):
            found: list[Draft] = []
            for template in draft.entry.lists.get(key, ()):
                work = partial(self._follow, draft, key, template, names)
                if (more := draft.attempt(key, template, self._problems, work)) is None:
                    draft.entry.failed.add("links")
                found += more or ()
            if key in draft.entry.failed:
                draft.entry.failed.add("links")
            if found:
                draft.links[key] = list(dict.fromkeys(found))
        draft.named = {name: list(dict.fromkeys(jobs)) for name, jobs in named.items()}
        if used:
            draft.used = {name: list(dict.fromkeys(jobs)) for name, jobs in used.items()}
        if draft.entry.reads.best:
            _follow_candidates(draft)
        return sum(map(len, draft.links.values()))

    def _follow(
        self, draft: Draft, key: str, template: Template, named: dict[str, list[Draft]]
    ) -> list[Draft]:
        # An entry whose `if` fails still has its name, with no jobs, so that `needs.NAME.dirs` works.
        if isinstance(template.written, dict) and isinstance(name := template.written.get("job"), str):
            named.setdefault(name, [])
        found: list[Draft] = []
        for item in convert.flat(draft.early(key, template)):
            for target in convert.named(key, _Target.of, item):
                takes_best = key in ("needs", "after") and target.job in draft.entry.reads.best
                jobs = self._find(draft.point, key, target, self._repeats() if takes_best else None)
                if jobs:
                    _check_kind(key, jobs[0].entry)
                named.setdefault(target.job, []).extend(jobs)
                if jobs and jobs[0].entry.name != target.job:
                    named.setdefault(jobs[0].entry.name, []).extend(jobs)
                found += jobs
        return found

    def _find(self, point: Point, key: str, target: _Target, repeats: Collection[str] | None) -> list[Draft]:
        """Return the jobs that the target names. `repeats` is given where the best of them is taken."""
        entry = self._entries.get(target.job)
        if entry is None:
            return self._by_its_id(key, target)
        if entry.incomplete:
            raise Abandoned
        drafts = self._drafts[entry]
        if entry not in self._groups:
            self._groups[entry] = points.grouped([draft.point for draft in drafts])
        groups = self._groups[entry]
        where = points.pattern(target.where, groups) if target.where else {}
        if groups and (where or target.join):
            _check_axes(target, [*where, *(target.join or ())], groups)
        positions: list[int] = []
        for group in groups:
            positions += group.find(_joined(point, group, target, repeats) | where)
        if not positions and not target.optional:
            asked = {**(_joined(point, groups[0], target, repeats) if groups else {}), **where}
            values = ", ".join(f"{axis}: {shown(values[0])}" for axis, values in asked.items())
            message = f"'{key}' matches no job: '{target.job}' has none" + (
                f" with {values}" if values else ""
            )
            raise Mistake(message, "add that job, change 'where' or 'join', or say optional: true").about(
                target.job
            )
        return [drafts[position] for position in sorted(positions)]

    def _by_its_id(self, key: str, target: _Target) -> list[Draft]:
        if target.job in self._by_id:
            if target.where or target.join:
                raise Mistake(
                    f"'{target.job}' is one job's id, so 'where' and 'join' do not apply", "remove them"
                )
            return [self._by_id[target.job]]
        if target.optional:
            return []
        if any(e.incomplete and ("id" in e.places or target.job.startswith(e.name)) for e in self._drafts):
            raise Abandoned
        fix = "correct it" if self._problems.many else suggest(target.job, [*self._entries, *self._by_id])
        if "," in target.job:
            fix = f"write a list: [{target.job}]"
        raise Mistake(f"'{key}' names {shown(target.job)}, which is no job's name or id", fix).about(
            target.job
        )


def _follow_candidates(draft: Draft) -> None:
    """Make the jobs whose best it takes `after`, since a pruned or a failed trial must not block it."""
    needs, best = draft.links.get("needs", []), draft.entry.reads.best
    draft.links["needs"] = [each for each in needs if each.entry.name not in best]
    moved = [each for each in needs if each.entry.name in best]
    draft.links["after"] = list(dict.fromkeys([*moved, *draft.links.get("after", ())]))


def _check_kind(key: str, entry: JobEntry) -> None:
    if key == "uses" and not entry.service and "service" not in entry.failed:
        fix = f"write needs: {entry.name}, or give it service: {{ready: COMMAND}}"
        raise Mistake(f"'uses' names '{entry.name}', which is no service", fix).about(entry.name)
    if key in ("needs", "after") and entry.service:
        message = f"'{key}' names the service '{entry.name}', which ends only when its users have"
        raise Mistake(message, f"write uses: {entry.name}, or name its users here").about(entry.name)


def _check_axes(target: _Target, names: Iterable[str], groups: list[Group]) -> None:
    for name in names:
        if any(group.sample.chooses(name) for group in groups):
            message = f"'{target.job}' chooses '{name}' only when a trial starts, too late to find jobs by it"
            raise Mistake(message, f"use the axis '{TRIAL}', or needs.{target.job}.best").about(name)
        if not any(group.sample.reader(name) for group in groups):
            fix = suggest(name, points.axis_names(groups))
            raise Mistake(f"'{target.job}' has no axis '{name}'", fix).about(name)


def _joined(
    point: Point, group: Group, target: _Target, repeats: Collection[str] | None
) -> dict[str, list[Any]]:
    if target.join is None:
        shared = {axis: [value] for axis, value in point.axes.items() if axis in group.sample.axes}
        if repeats is None:
            return shared
        # A second search numbers its trials too, and that says nothing about the first one's.
        apart = {*repeats, TRIAL} if group.sample.space else repeats
        return {axis: values for axis, values in shared.items() if axis not in apart}
    wanted = {}
    for axis in target.join:
        if (read := point.reader(axis)) is None:
            raise Mistake(
                f"'join' names '{axis}', which is not an axis of this job", suggest(axis, point.axes)
            )
        wanted[axis] = [read(point)]
    return wanted


def with_producers(jobs: Sequence[Job], root: str) -> list[Job]:
    """Return the jobs, each gate with the jobs that declare its file as an output."""
    if not any(job.gates for job in jobs):
        return list(jobs)
    writers: dict[str, list[str]] = {}
    for job in jobs:
        env = own_variables(job, root) if job.outputs else {}
        for output in job.outputs:
            if output.kind == "path":
                writers.setdefault(paths.normal(output.value, env["SWEEPFLOW_JOB_DIR"], env), []).append(
                    job.id
                )
    return [replace(job, gates=tuple(_gates(job, root, writers))) if job.gates else job for job in jobs]


def own_variables(job: Job, root: str) -> dict[str, str]:
    """Return the variables that the job sets, each in terms of the inherited ones."""
    env = {"SWEEPFLOW_JOB_ID": job.id, "SWEEPFLOW_JOB_DIR": paths.escaped(f"{root}/{job.id}")}
    for name, value in job.env.items():
        env[name] = paths.resolved(value, env)[:4096]
    return env


def _gates(job: Job, root: str, writers: dict[str, list[str]]) -> Iterator[Gate]:
    env = own_variables(job, root)
    for gate in job.gates:
        found = writers.get(paths.normal(gate.path, paths.resolved(job.cwd, env), env), ())
        yield Gate(gate.path, tuple(writer for writer in dict.fromkeys(found) if writer != job.id))


def report_cycles(jobs: Sequence[Job], place: Callable[[str, str], Place], problems: Problems) -> None:
    """Report each cycle of jobs that wait for each other. `place` says where a job's key is written."""
    if _in_order(jobs):
        return
    stuck = _stuck(jobs)
    visited: set[str] = set()
    for start in stuck:
        trail: dict[str, str] = {}
        current = start
        while current not in visited:
            visited.add(current)
            key, others = next(wait for wait in stuck[current] if all(other in stuck for other in wait[1]))
            trail[current], current = key, others[0]
        if current in trail:
            cycle = list(trail.items())[list(trail).index(current) :]
            message = f"these jobs wait for each other in a cycle: {_drawn(cycle)}"
            problems.error(place(*cycle[0]), message, _explained(cycle), "cycle")


def _in_order(jobs: Sequence[Job]) -> bool:
    """Return whether each job is listed after all that it waits for, which cheaply rules out a cycle."""
    earlier: set[str] = set()
    for job in jobs:
        producers = [producer for gate in job.gates for producer in gate.producers]
        if job.releases or not earlier.issuperset((*job.needs, *job.after, *job.uses, *producers)):
            return False
        earlier.add(job.id)
    return True


def _stuck(jobs: Sequence[Job]) -> dict[str, list[_Wait]]:
    """Return the jobs that could never start even if every other one succeeded, with what they wait for."""
    releasers: dict[str, list[str]] = {}
    for job in jobs:
        for held in job.releases:
            releasers.setdefault(held, []).append(job.id)
    waits = {job.id: _waits(job, releasers) for job in jobs}
    # Each wait is a node of its own, between its job and those that can end it.
    choices = {wait: wait[1] for own in waits.values() for wait in own}
    graph: dict[Any, Sequence[Any]] = {**waits}
    graph.update(choices)
    can_start = set(topological_order(graph, any_of=choices))
    return {name: own for name, own in waits.items() if name not in can_start}


def _waits(job: Job, releasers: dict[str, list[str]]) -> list[_Wait]:
    waits: list[_Wait] = [("needs", (other,)) for other in job.needs]
    waits += [("after", (other,)) for other in job.after]
    waits += [("uses", (other,)) for other in job.uses]
    waits += [("wait_for", gate.producers) for gate in job.gates if gate.producers]
    if job.hold and job.id in releasers:
        waits.append(("hold", tuple(releasers[job.id])))
    return waits


def _drawn(cycle: list[tuple[str, str]]) -> str:
    names = [name for name, _ in (*cycle, cycle[0])]
    if len(names) > 12:
        names[6:-4] = [f"({len(names) - 10} more)"]
    return " -> ".join(names)


def _explained(cycle: list[tuple[str, str]]) -> str:
    steps = zip(cycle[:6], [*cycle[1:], cycle[0]], strict=False)
    return "remove one link: " + "; ".join(
        f"{name} {_VERBS[key]} {other}" for (name, key), (other, _) in steps
    )
