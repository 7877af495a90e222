"""Checks that a plan's services can be used, and makes their users depend on what they depend on."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sweepflow.plan import Job
from sweepflow.spec.expr import paths
from sweepflow.spec.jobs import dependencies, fingerprints
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.entry import JobEntry
from sweepflow.spec.parse.problems import Problems
from sweepflow.util.graph import reach, topological_order


def refuse_on_cluster(by_entry: Mapping[JobEntry, list[Draft]], backend: str, problems: Problems) -> None:
    """Refuse services where a cluster, and not sweepflow's own queue, decides when jobs start."""
    for entry, drafts in by_entry.items() if backend != "local" else ():
        if entry.service and drafts:
            message = f"'{entry.name}' is a service, which cannot run with backend: {backend}"
            fix = "use backend: local, or start the server in the 'run' of the job that needs it"
            problems.error(entry.places["service"], message, fix)


def check(by_entry: Mapping[JobEntry, list[Draft]], limits: Mapping[str, int], problems: Problems) -> None:
    """Warn of a service that nothing uses, and refuse a `max_parallel` that leaves a user without one."""
    services = [entry for entry, drafts in by_entry.items() if entry.service and drafts]
    if not services:
        return
    users = [draft for drafts in by_entry.values() for draft in drafts if "uses" in draft.links]
    used = {service.entry for user in users for service in user.links["uses"]}
    for entry in services:
        if entry not in used:
            message = f"no job uses the service '{entry.name}', so it never starts"
            problems.warn(entry.places["service"], message, f"add uses: {entry.name} to a job")
    for user in users if limits else ():
        together = Counter(each.entry for each in reach([user], lambda draft: draft.links.get("uses", ())))
        for entry, count in together.items():
            if count > limits.get(entry.name, count):
                message = (
                    f"{user.id} needs {count} jobs of '{entry.name}' at once, which 'max_parallel' forbids"
                )
                problems.error(entry.places["max_parallel"], message, f"raise it to {count}", "max_parallel")


def with_inherited(jobs: list[Job], root: str) -> list[Job]:
    """Return the jobs, each user with its services' definitions, upstream jobs and inputs as its own.

    A retrained model then makes the evaluations of its server stale, and a restart of the server does not.
    """
    if not any(job.uses for job in jobs):
        return jobs
    by_id = {job.id: job for job in jobs}
    for name in topological_order({job.id: job.uses for job in jobs}):
        if (job := by_id[name]).uses:
            by_id[name] = _inheriting(job, [by_id[each] for each in job.uses], by_id, root)
    return list(by_id.values())


def _inheriting(user: Job, services: list[Job], by_id: Mapping[str, Job], root: str) -> Job:
    # A job's candidates are all its upstream jobs of an entry, so those of its own must stay as they are.
    own = {use.entry for use in user.best_of}
    needs = [each for service in services for each in service.needs if by_id[each].name not in own]
    after = [each for service in services for each in service.after if by_id[each].name not in own]
    needs = list(dict.fromkeys([*user.needs, *needs]))
    read = {by_id[each].name for each in (*needs, *user.after)}
    best_of = [use for use in services[0].best_of if use.entry not in read] if len(services) == 1 else []
    inputs = (path for service in services for path in _inputs(service, user, root))
    return replace(
        user,
        fingerprint=fingerprints.combined(user.fingerprint, (service.fingerprint for service in services)),
        needs=tuple(needs),
        after=tuple(dict.fromkeys([*user.after, *after])),
        inputs=tuple(dict.fromkeys([*user.inputs, *inputs])),
        best_of=(*user.best_of, *best_of),
    )


def _inputs(service: Job, user: Job, root: str) -> Iterator[str]:
    """Yield the service's inputs, written so that they mean the same files to its user."""
    if service.inputs and (service.cwd, service.env) != (user.cwd, user.env):
        env = dependencies.own_variables(service, root)
        yield from (paths.normal(path, paths.resolved(service.cwd, env), env) for path in service.inputs)
    else:
        yield from service.inputs
