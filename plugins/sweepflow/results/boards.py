"""Reading a board from the records alone, so that it works with Airflow down."""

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


def board_of(home: Home, listing: Listing, machine: Machine, run: Run | None) -> Board:
    if run is None:
        return Campaign.of(home, listing, NO_RUN, machine).board()
    experiment = Experiment(home, listing.name)
    mirror = experiment.mirror(run.id)
    if not is_active(experiment, run):
        # Once a run is over the records say what is done: a folder may have been deleted since.
        run = replace(run, redo=())
        failures = {
            job: task for job, task in (mirror.tasks if mirror else {}).items() if task.state in _FAILED
        }
        mirror = mirror and replace(mirror, tasks=failures)
    return Campaign.of(home, listing, run, machine).board(mirror)


def other_boards(home: Home, machine: Machine, beside: str) -> list[Board]:
    """Of the other runs that share the queue."""
    return [
        board_of(home, listing, machine, run)
        for experiment, run in active_runs(home)
        if experiment.name != beside and (listing := listing_of(home, experiment.name))
    ]
