"""Run one plan on some systems at the same time, and report each as it ends."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks.errors import BenchmarkError
from benchmarks.plan import Plan
from benchmarks.processes import POLL_SECONDS, scratch
from benchmarks.queue.checks import violations
from benchmarks.queue.measures import Measures, measure
from benchmarks.queue.systems import SYSTEMS
from benchmarks.queue.systems.base import System
from benchmarks.queue.trial import Span, Trial
from benchmarks.report import progress


@dataclass(frozen=True)
class Result:
    plan: str
    system: str
    seconds_per_hour: float
    # None where the system failed, or some job did not run exactly once.
    measures: Measures | None
    problems: Sequence[str]
    spans: Mapping[str, Span] = field(default_factory=dict)


class Race:
    def __init__(self, plan: Plan, seconds_per_hour: float, report: Callable[[Result], None]) -> None:
        self._plan = plan
        self._seconds_per_hour = seconds_per_hour
        self._report = report
        # Only a system that hangs comes near this.
        self._limit = 180 + 3 * plan.lower_bound_hours * seconds_per_hour + 2 * len(plan.jobs)
        self._waiting: dict[str, System] = {}
        self._running: dict[str, System] = {}
        self._deadlines: dict[str, float] = {}

    def run(self, names: Sequence[str]) -> None:
        """All are up before the first starts, and stay up until the last ends: both cost much CPU."""
        with ExitStack() as cleanup:
            for name in names:
                self._prepare(name, cleanup)
            while self._waiting or self._running:
                if self._waiting and all(map(self._is_under_way, self._running.values())):
                    self._start(next(iter(self._waiting)))
                for name in list(self._running):
                    self._poll(name)
                time.sleep(POLL_SECONDS)

    def _is_under_way(self, system: System) -> bool:
        """The next starts only then, or their first short jobs would all compete for the same cores."""
        return len(system.trial.spans()) >= len(self._plan.jobs) / 3

    def _prepare(self, name: str, cleanup: ExitStack) -> None:
        progress(f"{self._plan.name}: preparing {name}")
        trial = Trial(self._plan, self._seconds_per_hour, cleanup.enter_context(scratch()))
        system = SYSTEMS[name](trial, cleanup.enter_context(ExitStack()))
        try:
            system.prepare()
            self._waiting[name] = system
        except BenchmarkError as error:
            self._fail(name, system, error)

    def _start(self, name: str) -> None:
        system = self._running[name] = self._waiting.pop(name)
        self._deadlines[name] = time.monotonic() + self._limit
        try:
            system.start()
        except BenchmarkError as error:
            self._fail(name, system, error)

    def _poll(self, name: str) -> None:
        system = self._running[name]
        try:
            if system.finished():
                self._report(self._judge(name, self._running.pop(name)))
            elif time.monotonic() > self._deadlines[name]:
                raise BenchmarkError(f"it had not finished after {self._limit:.0f} s")
        except BenchmarkError as error:
            self._fail(name, system, error)

    def _fail(self, name: str, system: System, error: BenchmarkError) -> None:
        self._running.pop(name, None)
        system.cleanup.close()
        self._report(Result(self._plan.name, name, self._seconds_per_hour, None, [str(error)]))

    def _judge(self, name: str, system: System) -> Result:
        plan, spans = self._plan, system.trial.spans()
        complete = len(spans) == len(plan.jobs)
        measures = measure(plan, spans, self._seconds_per_hour, system.forecast_hours) if complete else None
        problems = violations(plan, spans, system.names_devices)
        return Result(plan.name, name, self._seconds_per_hour, measures, problems, spans)
