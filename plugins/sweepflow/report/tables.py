"""One entry's table: mean, deviation and n over the repeats, and the best row."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from statistics import mean, stdev

from sweepflow.errors import UsageError
from sweepflow.metrics.goals import goals_for, with_own_first
from sweepflow.plan import Plan
from sweepflow.report.model import At, Choice, Result, Row, Statistic, Table
from sweepflow.report.steps import at_best
from sweepflow.util.words import closest, some


@dataclass(frozen=True, slots=True)
class TableSettings:
    """How to make tables: the files' `report` settings, under what was asked for."""

    repeats: tuple[str, ...]
    declared: Mapping[str, str]
    # The metrics that were named, with their goals; and those to show, with all that a glob matches.
    asked: Mapping[str, str | None]
    shown: tuple[str, ...]
    at: At
    # By entry: its own `goal`, which comes before those of the file.
    entry_goals: Mapping[str, Mapping[str, str]]

    @classmethod
    def of(cls, plans: Sequence[Plan], results: Iterable[Result], choice: Choice) -> "TableSettings":
        """Check the choice against the plans and their results. Where plans disagree, the first counts."""
        axes = list(dict.fromkeys(axis for plan in plans for job in plan.jobs for axis in job.labels))
        for axis in choice.repeats or ():
            if axis not in axes:
                raise UsageError(f"no job has an axis {axis}", f"the axes are: {some(axes, 12) or 'none'}")
        if choice.at not in (None, "last", "best"):
            raise UsageError(f"`at` cannot be {choice.at!r}", "give last or best")
        repeats = tuple(dict.fromkeys(axis for plan in plans for axis in plan.repeats))
        declared: dict[str, str] = {}
        for plan in plans:
            declared |= {name: goal for name, goal in plan.goals.items() if name not in declared}
        known = dict.fromkeys(name for result in results for name in result.readings.final)
        return cls(
            repeats if choice.repeats is None else choice.repeats,
            declared,
            *_asked(choice.metrics, known, axes, declared),
            choice.at or plans[0].report_at,
            {
                entry: search.goal
                for plan in reversed(plans)
                for entry, search in plan.searches.items()
                if search.metric
            },
        )


def _asked(
    terms: Iterable[str], known: Collection[str], axes: Collection[str], declared: Mapping[str, str]
) -> tuple[dict[str, str | None], tuple[str, ...]]:
    """Parse `METRIC[:GOAL]` terms. Before the first result nothing is known, and no name is wrong."""
    asked: dict[str, str | None] = {}
    shown: list[str] = []
    for term in terms:
        name, _, goal = term.rpartition(":")
        if goal not in ("min", "max") or not name:
            name, goal = term, ""
        matches = named = [name]
        if known and name not in known:
            matches = [each for each in known if fnmatchcase(each, name) and each not in axes]
            # A glob has no order, so its first match must not decide merely for being first.
            named = [*list(goals_for(matches, declared, {}))[:1], *(matches if goal else ())]
        if not matches:
            near = closest(name, known)
            fix = f"did you mean {near}?" if near else f"the metrics are: {some(list(known), 12)}"
            raise UsageError(f"no job has a metric {name}", fix)
        asked |= {each: asked.get(each) or goal or None for each in named}
        shown += [*named, *matches]
    return asked, tuple(dict.fromkeys(shown))


def table_of(name: str, results: Sequence[Result], settings: TableSettings) -> Table:
    if own := settings.entry_goals.get(name):
        settings = replace(settings, declared=with_own_first(own, settings.declared))
    every = dict.fromkeys(axis for result in results for axis in result.job.labels)
    axes = tuple(axis for axis in every if axis not in settings.repeats)
    # A script that writes its settings beside its results has not measured them.
    found = dict.fromkeys(each for result in results for each in result.readings.final)
    found = {each: None for each in found if each not in every or each in settings.asked}
    metrics = tuple(each for each in settings.shown or found if each in found)
    goals = goals_for(metrics, settings.declared, settings.asked)
    metrics = tuple(dict.fromkeys([*list(goals)[:1], *metrics]))
    step_by = _step_by(results, goals, found, settings) if settings.at == "best" else None
    groups: dict[tuple[str | None, ...], list[Result]] = {}
    for result in results:
        key = tuple(map(result.job.labels.get, axes))
        groups.setdefault(key, []).append(at_best(result, *step_by) if step_by else result)
    rows = _with_best([_row(group, axes, metrics) for group in groups.values()], goals)
    over = tuple(axis for axis in every if axis in settings.repeats)
    return Table(name, axes, over, metrics, goals, rows, rows, bool(settings.shown), step_by)


def statistic(values: Mapping[str, float]) -> Statistic:
    """Return the mean, the deviation and the count of one value from each job."""
    if odd := tuple(job for job, value in values.items() if not math.isfinite(value)):
        return Statistic(math.nan, None, len(values), odd)
    return Statistic(mean(values.values()), stdev(values.values()) if len(values) > 1 else None, len(values))


def mean_of(row: Row, metric: str | None) -> float:
    """Return a row's mean, or NaN if it has none."""
    return row.metrics[metric].mean if metric and metric in row.metrics else math.nan


def ranked(rows: Iterable[Row], goals: Mapping[str, str]) -> list[Row]:
    """Return the rows from the best to the worst, and then those without a mean."""
    metric, goal = next(iter(goals.items()), (None, "max"))

    def rank(row: Row) -> float:
        value = mean_of(row, metric)
        return (-value if goal == "max" else value) if math.isfinite(value) else math.inf

    return sorted(rows, key=rank)


def _step_by(
    results: Sequence[Result], goals: Mapping[str, str], found: Iterable[str], settings: TableSettings
) -> tuple[str, str] | None:
    """Return the deciding metric and its goal or, if it has no curve, what would decide among the curves."""
    curves = {name for result in results if result.kind == "done" for name in result.readings.curves}
    if next(iter(goals), None) not in curves:
        goals = goals_for([name for name in found if name in curves], settings.declared, settings.asked)
    return next(iter(goals.items()), None)


def _row(results: list[Result], axes: Sequence[str], metrics: Sequence[str]) -> Row:
    job = results[0].job
    values = {
        name: {each.job.id: each.readings.final[name] for each in results if name in each.readings.final}
        for name in metrics
    }
    return Row(
        axes={axis: job.axes.get(axis, job.labels[axis]) for axis in axes if axis in job.labels},
        labels={axis: job.labels[axis] for axis in axes if axis in job.labels},
        results=tuple(results),
        metrics={name: statistic(each) for name, each in values.items() if each},
    )


def _with_best(rows: list[Row], goals: Mapping[str, str]) -> tuple[Row, ...]:
    """Mark the best row. Rows that tie are all best."""
    if not goals:
        return tuple(rows)
    metric = next(iter(goals))
    best = mean_of(ranked(rows, goals)[0], metric)
    return tuple(replace(row, best=mean_of(row, metric) == best) for row in rows)
