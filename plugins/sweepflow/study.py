"""A plan and its results as Python values, for a notebook. It needs no Airflow."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any, get_args

from sweepflow.catalog.registry import (
    ExperimentRef,
    compile_source,
    experiment_ref,
    find_experiment,
    ref_of_source,
    unregistered,
)
from sweepflow.errors import UsageError
from sweepflow.guard.reproducing import Reproduction, reproduce
from sweepflow.plan import Plan, Source
from sweepflow.report.comparison import comparison_of
from sweepflow.report.data import trial_record
from sweepflow.report.model import At, Choice, Comparison, Report, Result
from sweepflow.report.results import gather
from sweepflow.report.summary import report_of
from sweepflow.report.tables import TableSettings, table_of
from sweepflow.resources.inventory import USUAL_COUNT, virtual_machine
from sweepflow.search.trials import with_values
from sweepflow.state.accepting import accept_stale
from sweepflow.state.freeing import Keep, free_checkpoints
from sweepflow.state.provenance import provenance_of
from sweepflow.state.run import RunState, run_state_of
from sweepflow.status.usage import moment_of, usage_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home

__all__ = ["Study", "load"]

# One name, or several.
Names = str | Iterable[str]


@dataclass(frozen=True, repr=False)
class Study:
    """An experiment's plan and results.

    Each method reads the job folders afresh, and each list suits `pandas.DataFrame`.
    """

    # With the values that TPE had chosen when it was loaded.
    plan: Plan
    _home: Home
    _ref: ExperimentRef
    _compiled: Plan

    def __repr__(self) -> str:
        return f"<Study {self.plan.name}: {len(self.plan.jobs)} jobs>"

    def folder(self, job: str) -> Path:
        """Return a job's folder. Raises KeyError for an id that the plan does not have."""
        return Experiment(self._home, self.plan.name).folder(self.plan.by_id[job].id).path

    def results(
        self, *, at: At | None = None, by: str | None = None, include_stale: bool = False
    ) -> list[dict[str, Any]]:
        """Return a record for each job: id, entry, state, its axes, and its metrics if they count.

        With `at="best"`, `by` may name the metric that chooses the step, as `NAME[:min|max]`.
        """
        entries = gather(self._run_state(), include_stale=include_stale, asked=_names(by) or ())
        every = [result for results in entries.values() for result in results]
        settings = TableSettings.of([self.plan], every, Choice(_names(by) or (), at=at))
        tables = (table_of(name, results, settings) for name, results in entries.items() if results)
        placed = {each.job.id: each for table in tables for row in table.rows for each in row.results}
        return [_record(placed[each.job.id]) for each in every]

    def curves(self, *, include_stale: bool = False) -> list[dict[str, Any]]:
        """Return a record for each logged value of the done, the pruned and the running jobs."""
        return [
            {**_identity(each), "metric": name, "step": step, "value": value}
            for results in gather(self._run_state(), include_stale=include_stale).values()
            for each in results
            for name, curve in each.readings.curves.items()
            for step, value in curve.points
        ]

    def trials(self) -> list[dict[str, Any]]:
        """Return a record for each trial of each search: its entry, axes, state, score and GPU-hours."""
        records = []
        for search in self.report().searches:
            for row in search.rows:
                known = {"entry": search.entry, **trial_record(row)}
                axes = {f"axes.{axis}" if axis in known else axis: value for axis, value in row.axes.items()}
                records.append({"entry": search.entry, **axes, **known})
        return records

    def report(
        self,
        *metrics: str,
        over: Names | None = None,
        at: At | None = None,
        top: int | None = None,
        include_stale: bool = False,
    ) -> Report:
        """Return what `sweepflow report` shows with these options. A notebook adds the charts."""
        return report_of(self._run_state(), Choice(metrics, _names(over), at, top, include_stale))

    def figures(self, folder: str | os.PathLike[str], *metrics: str, **options: Any) -> list[Path]:
        """Write the figures of `report(*metrics, **options)` as PDF and SVG, and return the files."""
        from sweepflow.report.figures import write_figures

        return write_figures(self.report(*metrics, **options), Path(folder).expanduser())

    def compare(
        self,
        *others: "Study | str | os.PathLike[str]",
        metrics: Names = (),
        over: Names | None = None,
        at: At | None = None,
        include_stale: bool = False,
    ) -> Comparison:
        """Return how other experiments differ from this one. Each is a study, or what `load` takes."""
        studies = [each if isinstance(each, Study) else load(each, home=self._home.root) for each in others]
        choice = Choice(_names(metrics) or (), _names(over), at, include_stale=include_stale)
        return comparison_of([each._run_state() for each in (self, *studies)], choice)

    def usage(self, since: str | date | None = None) -> list[dict[str, Any]]:
        """Return each entry's GPU-hours, as `sweepflow usage` does. `since` may be a length, such as "7d"."""
        start = 0.0 if since is None else moment_of(since.isoformat() if isinstance(since, date) else since)
        found = usage_of([Experiment(self._home, self.plan.name)], start)
        for file in found.damaged:
            warnings.warn(f"{file} is damaged, and its attempts are left out", stacklevel=2)
        return [asdict(row) for row in found.rows]

    def accept(self, *jobs: str, note: str = "") -> dict[str, str]:
        """Declare stale results good, and return why each was stale. `jobs` are ids, globs or entries."""
        return accept_stale(self._reloaded()._run_state(), jobs, note=note).jobs

    def free_checkpoints(self, keep: Keep, *, delete: bool = False) -> list[dict[str, Any]]:
        """Return what `sweepflow gc --checkpoints` takes from each job. Only `delete` deletes it."""
        if keep not in get_args(Keep):
            raise UsageError(f"`keep` cannot be {keep!r}", f"give one of: {', '.join(get_args(Keep))}")
        found = free_checkpoints(self._reloaded()._run_state(), keep, delete=delete)
        return [asdict(each) for each in found]

    def environment(self, job: str) -> dict[str, Any] | None:
        """Return the host, commit, Python and packages of a job's last attempt, if they are on record."""
        folder = Experiment(self._home, self.plan.name).folder(self.plan.by_id[job].id)
        last = folder.record().last
        then = last and provenance_of(folder.path, last.number)
        return then.environment() if then else None

    def reproduce(self, job: str) -> Reproduction:
        """Run a job again in a scratch folder. Return its old and new metrics, and what differs."""
        return reproduce(self._home, self._compiled, job)

    def _reloaded(self) -> "Study":
        """Return the study as its file is now. A notebook may be older than a job that needs a checkpoint."""
        return _opened(self._home, self._ref.source)

    def _run_state(self) -> RunState:
        """On a machine that every job fits, since results are often read on another."""
        run = Experiment(self._home, self.plan.name).latest_run()
        reserved = (gpu + 1 for gpus in self.plan.reservations.values() for gpu in gpus)
        machine = virtual_machine(max(USUAL_COUNT, *reserved, *(job.gpus for job in self.plan.jobs)))
        return run_state_of(self._home, self._ref, machine, None if run and run.request.rehearse else run)


def load(
    experiment: str | os.PathLike[str],
    *,
    variant: str | None = None,
    home: str | os.PathLike[str] | None = None,
) -> Study:
    """Open an experiment by its file, or by its name if it has run. Raises SweepflowError otherwise."""
    place = Home.current() if home is None else Home(Path(home).expanduser().resolve())
    return _opened(place, _source(place, os.fspath(experiment), variant))


def _opened(home: Home, source: Source) -> Study:
    compiled = compile_source(home, source)
    plan = with_values(compiled.plan, Experiment(home, compiled.plan.name))
    return Study(plan, home, unregistered(home, compiled), compiled.plan)


def _source(home: Home, typed: str, variant: str | None) -> Source:
    """With the `--set`, `--arg` and `--site` of its run, or its results might all count as stale."""
    path = Path(typed).expanduser()
    name = f"{typed}.{variant}" if variant else typed
    if "/" not in typed and (experiment_ref(home, name) or not path.is_file()):
        return find_experiment(home, name).source
    plain = Source(str(path.resolve()), variant)
    return ref.source if (ref := ref_of_source(home, plain)) else plain


def _names(names: Names | None) -> tuple[str, ...] | None:
    return (names,) if isinstance(names, str) else None if names is None else tuple(names)


def _identity(result: Result) -> dict[str, Any]:
    state = "stale" if result.stale else result.state
    return {"id": result.job.id, "entry": result.job.name, "state": state, **result.job.axes}


def _record(result: Result) -> dict[str, Any]:
    known = {**_identity(result), "reason": result.reason}
    if result.best_step is not None:
        known["best_step"] = result.best_step
    return known | {name: value for name, value in result.readings.final.items() if name not in known}
