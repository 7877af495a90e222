"""Gives each job of an experiment an id of its own."""

from functools import partial

from sweepflow.spec import ids
from sweepflow.spec.draft import Draft
from sweepflow.spec.problems import Mistake, Problems


def give_id(draft: Draft, problems: Problems) -> bool:
    """False where the job's `if` drops it, or it can have no id."""
    entry, found = draft.entry, {}
    for key in ("if", "id", "baseline"):
        found[key] = entry.fixed[key]
        if template := entry.computed.get(key):
            found[key] = draft.attempt(key, template, problems, partial(draft.setting, key))
            if id(template) in entry.failed:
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


def separate(drafts: list[Draft], problems: Problems) -> None:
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
