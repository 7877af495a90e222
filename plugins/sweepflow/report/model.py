"""What a report and a comparison hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from sweepflow.metrics import Curve, Readings
from sweepflow.plan import Job
from sweepflow.report.labels import short_labels
from sweepflow.search.summary import SearchSummary, TrialSummary

At = Literal["last", "best"]


@dataclass(frozen=True, slots=True)
class Choice:
    """What was asked for, in place of the file's own `report` settings."""

    # NAME, NAME:min or NAME:max, where NAME may be a glob. The first decides which row is best.
    metrics: tuple[str, ...] = ()
    repeats: tuple[str, ...] | None = None
    at: At | None = None
    top: int | None = None
    include_stale: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    """One job's metrics, or the reason why they do not count."""

    job: Job
    # `done` counts, and `reason` is then a caveat. Any other does not, and `reason` says why.
    kind: Literal["done", "missing", "failed", "stale", "pruned"]
    state: str
    reason: str = ""
    # A running or a pruned job has curves too.
    readings: Readings = field(default_factory=Readings)
    # Whether it counts only because stale results were asked for.
    stale: bool = False
    # The step of its values, where that is its best and not simply its last.
    best_step: float | None = None


@dataclass(frozen=True, slots=True)
class Statistic:
    """One metric over the repeats of a setting."""

    # NaN if any value is not finite: to drop a diverged run would flatter its row.
    mean: float
    # The sample deviation; None for one value.
    std: float | None
    n: int
    not_finite: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Difference:
    """One mean less another, with its 95% interval and two-sided p-value."""

    # None where a mean is NaN.
    difference: float | None
    # These are None unless each side has two values. `p` is also None where all values are equal.
    low: float | None = None
    high: float | None = None
    p: float | None = None
    test: Literal["paired", "welch"] | None = None

    @property
    def significant(self) -> bool:
        return self.p is not None and self.p < 0.05


@dataclass(frozen=True, slots=True)
class Row:
    """One setting: the jobs that differ only in the repeated axes."""

    axes: Mapping[str, Any]
    labels: Mapping[str, str]
    results: tuple[Result, ...]
    metrics: Mapping[str, Statistic]
    best: bool = False

    @property
    def counted(self) -> list[Result]:
        return [result for result in self.results if result.kind == "done"]

    @property
    def n(self) -> int:
        return len(self.counted)

    @property
    def pruned(self) -> bool:
        """Whether it was stopped early, with no full run."""
        return not self.n and any(result.kind == "pruned" for result in self.results)

    @property
    def stale(self) -> list[str]:
        """The ids of the stale jobs that it counts."""
        return [result.job.id for result in self.counted if result.stale]


@dataclass(frozen=True, slots=True)
class Lead:
    """How far the best row is ahead of the next, in the deciding metric."""

    best: Row
    next: Row
    by: Difference


@dataclass(frozen=True)
class Table:
    """The jobs of one entry."""

    name: str
    axes: tuple[str, ...]
    repeats: tuple[str, ...]
    metrics: tuple[str, ...]
    # Metric -> "min" or "max", where that is known. The first decides.
    goals: Mapping[str, str]
    # Those to show, which may be only the top ones; and all of them, in the plan's order.
    rows: tuple[Row, ...]
    all_rows: tuple[Row, ...]
    # Whether the metrics were asked for, so that none may be left off for want of room.
    asked: bool = False
    # The metric that chose each job's best step, and its goal. None at the last step.
    step_by: tuple[str, str] | None = None
    lead: Lead | None = None
    # Whether a search lists its trials, so that this table need show only those with a full run.
    searched: bool = False

    @property
    def deciding(self) -> str | None:
        return next(iter(self.goals), None)

    @cached_property
    def short_labels(self) -> Mapping[str, Mapping[str, str]]:
        """By axis, each value's form for a legend or a tick."""
        return short_labels(row.labels for row in self.all_rows)


@dataclass(frozen=True, slots=True)
class TrialRow:
    """One trial of a search."""

    trial: TrialSummary
    axes: Mapping[str, Any]
    # Of the search's metric, one for each job that has one.
    curves: tuple[Curve, ...]
    best: bool
    stale: bool


@dataclass(frozen=True, slots=True)
class TrialGroup:
    """Trials that compete with each other, the best first."""

    # Their values of the axes in `early_stop.by`.
    by: Mapping[str, str]
    rows: tuple[TrialRow, ...]
    # As in `SearchSummary`, of these trials alone.
    best_so_far: tuple[tuple[float, float], ...]
    spent: float

    @property
    def begun(self) -> list[TrialRow]:
        return [row for row in self.rows if row.trial.state != "waiting" or row.trial.step is not None]


@dataclass(frozen=True, slots=True)
class SearchReport:
    """One entry's search."""

    entry: str
    summary: SearchSummary
    groups: tuple[TrialGroup, ...]
    # How many trials of each group a table lists.
    top: int | None = None

    @property
    def rows(self) -> list[TrialRow]:
        return [row for group in self.groups for row in group.rows]


@dataclass(frozen=True)
class Report:
    """An experiment's tables, and the jobs that they leave out."""

    experiment: str
    tables: tuple[Table, ...]
    left_out: tuple[Result, ...]
    notes: tuple[str, ...] = ()
    at: At = "last"
    include_stale: bool = False
    searches: tuple[SearchReport, ...] = ()

    def _repr_html_(self) -> str:
        """Return what Jupyter shows."""
        from sweepflow.report import page

        return page.as_frame(page.as_html(self))


@dataclass(frozen=True, slots=True)
class JoinedRow:
    """One setting in the first experiment and in another."""

    baseline: Row
    other: Row
    metrics: Mapping[str, Difference]

    @property
    def axes(self) -> dict[str, Any]:
        return {**self.baseline.axes, **self.other.axes}

    @property
    def labels(self) -> dict[str, str]:
        return {**self.baseline.labels, **self.other.labels}


@dataclass(frozen=True, slots=True)
class JoinedTable:
    """One entry of an experiment, beside that of the first."""

    experiment: str
    baseline: Table
    other: Table
    metrics: tuple[str, ...]
    rows: tuple[JoinedRow, ...]

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.baseline.axes, *self.other.axes)))


@dataclass(frozen=True, slots=True)
class Unmatched:
    """A row that has results, and no partner with any in the experiment `against`."""

    experiment: str
    against: str
    entry: str
    row: Row


@dataclass(frozen=True)
class Comparison:
    """Experiments, each against the first."""

    experiments: tuple[str, ...]
    tables: tuple[JoinedTable, ...]
    unmatched: tuple[Unmatched, ...]
    # By experiment.
    left_out: Mapping[str, tuple[Result, ...]]
    notes: tuple[str, ...] = ()

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each joined row and metric, to suit `pandas.DataFrame`."""
        from sweepflow.report.data import comparison_records

        return comparison_records(self)

    def _repr_html_(self) -> str:
        """Return what Jupyter shows."""
        from sweepflow.report import page

        return page.as_frame(page.as_html(self))
