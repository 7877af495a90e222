"""Applies a run's early stopping to its running jobs."""

import time

from sweepflow.plan import Plan
from sweepflow.search.pruning import Pruner
from sweepflow.state.run import RunContext
from sweepflow.store.experiment import Experiment
from sweepflow.store.record_cache import RecordCache

# Between two checks lie at least these seconds, and this many times the CPU time that the last one took.
_LEAST_SECONDS = 0.5
_REST_FACTOR = 10


class TrialWatcher:
    """Stops the trials that the rule cuts. It reads records of its own, so it can have its own thread."""

    def __init__(
        self, plan: Plan, experiment: Experiment, *, gpus: int | None = None, one_at_a_time: bool = False
    ) -> None:
        self._experiment = experiment
        self._is_needed = not experiment.rehearsal and any(each.early_stop for each in plan.searches.values())
        self._pruner = Pruner(plan, experiment, gpus=gpus, one_at_a_time=one_at_a_time)
        self._records = RecordCache(experiment)
        self._due = 0.0

    @classmethod
    def of(cls, context: RunContext) -> "TrialWatcher":
        gpus = len(context.machine.gpus) if context.plan.backend == "local" else 0
        return cls(context.plan, context.experiment, gpus=gpus or None)

    def check(self) -> None:
        """Stop what must stop. It returns at once if the last check was a moment ago."""
        if not self._is_needed or time.monotonic() < self._due:
            return
        began = time.thread_time()
        self._records.refresh()
        for cut in self._pruner.check(self._records.__getitem__):
            attempt = self._records[cut.job].attempts[-1]
            self._experiment.folder(cut.job).ask_to_stop(attempt, "pruned", cut.reason)
        self._due = time.monotonic() + max(_LEAST_SECONDS, (time.thread_time() - began) * _REST_FACTOR)
