"""Picking jobs by id, glob or axis."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan
from sweepflow.state.best import candidates
from sweepflow.state.graph import in_order, reach, required, upstream
from sweepflow.store.records import RunOptions
from sweepflow.util.words import closest, some

Where = Mapping[str, tuple[str, ...]]


def parse_where(terms: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Parse `AXIS=VALUE` terms.

    Values of one axis are alternatives; different axes must all hold.
    """
    where: dict[str, tuple[str, ...]] = {}
    for term in terms:
        axis, equals, value = term.partition("=")
        if not equals:
            raise UsageError(f"{term} names no value", "write AXIS=VALUE, such as seed=1")
        where[axis.strip()] = (*where.get(axis.strip(), ()), value)
    return where


def check_choice(jobs: Sequence[Job], patterns: Iterable[str], where: Where) -> None:
    """Refuse a pattern or an axis value that names no job, since it is probably a typo."""
    for pattern in patterns:
        if not any(_named(job, (pattern,)) for job in jobs):
            near = closest(pattern, (job.id for job in jobs))
            raise UsageError(
                f"no job is named {pattern}", f"did you mean {near}?" if near else "`status` lists the ids"
            )
    for axis, values in where.items():
        having = [job for job in jobs if axis in job.labels]
        if not having:
            axes = list(dict.fromkeys(name for job in jobs for name in job.labels))
            raise UsageError(f"no job has an axis {axis}", f"the axes are: {some(axes, 12) or 'none'}")
        for value in values:
            if not any(_has(job, axis, (value,)) for job in having):
                known = list(dict.fromkeys(job.labels[axis] for job in having))
                raise UsageError(f"no job has {axis}={value}", f"its values are: {some(known, 12)}")


def matching(jobs: Sequence[Job], patterns: Sequence[str], where: Where) -> list[Job]:
    """Return the jobs that match any of the patterns and every axis of `where`."""
    return [
        job
        for job in jobs
        if (not patterns or _named(job, patterns))
        and all(axis in job.labels and _has(job, axis, values) for axis, values in where.items())
    ]


def selected(plan: Plan, request: RunOptions) -> frozenset[str] | None:
    """Return the jobs of a run, with all that they need. None stands for every job."""
    if not request.only and not request.where:
        return None
    if request.only:
        chosen = {job.id for job in matching(plan.jobs, request.only, {}) if not _differs(job, request.where)}
    else:
        chosen = _by_axes(plan, request.where)
    return frozenset(reach(chosen, lambda job: _brought_along(plan.by_id[job], plan)))


def _brought_along(job: Job, plan: Plan) -> tuple[str, ...]:
    return (*required(job), *job.uses, *candidates(job, plan.by_id))


def _by_axes(plan: Plan, where: Where) -> set[str]:
    """Return the jobs at those values and their followers, except those that need other values."""
    chosen: set[str] = set()
    other_values: set[str] = set()
    for job in in_order(plan):
        spans = where.keys() - job.labels.keys()
        if _differs(job, where) or (spans and not other_values.isdisjoint(required(job))):
            other_values.add(job.id)
        elif len(spans) < len(where) or not chosen.isdisjoint(upstream(job)):
            chosen.add(job.id)
    return chosen


def _named(job: Job, patterns: Iterable[str]) -> bool:
    return any(pattern == job.name or fnmatchcase(job.id, pattern) for pattern in patterns)


def _differs(job: Job, where: Where) -> bool:
    return any(axis in job.labels and not _has(job, axis, values) for axis, values in where.items())


def _has(job: Job, axis: str, values: Iterable[str]) -> bool:
    from sweepflow.spec import same_value

    return any(value == job.labels[axis] or same_value(value, job, axis) for value in values)
