"""Compiling a source, and putting its plan in force."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from sweepflow.catalog.listing import Listing, listing_of, save_listing
from sweepflow.catalog.plans import Stored, Texts, compile_plan
from sweepflow.plan import Job, Plan, Source
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import locked
from sweepflow.store.home import Home


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    texts: Texts


def compile_source(home: Home, source: Source) -> Compiled:
    files: dict[str, str] = {}
    return Compiled(compile_plan(home, source, files), Texts(source, files))


def choose(home: Home, compiled: Compiled) -> Listing:
    """Make this source the experiment's own, until another is chosen."""
    with catalog_lock(home):
        return adopt(home, compiled, listing_of(home, compiled.plan.name), chosen=True)


def unlisted(home: Home, compiled: Compiled) -> Listing:
    """A listing to look through, which Airflow does not see."""
    return Listing(compiled.plan.name, compiled.plan.source, cache_plan(home, compiled).key, shown=False)


def catalog_lock(home: Home) -> AbstractContextManager[None]:
    return locked(home.catalog / ".lock")


def cache_plan(home: Home, compiled: Compiled) -> Stored:
    stored = Stored(home, compiled.texts.key(home))
    if not stored.exists():
        stored.save(compiled.plan, compiled.texts)
    return stored


def adopt(home: Home, compiled: Compiled, old: Listing | None, *, chosen: bool) -> Listing:
    plan, stored = compiled.plan, cache_plan(home, compiled)
    had: tuple[Job, ...] = old.retired if old else ()
    if old and old.plan != stored.key and old.stored(home).exists():
        had += old.stored(home).plan().jobs
    retired = still_going(home, plan.name, [job for job in had if job.id not in plan.by_id])
    listing = Listing(plan.name, plan.source, stored.key, chosen=chosen, retired=retired)
    if listing != old:
        save_listing(home, listing)
    return listing


def still_going(home: Home, name: str, jobs: Iterable[Job]) -> tuple[Job, ...]:
    """Those that run or that a cluster has, cut loose from a plan that no longer has them."""
    experiment = Experiment(home, name)
    experiment = experiment.of(experiment.latest_run())
    tickets = experiment.tickets()
    return tuple(
        replace(job, needs=(), after=(), gates=(), reservation=None, releases=())
        for job in jobs
        if job.id in tickets or experiment.folder(job.id).record().running
    )
