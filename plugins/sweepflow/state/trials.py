"""The trials of a search that are not to start: those of a pruned setting, and those beyond the budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from sweepflow.plan import Job, Plan
from sweepflow.store.records import Attempt, Record, Run

# By entry, then by setting.
Settings = Mapping[str, Mapping[str, Sequence[Job]]]


def settings_of(plan: Plan) -> Settings:
    """Return the jobs of each entry that stops early or has a budget."""
    found: dict[str, dict[str, list[Job]]] = {
        name: {} for name, search in plan.searches.items() if search.early_stop or search.budget is not None
    }
    for job in (job for job in plan.jobs if job.name in found) if found else ():
        found[job.name].setdefault(job.setting or job.id, []).append(job)
    return found


def pruned_jobs(plan: Plan, settings: Settings, record: Callable[[str], Record], run: Run) -> dict[str, str]:
    """Return why each job's setting was pruned, unless the job has started since."""
    redo = frozenset(run.redo)
    found = {}
    for name in (name for name in settings if plan.searches[name].early_stop):
        for jobs in settings[name].values():
            cut = next(_cuts(jobs, record, run, redo), None)
            for job in jobs if cut else ():
                last = record(job.id).last
                if cut and last and last.outcome == "pruned":
                    if job.id not in redo or last.run_id == run.id:
                        found[job.id] = last.detail
                elif cut and not (last and last.started > (cut.ended or cut.started)):
                    found[job.id] = cut.detail
    return found


def _cuts(
    jobs: Sequence[Job], record: Callable[[str], Record], run: Run, redo: frozenset[str]
) -> Iterator[Attempt]:
    """Yield the pruned attempts of one setting that this run does not redo."""
    for job in jobs:
        for attempt in record(job.id).attempts:
            if attempt.outcome == "pruned" and (job.id not in redo or attempt.run_id == run.id):
                yield attempt


def over_budget(
    plan: Plan, settings: Settings, record: Callable[[str], Record], now: float
) -> dict[str, str]:
    """Return why each job of a setting that has not begun is left out, once its entry's budget is spent."""
    found: dict[str, str] = {}
    for name, entry in settings.items():
        budget = plan.searches[name].budget
        spent = (record(job.id).gpu_hours(now) for jobs in entry.values() for job in jobs)
        if budget is not None and sum(spent) >= budget:
            new = (jobs for jobs in entry.values() if not any(record(job.id).last for job in jobs))
            why = f"the budget of {name}, {budget:.4g} GPU-hours, is spent; raise it to go on"
            found |= {job.id: why for jobs in new for job in jobs}
    return found
