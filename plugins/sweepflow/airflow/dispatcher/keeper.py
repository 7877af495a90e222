"""Looking after running jobs whose guards may be gone: here, on worker nodes, and on Slurm."""

import logging
import threading
import time
from typing import NoReturn

from sweepflow.backends.slurm.polling import poll
from sweepflow.campaign.board import Board
from sweepflow.errors import SweepflowError
from sweepflow.guard.tether import Lookout
from sweepflow.guard.verdict import recover
from sweepflow.store.folder import JobFolder
from sweepflow.store.home import Home

_log = logging.getLogger("sweepflow.dispatcher")


class Keeper:
    def __init__(self) -> None:
        self._lookout = Lookout()
        self._recovering: dict[JobFolder, threading.Thread] = {}

    def look_after(self, board: Board) -> None:
        """Clearing up after a guard can take a job's whole grace period, so each gets a thread."""
        self._recovering = {
            folder: thread for folder, thread in self._recovering.items() if thread.is_alive()
        }
        for job in (job for job in board.campaign.jobs if board.standings[job.id].state == "running"):
            folder, attempt = board.facts.experiment.folder(job.id), board.facts.record(job.id).attempts[-1]
            if attempt.node:
                self._lookout.look(folder, job, attempt)
            elif not attempt.ticket and folder not in self._recovering and not folder.guarded():
                self._recovering[folder] = threading.Thread(target=recover, args=(folder, job), daemon=True)
                self._recovering[folder].start()


def keep_polling(home: Home) -> NoReturn:
    """In a thread of its own, as Slurm can be slow to answer. It is asked only while it has jobs of ours."""
    complaint = ""
    while True:
        try:
            poll(home)
        except (OSError, SweepflowError) as error:
            if str(error) != complaint:
                _log.warning("Slurm will be asked again: %s", complaint := str(error))
        time.sleep(1)
