"""The best settings of an entry, for the jobs that follow it."""

import math
from statistics import fmean

from sweepflow.plan import Job, Pick, Plan
from sweepflow.search.model import Trial, ranked
from sweepflow.search.reading import Records, changed_jobs, read_trials
from sweepflow.spec.parse.values import as_text
from sweepflow.store.experiment import Experiment


def picks(plan: Plan, experiment: Experiment, job: Job, record: Records) -> dict[str, tuple[Pick, ...]]:
    """Return, for each entry whose best the job reads, as many as it reads, or as have a full run."""
    found = {}
    for use in job.best_of:
        before = (plan.by_id[each] for each in dict.fromkeys((*job.after, *job.needs)) if each in plan.by_id)
        best = best_trials(plan, experiment, [each for each in before if each.name == use.entry], record)
        found[use.entry] = tuple(_pick(trial, experiment, record) for trial in best[: use.count])
    return found


def best_trials(plan: Plan, experiment: Experiment, jobs: list[Job], record: Records) -> list[Trial]:
    """Return the trials of these jobs of one entry that have a full run, the best first.

    Results of an older definition count only while there is no newer one.
    """
    if not jobs or (search := plan.searches.get(jobs[0].name)) is None:
        return []
    changed = changed_jobs(jobs, record)
    best = ranked(read_trials(jobs, search, experiment, record, outdated=changed))
    return best if best or not changed else ranked(read_trials(jobs, search, experiment, record))


def _pick(trial: Trial, experiment: Experiment, record: Records) -> Pick:
    runs = trial.finished
    job = trial.best_run.job
    last = record(job.id).last
    chosen = last.late.axes if last and last.late else {}
    shared = (
        name for name in runs[0].metrics if all(math.isfinite(e.metrics.get(name, math.nan)) for e in runs)
    )
    return Pick(
        id=job.id,
        dir=str(experiment.folder(job.id).path),
        axes={**job.axes, **chosen},
        labels={**job.labels, **{axis: as_text(value) for axis, value in chosen.items()}},
        metrics={name: fmean(each.metrics[name] for each in runs) for name in shared},
    )
