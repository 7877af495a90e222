"""Clearing up after killed guards in the background, since that can take a job's whole grace period."""

import threading

from sweepflow.guard.verdict import recover
from sweepflow.plan import Job
from sweepflow.store.folder import JobFolder


class Recoveries:
    def __init__(self) -> None:
        self._threads: dict[JobFolder, threading.Thread] = {}

    def is_due(self, folder: JobFolder) -> bool:
        """Of a job that is on record as running here."""
        self._threads = {each: thread for each, thread in self._threads.items() if thread.is_alive()}
        return folder not in self._threads and not folder.guarded()

    def start(self, folder: JobFolder, job: Job) -> None:
        self._threads[folder] = threading.Thread(target=recover, args=(folder, job), daemon=True)
        self._threads[folder].start()
