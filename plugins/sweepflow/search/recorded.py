"""The curves that a replay plays: those of a finished experiment, or of a CSV file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sweepflow.errors import UsageError
from sweepflow.metrics import Unreadable
from sweepflow.metrics.csvlog import CsvParser
from sweepflow.metrics.parser import text_of
from sweepflow.plan import Job, Plan
from sweepflow.search.model import TrialState
from sweepflow.search.reading import readings_of, state_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import Attempt
from sweepflow.util.csvtext import Line
from sweepflow.util.words import closest, some


class Report(NamedTuple):
    step: float
    # Since the report before.
    seconds: float
    # None where the step has no value of the metric.
    value: float | None


@dataclass(frozen=True, slots=True)
class Recording:
    """One job's reports, by rising step, and how it ended after the last."""

    reports: Sequence[Report]
    ending: TrialState = "done"


def from_experiment(plan: Plan, jobs: Iterable[Job], experiment: Experiment) -> dict[str, Recording]:
    """Return the recording of each job that has ended there with a curve, read as today's file says.

    The logs do not say when each step ended, so a job's time is spread evenly over its steps.
    """
    found = {}
    for job in jobs:
        folder = experiment.folder(job.id)
        attempts = folder.record().attempts
        if not attempts or (ending := state_of(attempts[-1])) in ("running", "waiting"):
            continue
        readings = readings_of(job, folder.path, growing=ending != "done")
        metric = plan.searches[job.name].metric
        if curve := readings.curves.get(metric):
            points = list(curve.points)
            # A script that counts from 0 has worked a step by its first report.
            start = points[0][0] - 1 if points[0][0] <= 0 else 0.0
            pace = _seconds(attempts) / (points[-1][0] - start)
            befores = [start, *(step for step, _ in points)]
            reports = [Report(s, (s - b) * pace, v) for (s, v), b in zip(points, befores, strict=False)]
            if ending == "done" and metric in readings.final:
                reports.append(Report(points[-1][0], 0.0, readings.final[metric]))
            found[job.id] = Recording(reports, ending)
    return found


def _seconds(attempts: Sequence[Attempt]) -> float:
    """Return the length of the last attempt, and of those whose work it went on from."""
    total = 0.0
    for attempt in reversed(attempts):
        total += (attempt.ended or attempt.started) - attempt.started
        if not attempt.resumed:
            break
    return total


def from_csv(plan: Plan, jobs: Sequence[Job], path: Path) -> tuple[dict[str, Recording], list[str]]:
    """Return the recording of each of these jobs that the file has, and the other names in it."""
    try:
        parser = CsvParser()
        lines = parser.lines(text_of(path.read_bytes()))
        if not lines:
            raise Unreadable("it has no rows", "write one for each step of each job")
        by_job = _lines_by_job(lines, _column(parser.header, "job"))
        metrics = {job.id: plan.searches[job.name].metric for job in jobs if job.id in by_job}
        others = [name for name in by_job if name not in metrics]
        _refuse_typos(by_job, [name for name in others if name not in plan.by_id], jobs, parser.header)
        names = {name: _column(parser.header, name) for name in ("step", "seconds", *set(metrics.values()))}
        cells = parser.numbers([line for job in metrics for line in by_job[job]], names)
        return {
            job: Recording(_reports(job, [n for n, _ in by_job[job]], cells, metric))
            for job, metric in metrics.items()
        }, others
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except Unreadable as error:
        raise UsageError(f"{path}: {error.message}", error.fix) from None


def _column(header: Sequence[str], name: str) -> int:
    """Return the place of a column, whose name may be written with capitals, or with spaces for `_`."""

    def plain(text: str) -> str:
        return "_".join(text.lower().replace("-", " ").split())

    places = [place for place, each in enumerate(header) if plain(each) == plain(name)]
    if name in header or len(places) == 1:
        return header.index(name) if name in header else places[0]
    meant = closest(name, header)
    raise Unreadable(
        f"it has no column {name}; its columns are {some([each for each in header if each], 8)}",
        f"rename {meant} to {name}" if meant else "it needs job, step, seconds, and the goal's metric",
    )


def _lines_by_job(lines: Iterable[Line], place: int) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for line in lines:
        if not (name := line[1][place]):
            raise Unreadable(f"line {line[0]} names no job", "write the job's id in every row")
        found.setdefault(name, []).append(line)
    return found


def _refuse_typos(
    by_job: Mapping[str, list[Line]], unknown: Iterable[str], jobs: Sequence[Job], header: Sequence[str]
) -> None:
    """Raise if an unknown name has only steps that one of the jobs lacks. Otherwise it is another job's."""
    place = _column(header, "step")
    steps = {name: {cells[place] for _, cells in lines} for name, lines in by_job.items()}
    for name in unknown:
        if lacking := [job.id for job in jobs if steps[name].isdisjoint(steps.get(job.id, ()))]:
            meant = closest(name, lacking)
            raise Unreadable(
                f"line {by_job[name][0][0]}: the experiment has no job {name}",
                f"did you mean {meant}?" if meant else f"use the ids that `plan` lists, such as {lacking[0]}",
            )


def _reports(job: str, lines: Iterable[int], cells: dict[str, dict[int, float]], metric: str) -> list[Report]:
    found: dict[float, tuple[int, Report]] = {}
    for line in lines:
        for name in ("step", "seconds"):
            if not 0 <= cells[name].get(line, math.nan) < math.inf:
                raise Unreadable(f"line {line}: {name} must be a number, and 0 or more")
        report = Report(cells["step"][line], cells["seconds"][line], cells[metric].get(line))
        first, known = found.setdefault(report.step, (line, report))
        # By their text, so that a NaN equals itself.
        if repr(known) != repr(report):
            raise Unreadable(
                f"lines {first} and {line} are both step {report.step:.10g} of {job}", "keep one"
            )
    return [found[step][1] for step in sorted(found)]
