"""A one-off command's place in the queue."""

import time
from collections.abc import Callable
from dataclasses import replace

from sweepflow.plan import Allocation
from sweepflow.resources.inventory import Machine
from sweepflow.resources.leases import Lease, Leases
from sweepflow.scheduler.policy import Capacity, Queue, QueuedJob, Running, decide, explain, simulate
from sweepflow.scheduler.sharing.turns import Turns
from sweepflow.store.home import Home
from sweepflow.store.oneoffs import OneOff

# What others plan with, for a command that has no time limit.
ASSUMED_SECONDS = 3600.0


class Place:
    """Takes turns for one command, as a queue with one job."""

    def __init__(self, home: Home, find_machine: Callable[[], Machine], command: OneOff, token: str) -> None:
        self._find_machine = find_machine
        self._token = token
        self._turns = Turns(Leases(home, find_machine()), command.id)
        # Others see the program's name, and none of its arguments.
        program = "".join(filter(str.isprintable, command.program))[:60]
        self._job = QueuedJob(
            f"{command.id} ({program})", command.asked, (command.limit or ASSUMED_SECONDS) / 3600
        )
        self._running: Running | None = None
        self._joined = self._queue()
        self._refusal = ""

    @property
    def leases(self) -> Leases:
        return self._turns.leases

    def has_news(self) -> bool:
        return self._turns.has_news()

    def try_to_start(self) -> Lease | None:
        """Return the command's lease, if it is its turn."""
        if self.leases.machine.trouble:
            self._turns.leases = replace(self.leases, machine=self._find_machine())
        now, self._refusal = time.time() / 3600, self.leases.machine.trouble
        self._joined = self._turns.join(self._queue(), now)
        for start in decide(self._joined, now):
            found = self.leases.take_for(self._job.resources, start.allocation.gpus, start.key, self._token)
            if isinstance(found, Lease):
                allocation = Allocation(tuple(gpu.index for gpu in found.gpus), share=found.share)
                self._running = Running(allocation, now, token=self._token)
                self._turns.publish(self._queue())
                return found
            self._refusal = found
        self._turns.publish(self._joined)
        return None

    def outlook(self) -> tuple[str, float | None]:
        """Return why the command waits, and when it should start, in seconds since the epoch."""
        now, key = time.time() / 3600, self._job.key
        start = next((each.start for each in simulate(self._joined, now).slots if each.key == key), None)
        reason = self._refusal or explain(self._joined, now).get(key, "waits for its turn")
        return reason, start * 3600 if start and start > now else None

    def keep(self) -> None:
        """Tell the others that the command still runs."""
        self._turns.charge(self._queue(), time.time() / 3600)
        self._turns.publish(self._queue())

    def leave(self) -> None:
        self._turns.charge(self._queue(), time.time() / 3600)
        self._turns.leave()

    def _queue(self) -> Queue:
        machine = self.leases.machine
        return Queue(
            entries=(self._job,),
            gpus=machine.indices,
            running={self._job.key: self._running} if self._running else {},
            cpu_jobs=machine.cpu_jobs,
            card_bytes={gpu.index: gpu.memory for gpu in machine.gpus if gpu.memory},
            capacity={each.node: Capacity(each.cpus, each.memory) for each in machine.capacities},
        )
