"""The boards that the routes answer from."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import HTTPException

from sweepflow.campaign.board import Board, Campaign
from sweepflow.catalog.listing import Listing, listings
from sweepflow.gpus.machine import find_machine
from sweepflow.results.boards import Campaigns, KeptCampaigns, board_of, other_boards
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home

# One request reads at a time. That keeps the kept records whole, and leaves most of the API server to the
# tasks, however many tabs are open.
_turn = threading.Lock()
_kept = KeptCampaigns()


@dataclass(frozen=True)
class Reading:
    listing: Listing
    board: Board

    def others(self) -> list[Board]:
        home, machine = self.board.facts.experiment.home, self.board.campaign.machine
        return other_boards(home, machine, self.listing.name, _kept)


@contextmanager
def reading(dag_id: str, *, real: bool = False) -> Iterator[Reading]:
    """Of the latest run. With `real`, a rehearsal gives way to the real jobs."""
    home = Home.current()
    # Looked for among the names, so that nothing from a request ever becomes a path.
    listing = next((each for each in listings(home) if each.name == dag_id), None)
    if listing is None:
        raise HTTPException(404, "This DAG is not a sweepflow experiment.")
    run = Experiment(home, dag_id).latest_run()
    campaigns: Campaigns = _kept
    if real and run and run.request.rehearse:
        run, campaigns = None, Campaign.of
    with _turn:
        yield Reading(listing, board_of(home, listing, find_machine(), run, campaigns))
