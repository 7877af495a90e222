"""Expands the entries under `jobs:` to a draft of each job, with an id of its own."""

from functools import partial

from sweepflow.spec.expr.scope import Scope
from sweepflow.spec.jobs import ids
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.entry import Entries, JobEntry, compile_checked
from sweepflow.spec.matrix.expand import Expansion, Matrix
from sweepflow.spec.matrix.points import Point
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.document import Sources
from sweepflow.spec.parse.problems import Abandoned, Mistake, Problems, TooLarge
from sweepflow.spec.parse.values import Map, Place, as_text
from sweepflow.spec.schema import overrides
from sweepflow.spec.schema.toplevel import TopLevel


def expand_jobs(
    top: TopLevel, root: str, sources: Sources, problems: Problems
) -> dict[JobEntry, list[Draft]]:
    """Return a draft of each job, with its id, by entry."""
    expansion = Expansion(sources, problems)
    # All are counted before any is made.
    points = {entry: _points(entry, top, expansion, problems) for entry in _entries(top, problems)}
    by_entry = {}
    for entry, found in points.items():
        made = (Draft(top.names, entry, point, root) for point in found)
        by_entry[entry] = [draft for draft in made if _give_id(draft, problems)]
    _separate([draft for drafts in by_entry.values() for draft in drafts], problems)
    return by_entry


def _entries(top: TopLevel, problems: Problems) -> list[JobEntry]:
    written = top.written
    entries = list(Entries(written, top.lets, problems))
    if not entries and isinstance(written.get("jobs"), Map | None):
        place = written.places.get("jobs", written.place)
        problems.error(place, "the experiment has no jobs", "add jobs: {hello: {run: echo hello}}")
    if top.source.args:
        _add_args(entries, top, problems)
    return entries


def _add_args(entries: list[JobEntry], top: TopLevel, problems: Problems) -> None:
    own = {e.name: [layer.written for layer in (*e.lists.get("args_from", ()), *e.args)] for e in entries}
    extra = overrides.extra_args(top.source.args, own, problems)
    for entry in entries:
        entry.args += [compile_checked(layer, at, problems) for layer, at in extra[entry.name]]


def _points(entry: JobEntry, top: TopLevel, expansion: Expansion, problems: Problems) -> list[Point]:
    if entry.incomplete:
        return []
    place = entry.places.get("matrix", entry.place)
    try:
        return _expanded(entry, top, expansion, problems)
    except TooLarge as mistake:
        raise mistake.at(place) from None
    except Mistake as mistake:
        problems.report(mistake.at(place))
    except Abandoned:
        pass
    entry.incomplete = True
    return []


def _expanded(entry: JobEntry, top: TopLevel, expansion: Expansion, problems: Problems) -> list[Point]:
    exclude, include = entry.lists.get("exclude", []), entry.lists.get("include", [])
    scope = partial(Scope, top.names, entry.lets)
    points = expansion.points(entry.matrix, exclude, include, scope)
    if text := limits.foreseen(points, lambda point: len(as_text(point.axes))):
        limits.PLAN_SIZE.check(text, "the axis values of its jobs would take about")
    for name in entry.own_lets:
        if points and all(name in point.index for point in points):
            message = f"'{name}' is both an axis and a 'let' name"
            problems.error(entry.lets[name].place, message, "rename one of them")
    if not points and entry.matrix:
        _warn_of_emptied(entry.name, entry.matrix, top, problems)
    return points


def _warn_of_emptied(name: str, matrix: Matrix, top: TopLevel, problems: Problems) -> None:
    """Warn of a param that `--set` empties, which may be a slip. In the file, that switches an entry off."""
    expressions = [each for axis in matrix.templates for each in axis.expressions if not each.error]
    used = {path[:2] for each in expressions for path in each.paths}
    for typed in top.source.sets:
        param = typed.partition("=")[0].strip()
        if ("params", param) in used and top.params.given.get(param) == []:
            message = f"'{param}' has no values, so '{name}' has no jobs"
            problems.warn(Place(f"--set {typed}", None), message, "add some")


def _give_id(draft: Draft, problems: Problems) -> bool:
    """Set the draft's id. Return False where the job's `if` drops it, or it can have no id."""
    entry, found = draft.entry, {}
    for key in ("if", "id", "baseline"):
        found[key] = draft.checked(key, problems)
        if key in entry.computed and id(entry.computed[key]) in entry.failed:
            entry.incomplete = True
            return False
        if not found["if"]:
            return False
    chosen = found["id"]
    draft.id = ids.fitted(chosen) if chosen else ids.default(entry.name, draft.point, found["baseline"])
    try:
        ids.refuse_taken(draft.id)
    except Mistake as mistake:
        problems.report(mistake.at(entry.places.get("id", entry.place)))
    return True


def _separate(drafts: list[Draft], problems: Problems) -> None:
    """Refuse two jobs with one id, and keep ids that differ only in case from sharing a folder."""
    seen: dict[str, Draft] = {}
    for draft in drafts:
        if (first := seen.setdefault(draft.id, draft)) is not draft:
            entry, both = draft.entry, f"{_described(first)} and {_described(draft)}"
            fix = "remove one, or write an 'id' that tells them apart"
            place = entry.places.get("id") or entry.places.get("matrix") or entry.place
            problems.error(place, f"two jobs have the id '{draft.id}': {both}", fix, "same id")
    renamed = ids.case_safe(seen)
    for draft in drafts if renamed else ():
        draft.id = renamed.get(draft.id, draft.id)


def _described(draft: Draft) -> str:
    return f"'{draft.entry.name}'" + (f" at {draft.point}" if draft.point.axes else "")
