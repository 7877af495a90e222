"""Makes the plan's `Search` for each entry that has one, and tells its jobs their settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sweepflow.plan import EarlyStop, Search
from sweepflow.spec.jobs import ids
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.entry import JobEntry
from sweepflow.spec.matrix import points
from sweepflow.spec.matrix.points import SearchSpace
from sweepflow.spec.parse.problems import Problems, suggest
from sweepflow.spec.parse.values import shown
from sweepflow.spec.schema.toplevel import TopLevel

_KEYS = ("goal", "early_stop", "budget")


def entry_value(drafts: list[Draft], key: str, problems: Problems) -> Any:
    """Return the value of a key that holds for a whole entry, on which its jobs must agree."""
    entry, value = drafts[0].entry, drafts[0].checked(key, problems)
    for draft in drafts[1:] if key in entry.computed else ():
        if draft.checked(key, problems) != value and id(entry.computed[key]) not in entry.failed:
            message = f"'{key}' holds for all of '{entry.name}', and differs at {draft.point}"
            problems.error(entry.places[key], message, "use no axis in it, or split the entry", key)
            break
    return value


def searches_of(
    by_entry: Mapping[JobEntry, list[Draft]], top: TopLevel, problems: Problems
) -> dict[str, Search]:
    """Return the searches by entry, and set `trial_name` in their drafts."""
    followers = {
        name: entry
        for entry, drafts in by_entry.items()
        for name in entry.reads.best
        if any(draft.named and draft.named.get(name) for draft in drafts)
    }
    found = {}
    for entry, drafts in by_entry.items():
        if drafts and (search := _search(drafts, followers.get(entry.name), top, problems)):
            found[entry.name] = search
            _name_trials(drafts, top.repeats, problems)
    return found


def _search(
    drafts: list[Draft], follower: JobEntry | None, top: TopLevel, problems: Problems
) -> Search | None:
    entry = drafts[0].entry
    space = next((draft.point.space for draft in drafts if draft.point.space), None)
    if entry.service:
        for key in [key for key in _KEYS if key in entry.own_keys] + (["matrix"] if space else []):
            message = f"'{entry.name}' is a service, which has no result for a search to compare"
            problems.error(entry.places[key], message, "search in the entry that uses it")
        return None
    goal, rule, budget = (entry_value(drafts, key, problems) for key in _KEYS)
    if not (goal or rule or budget or space or follower):
        return None
    goal = goal or next(iter(top.goals.items()), None)
    if goal is None and (rule or space or follower) and not entry.has_failed("goal"):
        _report_no_goal(entry, rule, None if rule or space else follower, problems)
    if rule:
        _check_groups(rule, drafts, top.repeats, problems)
    if space:
        _check_space(space, entry, top.repeats, problems)
    asked = (draft.checked(key, problems) for draft in drafts for key in ("gpus", "gpu_memory"))
    if budget and "budget" in entry.own_keys and not any(asked):
        message = f"'budget' counts GPU-hours, and '{entry.name}' asks for no GPU"
        problems.warn(entry.places["budget"], message, "add 'gpus', or limit the number of trials")
    search = Search(early_stop=rule, budget=budget)
    if goal:
        search = replace(search, metric=goal[0], direction=goal[1])
    return replace(search, chosen=space.chosen, seed=space.seed) if space else search


def _report_no_goal(
    entry: JobEntry, rule: EarlyStop | None, follower: JobEntry | None, problems: Problems
) -> None:
    if follower:
        place, why = follower.reads.best[entry.name].place, f"'{follower.name}' takes its best"
    elif rule:
        place, why = entry.places["early_stop"], "it has 'early_stop'"
    else:
        place, why = entry.places["matrix"], "it has 'method: tpe'"
    fix = f"add goal: {{val_loss: min}} to '{entry.name}', with the name of your metric"
    problems.error(place, f"'{entry.name}' needs a goal, since {why}", fix)


def _check_groups(rule: EarlyStop, drafts: list[Draft], repeats: tuple[str, ...], problems: Problems) -> None:
    entry = drafts[0].entry
    axes = dict.fromkeys(axis for draft in drafts for axis in draft.point.axes)
    for axis in rule.by:
        if axis in repeats:
            why, fix = "whose jobs are averaged", "remove it here, or from report.repeats"
        elif any(axis in draft.point.chosen for draft in drafts):
            why, fix = "which TPE chooses", "move it out of 'sample', to be an axis beside it"
        elif axis not in axes and "early_stop" in entry.own_keys:
            why, fix = f"which is no axis of '{entry.name}'", suggest(axis, axes)
        else:
            continue
        problems.error(entry.places["early_stop"], f"'by' names {shown(axis)}, {why}", fix)


def _check_space(space: SearchSpace, entry: JobEntry, repeats: tuple[str, ...], problems: Problems) -> None:
    place = entry.places["matrix"]
    for axis, values in space.typed.items():
        if axis in repeats:
            message = f"TPE would choose '{axis}', whose values only repeat a setting"
            problems.error(place, message, "move it out of 'sample', or change report.repeats")
        elif axis in entry.own_lets:
            problems.error(
                entry.lets[axis].place, f"'{axis}' is both an axis and a 'let' name", "rename one of them"
            )
        elif entry.reads.names.isdisjoint({"axes", *points.with_bound_keys({axis: values[0]})}):
            message = f"TPE chooses '{axis}', which '{entry.name}' never uses"
            problems.warn(place, message, f"pass ${{{{ {axis} }}}} in 'run', 'args', 'env' or 'config'")


def _name_trials(drafts: list[Draft], repeats: tuple[str, ...], problems: Problems) -> None:
    """Name each setting as its job would be called if there were no repeat axes."""
    owners: dict[str, str] = {}
    for draft in drafts:
        axes = {axis: value for axis, value in draft.point.axes.items() if axis not in repeats}
        baseline = draft.checked("baseline", problems) or {}
        name = ids.default(draft.entry.name, replace(draft.point, axes=axes), baseline)
        whole = points.identity(axes)
        draft.trial_name = name if owners.setdefault(name, whole) == whole else ids.hashed(name, whole)
