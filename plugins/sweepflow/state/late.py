"""What is settled about a job only just before it starts."""

from collections.abc import Callable
from dataclasses import replace

from sweepflow.errors import SweepflowError
from sweepflow.plan import Endpoint, Job, LateValues, Plan, Resources
from sweepflow.search import best, trials
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import Record


def late_values(plan: Plan, experiment: Experiment, job: Job, record: Callable[[str], Record]) -> LateValues:
    """Return the job's late values. A trial's are chosen at the first call, and stay."""
    services = {each: _endpoint(record(each)) for each in job.uses if record(each).last}
    if experiment.rehearsal:
        return LateValues(services=services)
    picks = best.picks(plan, experiment, job, record) if job.best_of else {}
    for entry in (entry for entry, found in picks.items() if not found):
        metric = plan.searches[entry].metric
        raise SweepflowError(
            f"it takes the best of {entry}, and no job of that has finished with a value of {metric}",
            f"see `sweepflow status {plan.name}`, and check the `goal` and `metrics` of {entry}",
        )
    axes = {} if job.trial is None else trials.choose(plan, experiment, job, record)
    return LateValues(axes, picks, services)


def resources_now(job: Job, record: Record) -> Resources:
    """Return what the job asks for: a larger share than its file says, if it has outgrown that."""
    if not job.resources.is_shared:
        return job.resources
    grown = max((each.next_share for each in record.attempts), default=0.0)
    return replace(job.resources, share=min(grown, 1.0)) if grown > job.share else job.resources


def _endpoint(record: Record) -> Endpoint:
    last = record.attempts[-1]
    return Endpoint(record.job, last.token, last.host, last.port)
