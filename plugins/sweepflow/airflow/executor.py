"""Airflow's LocalExecutor, made to sleep while nothing happens, and to start workers as it needs them."""

from collections.abc import Sequence
from typing import Any

from airflow.executors.local_executor import LocalExecutor

from sweepflow.guard.server import start_server
from sweepflow.store.home import Home
from sweepflow.store.wakeup import Sleeper

# The longest that a change waits if nobody announces it, such as one made by the `airflow` command.
_SLEEP_SECONDS = 5.0
_SPARE_WORKERS = 4


class SleepingLocalExecutor(LocalExecutor):
    """A LocalExecutor that sleeps in `sync`, which the scheduler calls each round, outside any transaction.

    The scheduler has one setting for its pace, and a pace that suits hand-overs takes a tenth of a core.
    """

    def start(self) -> None:
        self._unfinished = 0
        start_server()
        super().start()
        self._sleeper = Sleeper(Home.current())

    def _process_workloads(self, workload_list: Sequence[Any]) -> None:
        self._unfinished += len(workload_list)
        # First, since their pipe blocks when it is full.
        self._spawn_workers_with_gc_freeze(self.parallelism - len(self.workers))
        super()._process_workloads(workload_list)  # type: ignore[no-untyped-call]

    def change_state(self, key: Any, state: Any, *args: Any, **kwargs: Any) -> None:
        if state.value in ("success", "failed"):
            self._unfinished = max(self._unfinished - 1, 0)
        super().change_state(key, state, *args, **kwargs)

    def _spawn_workers_with_gc_freeze(self, spawn_number: int) -> None:
        """Start only the workers that are needed. `parallelism` has room for many jobs on each GPU."""
        needed = min(spawn_number, self._unfinished + _SPARE_WORKERS - len(self.workers))
        if needed > 0:
            super()._spawn_workers_with_gc_freeze(needed)  # type: ignore[no-untyped-call]

    def sync(self) -> None:
        self._sleeper.sleep(_SLEEP_SECONDS)
        super().sync()
