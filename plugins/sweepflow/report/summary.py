"""An experiment's report: its tables, ranked and tested, with their notes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from sweepflow.errors import UsageError
from sweepflow.report import notes
from sweepflow.report.model import Choice, Lead, Report, Table
from sweepflow.report.results import gather
from sweepflow.report.searches import searches_of
from sweepflow.report.significance import differences, sample_of
from sweepflow.report.tables import TableSettings, mean_of, ranked, table_of
from sweepflow.state.run import RunState
from sweepflow.util.words import some

AS_IN_THE_FILE = Choice()


def report_of(run_state: RunState, choice: Choice = AS_IN_THE_FILE) -> Report:
    plan = run_state.context.plan
    entries = gather(run_state, include_stale=choice.include_stale, asked=choice.metrics)
    results = [result for each in entries.values() for result in each]
    settings = TableSettings.of([plan], results, choice)
    searches = {each.entry: each for each in searches_of(run_state, entries, choice.top)}
    made = (table_of(name, each, settings) for name, each in entries.items())
    tables = [
        replace(each, lead=_lead(each), searched=each.name in searches)
        for each in made
        if each.metrics or _has_curves(each)
    ]
    lines = [
        f"In {entry}, {each.summary.warning}" for entry, each in searches.items() if each.summary.warning
    ]
    lines += (line for table in tables for line in _notes(table, settings))
    known = {name for result in results for name in result.readings.final}
    if known and (unknown := [name for name in plan.goals if name not in known]):
        lines.append(f"`report.goals` names {some(unknown)}, which no job has written.")
    lines += notes.on_results(plan.name, results)
    lines += notes.on_unread(run_state, entries)
    left_out = tuple(each for each in results if each.kind != "done")
    shown = tables if choice.top is None else _top(tables, choice.top)
    return Report(
        plan.name,
        tuple(shown),
        left_out,
        tuple(lines),
        settings.at,
        choice.include_stale,
        tuple(searches.values()),
    )


def _notes(table: Table, settings: TableSettings) -> Iterator[str]:
    yield from notes.on_values(table, settings.at)
    if table.metrics and not table.goals and len(table.rows) > 1:
        yield f"To mark the best row of {table.name}, give a goal: --metric {table.metrics[0]}:max"
    # Who averages over nothing has not asked about chance.
    if table.lead and settings.repeats:
        yield from notes.on_lead(table, table.lead)
    if table.deciding and len(table.rows) > 1 and settings.at == "last" and _has_curves(table):
        results = [result for row in table.rows for result in row.results]
        only = {table.deciding: table.goals[table.deciding]}
        at_best = table_of(table.name, results, replace(settings, at="best", asked=only, shown=(*only,)))
        yield from notes.on_other_winner(table, at_best)


def _lead(table: Table) -> Lead | None:
    rows = [row for row in ranked(table.rows, table.goals) if math.isfinite(mean_of(row, table.deciding))]
    if table.deciding is None or len(rows) < 2:
        return None
    [by] = differences([(sample_of(rows[1], table.deciding), sample_of(rows[0], table.deciding))])
    return Lead(rows[0], rows[1], by)


def _top(tables: list[Table], most: int) -> list[Table]:
    if most < 1:
        raise UsageError(f"cannot show the top {most} rows", "give a number from 1 up")
    long = [table for table in tables if table.metrics and len(table.rows) > 1]
    if long and not any(table.goals for table in long):
        fix = f"give a goal: --metric {long[0].metrics[0]}:max"
        raise UsageError("the rows cannot be sorted, since nothing says which way is better", fix)
    return [replace(t, rows=tuple(ranked(t.rows, t.goals)[:most])) if t.goals else t for t in tables]


def _has_curves(table: Table) -> bool:
    return any(result.readings.curves for row in table.rows for result in row.results)
