"""The values of the trials that TPE chooses. Each trial's are chosen once, when it starts, and stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweepflow.plan import Distribution, Job, Plan, Search
from sweepflow.search.model import jobs_of, setting_of
from sweepflow.search.reading import Records, outdated_jobs, read_trials
from sweepflow.spec.parse.values import as_text
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import locked, read_record, undamaged, write_record
from sweepflow.store.folder import OURS

Values = Mapping[str, Any]


@dataclass(frozen=True)
class _Chosen:
    # By setting.
    values: Mapping[str, Values] = field(default_factory=dict)


def choose(plan: Plan, experiment: Experiment, job: Job, record: Records) -> Values:
    """Return the values of the job's trial, and choose them if it has none that lie in today's ranges."""
    if job.trial is None:
        return {}
    search, setting = plan.searches[job.name], setting_of(job)
    jobs = [each for each in jobs_of(plan, job.name) if _study_of(each, plan) == _study_of(job, plan)]
    if values := _usable(search, _known(experiment, jobs, record)).get(setting):
        return values
    # Before the lock, since Optuna takes a while to load.
    from sweepflow.search.tpe import suggest

    file = _file(experiment, job.name)
    with locked(file.with_suffix(".lock")):
        known = _usable(search, _known(experiment, jobs, record))
        if setting in known:
            return known[setting]
        trials = read_trials(
            jobs, search, experiment, record, outdated=outdated_jobs(jobs, experiment, record)
        )
        history = [(known[trial.name], trial) for trial in trials if trial.name in known]
        values = suggest(search, history, job.trial)
        write_record(file, _Chosen({**_stored(experiment, job.name), setting: values}))
    return values


def known_values(plan: Plan, experiment: Experiment) -> dict[str, dict[str, Values]]:
    """Return the values chosen so far, by entry and then by setting."""

    def record(job: str) -> Any:
        return experiment.folder(job).record()

    entries = [entry for entry, search in plan.searches.items() if search.chosen]
    return dict(undamaged(lambda entry: (entry, _known(experiment, jobs_of(plan, entry), record)), entries))


def with_values(plan: Plan, experiment: Experiment) -> Plan:
    """Return the plan with the values chosen so far among its jobs' `axes` and `labels`."""
    known = known_values(plan, experiment)

    def filled(job: Job) -> Job:
        if not (values := known.get(job.name, {}).get(setting_of(job))):
            return job
        labels = {axis: as_text(value) for axis, value in values.items()}
        return replace(job, axes={**job.axes, **values}, labels={**job.labels, **labels})

    return replace(plan, jobs=tuple(map(filled, plan.jobs))) if any(known.values()) else plan


def _file(experiment: Experiment, entry: str) -> Path:
    return experiment.path / OURS / "trials" / f"{entry}.json"


def _stored(experiment: Experiment, entry: str) -> Mapping[str, Values]:
    return (read_record(_file(experiment, entry), _Chosen) or _Chosen()).values


def _known(experiment: Experiment, jobs: list[Job], record: Records) -> dict[str, Values]:
    """Return each trial's values. Those of a result that was copied from elsewhere are in its record."""
    known = dict(_stored(experiment, jobs[0].name)) if jobs else {}
    for job in (each for each in jobs if each.trial is not None and setting_of(each) not in known):
        if (last := record(job.id).last) and last.late and last.late.axes:
            known[setting_of(job)] = last.late.axes
    return known


def _usable(search: Search, known: Mapping[str, Values]) -> dict[str, Values]:
    return {
        setting: values
        for setting, values in known.items()
        if values.keys() == search.chosen.keys()
        and all(_allows(search.chosen[a], v) for a, v in values.items())
    }


def _allows(axis: Distribution, value: Any) -> bool:
    if axis.choices:
        return value in axis.choices
    if not isinstance(value, int | float) or not axis.low <= value <= axis.high:
        return False
    step = axis.step or float(axis.integer)
    return not step or abs(math.remainder(value - axis.low, step)) < step * 1e-9


def _study_of(job: Job, plan: Plan) -> dict[str, str]:
    """Return the job's other axes, such as its data set. Each of their combinations is searched apart."""
    return {axis: label for axis, label in job.labels.items() if axis != "trial" and axis not in plan.repeats}
