"""Walks over dependencies. They loop rather than recurse, since a chain can be thousands of jobs deep."""

from collections.abc import Iterable, Mapping, Sequence

from sweepflow.schedule.model import Entry


def dependents(jobs: Iterable[Entry]) -> dict[str, list[str]]:
    """For each key, the jobs that wait on it."""
    found: dict[str, list[str]] = {}
    for job in jobs:
        for key in job.waits_on:
            found.setdefault(key, []).append(job.key)
    return found


def reachable(keys: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    """The keys themselves, and all that the edges lead to from them."""
    seen = set(keys)
    stack = list(seen)
    while stack:
        for key in edges.get(stack.pop(), ()):
            if key not in seen:
                seen.add(key)
                stack.append(key)
    return seen
