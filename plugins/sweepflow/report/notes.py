"""What a reader must know before trusting a table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from sweepflow.metrics import suggestion
from sweepflow.plan import Job
from sweepflow.report import cells
from sweepflow.report.model import At, Lead, Result, Table
from sweepflow.report.results import entry_of
from sweepflow.report.steps import kept_final
from sweepflow.state.run import RunState
from sweepflow.util.words import count, some

_MOST_ENTRIES_TRIED = 20
_TEST_SPLIT = re.compile(r"(?<![a-z])test(?![a-z])", re.IGNORECASE)


def on_results(experiment: str, results: Sequence[Result]) -> Iterator[str]:
    """Yield what is stale and how to get it, or why there is nothing to show."""
    if stale := sum(each.kind == "stale" for each in results):
        yield (
            f"The tables lack {count(stale, 'stale result')}. --include-stale shows what is stale, marked; "
            f"`sweepflow accept {experiment}` declares it good; a new run makes it again."
        )
    elif not any(each.kind == "done" for each in results):
        yield "No results yet. They come from a done job's metrics files, or from its `metrics` key."
    for reason, jobs in _by_reason([each for each in results if each.kind == "done" and each.stale]).items():
        yield f"Counted although stale ({reason}): {some(jobs, 12)}"


def on_unread(run_state: RunState, entries: Mapping[str, Sequence[Result]]) -> Iterator[str]:
    """Yield how to read the numbers of entries that have run, and give no metrics."""
    read = {
        name for name, each in entries.items() if any(r.readings.final or r.readings.curves for r in each)
    }
    inputs = run_state.inputs
    examples: dict[str, Job] = {}
    for job in run_state.context.plan.jobs:
        if (entry := entry_of(job)) not in read and entry not in examples and not job.service:
            record = inputs.record(job.id)
            examples |= {entry: job} if record.result or record.running else {}
    jobs = list(examples.values())[:_MOST_ENTRIES_TRIED]
    found = (suggestion(job, inputs.experiment.folder(job.id).path, guess=not read) for job in jobs)
    yield from islice(filter(None, found), 3)


def on_values(table: Table, at: At) -> Iterator[str]:
    """Yield the caveats of a table's numbers."""
    odd: dict[tuple[str, ...], list[str]] = {}
    for name in table.metrics:
        if jobs := [job for row in table.rows if name in row.metrics for job in row.metrics[name].not_finite]:
            odd.setdefault(tuple(jobs), []).append(name)
    for ids, names in odd.items():
        verb, has = ("is", "it has") if len(names) == 1 else ("are", "they have")
        yield f"{some(names)} {verb} NaN or infinite in {some(ids, 8)}, so {has} no mean there."
    if warned := [each for row in table.rows for each in row.results if each.readings.warnings]:
        yield f"In the metrics of {some(cells.ids(warned))}: {'; '.join(warned[0].readings.warnings[:3])}."
    counted = [each for row in table.rows for each in row.counted]
    for reason, jobs in _by_reason([each for each in counted if not each.stale]).items():
        if len(jobs) == len(counted):
            yield f"Every result of {table.name} is out of date: {reason}."
        else:
            yield f"Out of date ({reason}): {some(jobs, 12)}"
    if at == "best" and table.metrics:
        yield from _on_steps(table, counted)


def on_lead(table: Table, lead: Lead) -> Iterator[str]:
    """Yield a note if the best row cannot be told from the next."""
    by = lead.by
    if by.significant and any(row.metrics[table.deciding or ""].std for row in (lead.best, lead.next)):
        return
    style = cells.style_of(table, table.deciding or "")
    best, other = (cells.setting_of(table, row) for row in (lead.best, lead.next))
    rows = f"The best row of {table.name} ({best}) cannot be told from the next ({other})"
    gap = f"{table.deciding} differs by {cells.signed(by.difference, style)}"
    if by.test is None:
        yield f"{rows}: {gap}, and a test needs two seeds in each."
    elif by.p is None:
        yield f"{rows}: they have the same {table.deciding} with every seed."
    elif by.significant:
        yield f"Between the two best rows of {table.name}, {gap}, and no seed changes either. Is it used?"
    else:
        test = f"p = {cells.p_value(by.p)}, {cells.TESTS[by.test]} t-test"
        yield f"{rows}: {gap}, 95% interval {cells.interval(by, style)}, {test}."


def on_other_winner(last: Table, best: Table) -> Iterator[str]:
    """Yield a note if no row wins both at the last step and at the best."""
    winners = [row for row in best.rows if row.best]
    if winners and not any(a.best and b.best for a, b in zip(last.rows, best.rows, strict=True)):
        metric = best.metrics[0]
        figure = cells.cell(winners[0], metric, cells.style_of(best, metric))
        yield (
            f"The winner of {last.name} changes with --at best, which takes each job at its best step: "
            f"{cells.setting_of(best, winners[0])}, with {metric} {figure}."
        )


def _on_steps(table: Table, counted: Sequence[Result]) -> Iterator[str]:
    if table.step_by is None:
        if any(each.readings.curves for each in counted):
            yield f"{table.name} is at its last step, since no curve has a goal. Give one: --metric NAME:max"
        return
    metric = table.step_by[0]
    kept = {name for each in counted for name in kept_final(each, metric)}
    if names := [name for name in table.metrics if name in kept]:
        yield f"Not logged along with {metric}, so final and not from the best step: {some(names, 8)}."
    if without := [each for each in counted if metric not in each.readings.curves]:
        yield f"No curve of {metric}, so final and not from the best step: {some(cells.ids(without), 8)}."
    if _TEST_SPLIT.search(metric):
        yield f"Choosing the step by {metric} flatters it. Put a validation metric first, with --metric."


def _by_reason(results: Sequence[Result]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for each in results:
        if each.reason:
            groups.setdefault(each.reason, []).append(each.job.id)
    return groups
