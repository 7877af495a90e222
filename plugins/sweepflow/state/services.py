"""Services: whether one is needed, and whether it serves."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from sweepflow.plan import Job
from sweepflow.state.resolve import JobState, State
from sweepflow.state.staleness import what_changed
from sweepflow.store.records import Record

_UNNEEDED = "no job needs this service"


def users_of(jobs: Iterable[Job]) -> dict[str, list[str]]:
    """Return each service's users."""
    jobs = list(jobs)
    users: dict[str, list[str]] = {job.id: [] for job in jobs if job.service}
    for job in jobs if users else ():
        for service in job.uses:
            users[service].append(job.id)
    return users


def settled(state: JobState, record: Record, users: Iterable[JobState]) -> JobState:
    """Return a service's state, given those of its users. With none left it has ended, and is no failure."""
    if not state.pending or not all(user.ended for user in users):
        return state
    if record.result:
        return JobState(State.DONE, result=record.result)
    return replace(JobState(State.WAITING, _UNNEEDED), chosen=False)


def is_outdated(service: Job, record: Callable[[str], Record]) -> bool:
    """Return whether the running service has changed since it started, so that no new user may use it."""
    return bool(what_changed(service, record(service.id).attempts[-1], lambda job: record(job).result))


def serves(service: Job, record: Callable[[str], Record]) -> bool:
    """Return whether a job that uses the service can start now."""
    own = record(service.id)
    return own.running and own.attempts[-1].ready is not None and not is_outdated(service, record)


def wanted_now(jobs: Iterable[Job], states: Mapping[str, JobState]) -> set[str]:
    """Return the services to keep up where no dispatcher decides: those of the running users and the next.

    One user's services always fit beside it, so this cannot deadlock.
    """

    def turn(job: Job) -> tuple[int, float]:
        return sum(states[each].state is not State.RUNNING for each in job.uses), job.priority

    users = [job for job in jobs if job.uses]
    running = [job for job in users if states[job.id].state is State.RUNNING]
    ready = [job for job in users if states[job.id].ready and not any(states[s].paused for s in job.uses)]
    return {service for job in running or sorted(ready, key=turn)[:1] for service in job.uses}
