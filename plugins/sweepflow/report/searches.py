"""A search's trials with their curves, gathered for a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sweepflow.plan import Job, Plan
from sweepflow.report.model import Result, SearchReport, TrialGroup, TrialRow
from sweepflow.search.model import group_of, jobs_of
from sweepflow.search.summary import SearchSummary, TrialSummary, summarize
from sweepflow.search.trials import with_values
from sweepflow.state.run import RunState

_ORDER = ("done", "running", "pruned", "failed", "cancelled", "waiting")


def searches_of(
    run_state: RunState, entries: Mapping[str, Sequence[Result]], top: int | None = None
) -> Iterator[SearchReport]:
    """Yield the entries that stop early, choose their values or have a budget. A mere goal is no search."""
    plan = with_values(run_state.context.plan, run_state.inputs.experiment)
    for entry, search in plan.searches.items():
        if search.early_stop or search.chosen or search.budget is not None:
            jobs, results = jobs_of(plan, entry), {each.job.id: each for each in entries.get(entry, ())}
            whole = _summary(run_state, plan, entry, jobs)
            groups: dict[tuple[str, ...], list[Job]] = {}
            for job in jobs:
                groups.setdefault(group_of(job, search), []).append(job)
            by = search.early_stop.by if search.early_stop and len(groups) > 1 else ()
            parts = (
                _group(
                    dict(zip(by, values, strict=False)),
                    _summary(run_state, plan, entry, its) if by else whole,
                    {job.id: job for job in its},
                    results,
                )
                for values, its in groups.items()
            )
            yield SearchReport(entry, whole, tuple(parts), top)


def _summary(run_state: RunState, plan: Plan, entry: str, jobs: Sequence[Job]) -> SearchSummary:
    only = replace(plan, jobs=tuple(jobs), searches={entry: plan.searches[entry]})
    return summarize(only, run_state.inputs.experiment, run_state.inputs.record)[entry]


def _group(
    by: Mapping[str, str], summary: SearchSummary, jobs: Mapping[str, Job], results: Mapping[str, Result]
) -> TrialGroup:
    def row(trial: TrialSummary) -> TrialRow:
        own = [results[job] for job in trial.jobs if job in results]
        curves = (each.readings.curves.get(summary.metric) for each in own)
        axes = jobs[trial.jobs[0]].axes
        return TrialRow(
            trial,
            axes={axis: axes.get(axis, label) for axis, label in trial.labels.items()},
            curves=tuple(curve for curve in curves if curve and curve.points),
            best=trial.setting == summary.best,
            stale=any(each.stale or each.kind == "stale" for each in own),
        )

    def rank(each: TrialRow) -> tuple[bool, int, float, float]:
        """Scores of different steps cannot be compared, so a pruned trial ranks by how far it got."""
        trial, sign = each.trial, -1 if summary.direction == "max" else 1
        loss = math.inf if trial.score is None else sign * trial.score
        return not each.best, _ORDER.index(trial.state), -(trial.cut_step or 0), loss

    rows = sorted(map(row, summary.trials), key=rank)
    return TrialGroup(by, tuple(rows), summary.best_so_far, summary.spent)
