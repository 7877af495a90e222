"""Reports and comparisons at full precision: as JSON values, and as flat records."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from sweepflow.report.cells import ids
from sweepflow.report.model import (
    Comparison,
    JoinedRow,
    JoinedTable,
    Report,
    Result,
    Row,
    SearchReport,
    Statistic,
    Table,
    TrialRow,
)

Data = dict[str, Any]


def as_data(shown: Report | Comparison) -> Data:
    """Return JSON values. Strict JSON has no NaN, so that is null."""
    if isinstance(shown, Comparison):
        return _comparison(shown)
    return {
        "experiment": shown.experiment,
        "rows": [_report_row(table, row) for table in shown.tables for row in table.rows if row.n],
        "missing": ids(shown.left_out),
        "left_out": _left_out(shown.left_out),
        "notes": list(shown.notes),
    } | ({"searches": list(map(_search, shown.searches))} if shown.searches else {})


def trial_record(row: TrialRow) -> Data:
    """Return what is known of a trial, beside its axes."""
    trial = row.trial
    figures = {key: getattr(trial, key) for key in ("state", "score", "step", "gpu_hours", "reason")}
    return {"jobs": list(trial.jobs), **figures, "best": row.best, "stale": row.stale}


def _search(search: SearchReport) -> Data:
    summary = search.summary
    return {
        "entry": search.entry,
        "metric": summary.metric or None,
        "goal": summary.direction if summary.metric else None,
        "gpu_hours": summary.spent,
        "saved_gpu_hours": summary.saved,
        "budget": summary.budget,
        "trials": [{"axes": dict(row.axes), **trial_record(row)} for row in search.rows],
        "best_so_far": [
            {"by": dict(group.by), "gpu_hours": hours, "score": score}
            for group in search.groups
            for hours, score in group.best_so_far
        ],
    }


def comparison_records(comparison: Comparison, *, as_typed: bool = False) -> list[Data]:
    """Return a record for each joined row and metric. `as_typed` gives axis values as they were written."""
    records = []
    for table in comparison.tables:
        for row in table.rows:
            axes = row.labels if as_typed else row.axes
            for name, by in row.metrics.items():
                first = {"experiment": table.experiment, "baseline": comparison.experiments[0]}
                rest = {
                    "metric": name,
                    **_side(row.other, name, ""),
                    **_side(row.baseline, name, "baseline_"),
                }
                rest |= asdict(by)
                taken = {*first, "entry", *rest}
                own = {f"axes.{axis}" if axis in taken else axis: axes.get(axis) for axis in table.axes}
                records.append({**first, "entry": table.other.name, **own, **rest})
    return records


def _side(row: Row, metric: str, prefix: str) -> Data:
    each = row.metrics[metric]
    values = {"mean": each.mean, "std": each.std, "n": each.n, "stale": len(row.stale)}
    return {prefix + key: value for key, value in values.items()}


def _report_row(table: Table, row: Row) -> Data:
    data = {"entry": table.name, **_row(row), "metrics": _metrics(row), "best": row.best, **_step(table, row)}
    lead = table.lead
    if lead and lead.best is row:
        data["lead"] = {"metric": table.deciding, "next": dict(lead.next.axes), **asdict(lead.by)}
    return data


def _row(row: Row) -> Data:
    return {"axes": dict(row.axes), "n": row.n, "jobs": ids(row.counted), "stale": row.stale}


def _step(table: Table, row: Row) -> Data:
    if table.step_by is None:
        return {"at": "last"}
    return {"at": "best", "best_steps": {each.job.id: each.best_step for each in row.counted}}


def _metrics(row: Row) -> Data:
    return {name: _statistic(each) for name, each in row.metrics.items()}


def _statistic(statistic: Statistic) -> Data:
    if math.isnan(statistic.mean):
        return {"mean": None, "std": None, "n": statistic.n, "not_finite": list(statistic.not_finite)}
    return {"mean": statistic.mean, "std": statistic.std, "n": statistic.n}


def _left_out(results: Iterable[Result]) -> list[Data]:
    return [
        {"id": each.job.id, "kind": each.kind, "state": each.state, "reason": each.reason} for each in results
    ]


def _comparison(comparison: Comparison) -> Data:
    return {
        "experiments": list(comparison.experiments),
        "rows": [_joined_row(table, row) for table in comparison.tables for row in table.rows],
        "unmatched": [
            {"experiment": each.experiment, "against": each.against, "entry": each.entry}
            | _row(each.row)
            | {"metrics": _metrics(each.row)}
            for each in comparison.unmatched
        ],
        "left_out": [
            {"experiment": name, **each}
            for name, results in comparison.left_out.items()
            for each in _left_out(results)
        ],
        "notes": list(comparison.notes),
    }


def _joined_row(table: JoinedTable, row: JoinedRow) -> Data:
    metrics = {
        name: _statistic(row.other.metrics[name])
        | asdict(by)
        | {"baseline": _statistic(row.baseline.metrics[name])}
        for name, by in row.metrics.items()
    }
    return {
        "experiment": table.experiment,
        "entry": table.other.name,
        **_row(row.other),
        "axes": row.axes,
        **_step(table.other, row.other),
        "metrics": metrics,
        "baseline": _row(row.baseline) | _step(table.baseline, row.baseline),
    }
