"""Which jobs an entry of `needs`, `after` or `releases` names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sweepflow.spec import convert, limits, points
from sweepflow.spec.draft import Draft
from sweepflow.spec.entry import Entry
from sweepflow.spec.points import Group, Point
from sweepflow.spec.problems import Abandoned, Mistake, Problems, suggest
from sweepflow.spec.template import Template
from sweepflow.spec.values import shown


@dataclass(frozen=True, slots=True)
class _Wish:
    job: str
    where: Mapping[Any, Any] = field(default_factory=dict)
    join: list[str] | None = None
    optional: bool = False

    @classmethod
    def of(cls, item: Any) -> "list[_Wish]":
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
    def __init__(self, drafts: Mapping[Entry, list[Draft]], problems: Problems) -> None:
        self._problems = problems
        self._entries = {entry.name: entry for entry in drafts}
        self._drafts = drafts
        self._by_id = {draft.id: draft for found in drafts.values() for draft in found}
        self._groups: dict[Entry, list[Group]] = {}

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
        for key in ("needs", "after", "releases"):
            found: list[Draft] = []
            for template in draft.entry.lists.get(key, ()):
                work = partial(self._follow, draft, key, template, named if key != "releases" else {})
                if (more := draft.attempt(key, template, self._problems, work)) is None:
                    draft.entry.failed.add("links")
                found += more or ()
            if key in draft.entry.failed:
                draft.entry.failed.add("links")
            if found:
                draft.links[key] = list(dict.fromkeys(found))
        draft.named = {name: list(dict.fromkeys(jobs)) for name, jobs in named.items()}
        return sum(map(len, draft.links.values()))

    def _follow(
        self, draft: Draft, key: str, template: Template, named: dict[str, list[Draft]]
    ) -> list[Draft]:
        # An entry whose `if` fails still has its name, with no jobs, so that `needs.NAME.dirs` works.
        if isinstance(template.written, dict) and isinstance(name := template.written.get("job"), str):
            named.setdefault(name, [])
        found: list[Draft] = []
        for item in convert.flat(draft.early(key, template)):
            for wish in convert.named(key, _Wish.of, item):
                jobs = self._find(draft.point, key, wish)
                named.setdefault(wish.job, []).extend(jobs)
                if jobs and jobs[0].entry.name != wish.job:
                    named.setdefault(jobs[0].entry.name, []).extend(jobs)
                found += jobs
        return found

    def _find(self, point: Point, key: str, wish: _Wish) -> list[Draft]:
        entry = self._entries.get(wish.job)
        if entry is None:
            return self._by_its_id(key, wish)
        if entry.incomplete:
            raise Abandoned
        drafts = self._drafts[entry]
        if entry not in self._groups:
            self._groups[entry] = points.grouped([draft.point for draft in drafts])
        groups = self._groups[entry]
        where = points.pattern(wish.where, groups) if wish.where else {}
        if groups and (where or wish.join):
            _check_axes(wish, [*where, *(wish.join or ())], groups)
        positions: list[int] = []
        for group in groups:
            positions += group.find(_joined(point, group, wish) | where)
        if not positions and not wish.optional:
            asked = {**(_joined(point, groups[0], wish) if groups else {}), **where}
            values = ", ".join(f"{axis}: {shown(values[0])}" for axis, values in asked.items())
            message = f"'{key}' matches no job: '{wish.job}' has none" + (f" with {values}" if values else "")
            raise Mistake(message, "add that job, change 'where' or 'join', or say optional: true").about(
                wish.job
            )
        return [drafts[position] for position in sorted(positions)]

    def _by_its_id(self, key: str, wish: _Wish) -> list[Draft]:
        if wish.job in self._by_id:
            if wish.where or wish.join:
                raise Mistake(
                    f"'{wish.job}' is one job's id, so 'where' and 'join' do not apply", "remove them"
                )
            return [self._by_id[wish.job]]
        if wish.optional:
            return []
        if any(e.incomplete and ("id" in e.places or wish.job.startswith(e.name)) for e in self._drafts):
            raise Abandoned
        fix = "correct it" if self._problems.many else suggest(wish.job, [*self._entries, *self._by_id])
        if "," in wish.job:
            fix = f"write a list: [{wish.job}]"
        raise Mistake(f"'{key}' names {shown(wish.job)}, which is no job's name or id", fix).about(wish.job)


def _check_axes(wish: _Wish, names: Iterable[str], groups: list[Group]) -> None:
    for name in names:
        if not any(group.sample.reader(name) for group in groups):
            fix = suggest(name, points.axis_names(groups))
            raise Mistake(f"'{wish.job}' has no axis '{name}'", fix).about(name)


def _joined(point: Point, group: Group, wish: _Wish) -> dict[str, list[Any]]:
    if wish.join is None:
        return {axis: [value] for axis, value in point.axes.items() if axis in group.sample.axes}
    wanted = {}
    for axis in wish.join:
        if (read := point.reader(axis)) is None:
            raise Mistake(
                f"'join' names '{axis}', which is not an axis of this job", suggest(axis, point.axes)
            )
        wanted[axis] = [read(point)]
    return wanted
