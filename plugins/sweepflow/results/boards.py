"""Reading a board from the records alone, so that it works with Airflow down."""

from collections.abc import Callable
from dataclasses import replace

from sweepflow.campaign.board import Board, Campaign
from sweepflow.catalog.listing import Listing, listing_of
from sweepflow.gpus.machine import Machine
from sweepflow.store.activity import active_runs, is_active
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from sweepflow.store.records import Run

NO_RUN = Run("", 0.0)
_FAILED = ("failed", "upstream_failed")

Campaigns = Callable[[Home, Listing, Run, Machine], Campaign]


class KeptCampaigns:
    """For one who keeps looking: each plan is read once, and each record only when it has changed."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Campaign]] = {}

    def __call__(self, home: Home, listing: Listing, run: Run, machine: Machine) -> Campaign:
        key, kept = (home, listing, run, machine), self._kept.get(listing.name)
        if kept is None or kept[0] != key:
            kept = self._kept[listing.name] = key, Campaign.of(home, listing, run, machine)
        return kept[1]


def board_of(
    home: Home, listing: Listing, machine: Machine, run: Run | None, campaigns: Campaigns = Campaign.of
) -> Board:
    if run is None:
        return campaigns(home, listing, NO_RUN, machine).board()
    experiment = Experiment(home, listing.name)
    mirror = experiment.mirror(run.id)
    if not is_active(experiment, run):
        # Once a run is over the records say what is done: a folder may have been deleted since.
        run = replace(run, redo=())
        failures = {
            job: task for job, task in (mirror.tasks if mirror else {}).items() if task.state in _FAILED
        }
        mirror = mirror and replace(mirror, tasks=failures)
    return campaigns(home, listing, run, machine).board(mirror)


def other_boards(
    home: Home, machine: Machine, beside: str, campaigns: Campaigns = Campaign.of
) -> list[Board]:
    """Of the other runs that share the queue."""
    return [
        board_of(home, listing, machine, run, campaigns)
        for experiment, run in active_runs(home)
        if experiment.name != beside and (listing := listing_of(home, experiment.name))
    ]
