"""Finds the experiment that EXP names, its latest run, and the machine that runs it."""

import os
from dataclasses import dataclass
from pathlib import Path

from sweepflow.airflow.services.settings import stored_settings
from sweepflow.backends.base import poll_clusters
from sweepflow.catalog.refresh import Catalog
from sweepflow.catalog.registry import (
    ExperimentRef,
    compile_source,
    experiment_folders,
    experiment_ref,
    find_experiment,
    ref_of_source,
    unregistered,
)
from sweepflow.cli.output import remark
from sweepflow.errors import ServiceError, SpecError
from sweepflow.plan import Source
from sweepflow.resources.inventory import Machine, find_machine
from sweepflow.state.run import RunState, run_state_of
from sweepflow.status.jobs import Status, status_of
from sweepflow.store.experiment import Experiment, active_runs
from sweepflow.store.home import Home
from sweepflow.store.records import Run


@dataclass(frozen=True)
class Target:
    home: Home
    ref: ExperimentRef
    run: Run | None

    @classmethod
    def of(cls, home: Home, ref: ExperimentRef, *, real: bool = False) -> "Target":
        experiment = Experiment(home, ref.name)
        catch_up(experiment)
        run = experiment.latest_run()
        return cls(home, _current(home, ref), None if real and run and run.request.rehearse else run)

    @classmethod
    def named(cls, typed: str, variant: str | None, *, real: bool = False) -> "Target":
        home = Home.current()
        return cls.of(home, _ref(home, typed, variant), real=real)

    @property
    def experiment(self) -> Experiment:
        return Experiment(self.home, self.ref.name).of(self.run)

    def run_state(self) -> RunState:
        return run_state_of(self.home, self.ref, self._machine(), self.run)

    def status(self) -> Status:
        return status_of(self.home, self.ref, self._machine(), self.run)

    def _machine(self) -> Machine:
        """Return the machine of the Airflow that ran it, whatever this shell's settings are."""
        settings = stored_settings(self.home) if self.run and self.run.is_scheduled else None
        return settings.find_machine(self.home) if settings else find_machine(home=self.home)


def catch_up(experiment: Experiment) -> None:
    """Poll the clusters, and only warn if one is out of reach: the records still say most of it."""
    try:
        poll_clusters(experiment)
    except ServiceError as error:
        remark(f"warning: the cluster's side may be out of date: {error.in_one_line()}")


def machine_here(home: Home) -> Machine:
    """Return the machine that a run started from this shell would get."""
    inherits = not os.environ.get("SWEEPFLOW_GPUS") and (_is_up(home) or active_runs(home))
    settings = stored_settings(home) if inherits else None
    return settings.find_machine(home) if settings else find_machine(home=home)


def _is_up(home: Home) -> bool:
    # `status` seldom asks, and starts sooner without an HTTP client.
    from sweepflow.airflow.services.lifecycle import Services

    return bool(Services(home).alive())


def _ref(home: Home, typed: str, variant: str | None) -> ExperimentRef:
    path, name = Path(typed).expanduser(), f"{typed}.{variant}" if variant else typed
    if "/" not in name and (ref := experiment_ref(home, name)):
        return ref
    if path.is_file() or "/" in typed:
        source = Source(str(path.resolve()), variant)
        return ref_of_source(home, source) or unregistered(home, compile_source(home, source))
    if not _is_up(home):
        Catalog(home, experiment_folders()).refresh()
    return find_experiment(home, name)


def _current(home: Home, ref: ExperimentRef) -> ExperimentRef:
    if ref.shown:
        return Catalog(home, []).refresh_one(ref)
    try:
        fresh = unregistered(home, compile_source(home, ref.source))
    except SpecError:
        return ref
    return fresh if fresh.name == ref.name else ref
