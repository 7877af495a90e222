"""A search in words: how it stands, and a table of its trials."""

from collections import Counter

from sweepflow.report.cells import NOTHING, TextTable, named, printable, style_for
from sweepflow.report.labels import short_labels
from sweepflow.report.model import SearchReport, TrialGroup, TrialRow
from sweepflow.util.words import count


def hours(value: float) -> str:
    """Return GPU-hours to about three digits."""
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2 if value >= 0.1 else 4}f}"


def tally(search: SearchReport) -> str:
    states = Counter(row.trial.state for row in search.rows)
    words = (f"{number} {'not started' if state == 'waiting' else state}" for state, number in states.items())
    return f"{count(len(search.rows), 'trial')} ({', '.join(words)})"


def saved_percent(search: SearchReport) -> int:
    """Return the part that pruning saved of what these trials would have taken in full."""
    saved = search.summary.saved
    return round(100 * saved / (saved + search.summary.spent)) if saved else 0


def headline(search: SearchReport) -> str:
    summary, parts = search.summary, [tally(search)]
    if summary.budget is not None:
        parts.append(f"{hours(summary.spent)} of {summary.budget:g} GPU-hours spent")
    elif summary.spent:
        parts.append(f"{hours(summary.spent)} GPU-hours spent")
    if summary.saved:
        parts.append(f"about {hours(summary.saved)} saved by pruning ({saved_percent(search)}%)")
    return printable(f"{search.entry}: {'; '.join(parts)}")


def method(search: SearchReport) -> str:
    """Return what a trial's score is."""
    summary = search.summary
    mean = ", averaged over its jobs" if any(len(row.trial.jobs) > 1 for row in search.rows) else ""
    best = "highest" if summary.direction == "max" else "lowest"
    return printable(f"A trial's score is its {best} {summary.metric} so far{mean}.")


def name_of(search: SearchReport, row: TrialRow) -> str:
    """Return the short values that tell a trial from the others."""
    short = short_labels(each.trial.labels for each in search.rows)
    values = {axis: short[axis][label] for axis, label in row.trial.labels.items() if len(short[axis]) > 1}
    return named(values) or row.trial.setting


def score_of(search: SearchReport, row: TrialRow) -> str:
    return _score(row, _style(search))


def leader(search: SearchReport) -> str:
    """Return the trial that `needs.ENTRY.best` gives, unless trials compete in separate groups."""
    row = search.groups[0].rows[0]
    if len(search.groups) > 1 or not row.best:
        return ""
    stale = " (stale)" if row.stale else ""
    return f"{name_of(search, row)}: {search.summary.metric} {score_of(search, row)}{stale}"


def group_name(group: TrialGroup) -> str:
    return " ".join(f"{axis}={label}" for axis, label in group.by.items())


def table_of(search: SearchReport) -> TextTable:
    """Return the trials that have begun, the best of each group first."""
    rows = [row for group in search.groups for row in group.begun[: search.top]]
    axes = list(dict.fromkeys(axis for row in rows for axis in row.trial.labels))
    style, scored = _style(search), ["score", "step"] if search.summary.metric else []
    header = [*map(printable, axes), "state", *scored, "GPU-hours"]
    lines = [
        [
            *(printable(row.trial.labels.get(axis, NOTHING)) for axis in axes),
            row.trial.state + (" (stale)" if row.stale else ""),
            *(
                [_score(row, style), NOTHING if row.trial.step is None else f"{row.trial.step:.10g}"]
                if scored
                else []
            ),
            hours(row.trial.gpu_hours),
        ]
        for row in rows
    ]
    best = frozenset(place for place, row in enumerate(rows) if row.best)
    bold = frozenset((place, column) for place in best for column in range(len(header)))
    caption = f"{headline(search)}. {method(search)}" if scored else headline(search)
    remarks = [printable(row.trial.reason) for row in rows]
    return TextTable(caption, header, lines, len(axes) + 1, bold, best, remarks)


def _style(search: SearchReport) -> str:
    return style_for(
        [row.trial.score for row in search.rows if row.trial.state == "done" and row.trial.score]
    )


def _score(row: TrialRow, style: str) -> str:
    score = row.trial.score
    return NOTHING if score is None else f"{score:{'.3e' if abs(score) >= 1e9 else style}}"
