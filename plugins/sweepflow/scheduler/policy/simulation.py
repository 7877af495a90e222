"""The forecast: what the policy does if every estimate holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from math import inf

from sweepflow.scheduler.policy.backfill import INSTANT
from sweepflow.scheduler.policy.decision import fill
from sweepflow.scheduler.policy.model import Forecast, Queue, TimeSlot, dependents
from sweepflow.scheduler.policy.preemption import COMES_BACK, protected_until
from sweepflow.scheduler.policy.reasons import reasons
from sweepflow.scheduler.policy.room import UNIT
from sweepflow.scheduler.policy.state import QueueState, Started


@dataclass(frozen=True, slots=True)
class Jitter:
    """How reality differs from the estimates, in hours by key. The policy is not told."""

    overrun: Mapping[str, float] = field(default_factory=dict)
    # From the end of a job's last dependency until it is ready.
    lag: Mapping[str, float] = field(default_factory=dict)


NO_JITTER = Jitter()


class Simulator:
    """Plays a queue forward. A job that is asked to stop does so at once, and loses no work."""

    def __init__(self, queue: Queue, now: float, jitter: Jitter = NO_JITTER) -> None:
        self.state = QueueState(queue, now)
        # Every attempt that has started, with its end. Each comes after all that it waited on.
        self.ends: dict[Started, float] = {}
        self._jitter = jitter
        # An attempt that ends or gets ready, the rank of a job that is ready, or just a time to decide.
        self._events: list[tuple[float, int, Started | int | None]] = []
        self._numbers = count()
        self._unmet: dict[str, int] = {}
        for run in self.state.running.values():
            self._record(run)
        for loan in self.state.shapes.loans:
            if loan.until < inf:
                self._expect(loan.until, None)

    @property
    def runs(self) -> list[tuple[Started, float]]:
        return list(self.ends.items())

    @property
    def is_over(self) -> bool:
        return not self._events

    def play(self, until: float = inf) -> None:
        """Make every decision up to and including the time `until`, and at least the present one."""
        state, events = self.state, self._events
        while True:
            self._catch_up()
            fill(state)
            for run in state.started:
                if run.pending:
                    state.end(run, again=run.job)
                else:
                    self._record(run)
            for stop in state.stops:
                self._expect(state.now, state.running[stop.key])
            while events and isinstance(what := events[0][2], Started) and self._has_ended(what):
                heappop(events)
            if not events or events[0][0] > until + INSTANT:
                return
            state.advance(events[0][0])

    def _catch_up(self) -> None:
        """Apply every event that is due. Simultaneous ends all come first, or a wide job would miss out."""
        state, events, horizon = self.state, self._events, self.state.now + INSTANT
        while events and events[0][0] <= horizon:
            time, _, what = heappop(events)
            if time > state.now:
                state.advance(time)
            if isinstance(what, int):
                state.make_ready(what)
            elif what is None or self._has_ended(what):
                continue
            elif what.job.service and not what.stopping:
                state.make_serve(what)
            else:
                self._end(what)

    def _has_ended(self, run: Started) -> bool:
        return self.state.running.get(run.job.key) is not run

    def _expect(self, time: float, what: Started | int | None) -> None:
        heappush(self._events, (time, next(self._numbers), what))

    def _record(self, run: Started) -> None:
        now, job = self.state.now, run.job
        end = now if run.stopping or run.ready else max(now, run.due + self._jitter.overrun.get(job.key, 0.0))
        self.ends[run] = end
        self._expect(end, run)
        if job.preemptions and job.preemptible and now < (exposed := protected_until(job, run.since)) < end:
            self._expect(exposed, None)

    def _end(self, run: Started) -> None:
        state, unmet, job = self.state, self._unmet, run.job
        if run.stopping:
            self.ends[run] = state.now
            if job.service and state.services[job.key].unended:
                return state.end(run, again=job)
            if not job.service and run.stopping in COMES_BACK and run.rank >= 0:
                rest = max(0.0, run.due - state.now)
                return state.end(run, again=replace(job, hours=rest, preemptions=job.preemptions + 1))
        state.end(run)
        waiting = self._dependents.get(job.key, ()) if run.rank >= 0 else ()
        state.steps += 1 + len(waiting) // 8
        for key in waiting:
            rank = state.ranks[key]
            if key not in unmet:
                unmet[key] = sum(map(state.ranks.__contains__, state.jobs[rank].waits_on))
            unmet[key] -= 1
            if not unmet[key]:
                self._expect(state.now + self._jitter.lag.get(key, 0.0), rank)
        return None

    @cached_property
    def _dependents(self) -> dict[str, list[str]]:
        queue = self.state.queue
        return dependents(job for job in queue.entries if job.paused is None and job.key not in queue.running)


def simulate(queue: Queue, now: float = 0.0, *, until: float | None = None) -> Forecast:
    """Play the queue out. Running jobs go on, overdue ones end now, and `paused` and `taken` last for ever.

    Stopped early by `until`, the forecast covers only the jobs that have started by then, and calls
    none blocked.
    """
    simulator = Simulator(queue, now)
    simulator.play(inf if until is None else until)
    attempts = [TimeSlot(run.job.key, run.since, end, run.allocation) for run, end in simulator.ends.items()]
    slots = {slot.key: slot for slot in attempts}
    state = simulator.state
    left = (state.jobs[rank].key for turn in state.line.class_of for rank in (turn, *state.members(turn)))
    finished = slots.keys() - {key for key in left if not state.jobs[state.ranks[key]].service}
    return Forecast(
        slots=tuple(sorted(slots.values(), key=lambda slot: slot.start)),
        blocked=reasons(state, finished, for_good=True) if simulator.is_over else {},
        end=max(simulator.ends.values(), default=now),
        lower_bound=lower_bound(simulator, now),
        interrupted=tuple(slot for slot in attempts if slots[slot.key] is not slot),
    )


def lower_bound(simulator: Simulator, now: float) -> float:
    """Return the earliest end of any order: the longest chain, or the GPUs' whole work if that is later."""
    queue = simulator.state.queue
    largest = max(queue.card_bytes.values(), default=0)
    soonest_end: dict[str, float] = {}
    first_gpu_start, gpu_hours = inf, 0.0
    for run in simulator.ends:
        job, width = run.job, run.placement.held / UNIT
        if job.key in soonest_end:
            continue
        if running := queue.running.get(job.key):
            start, hours = now, 0.0 if running.stopping or running.ready else max(0.0, run.due - now)
        else:
            before = job.waits_on + job.uses
            start = max([soonest_end.get(key, now) for key in before]) if before else now
            hours = job.hours
        soonest_end[job.key] = start + hours
        if width:
            first_gpu_start = min(first_gpu_start, start)
            gpu_hours += hours * (
                min(width, job.resources.share_on(largest)) if job.resources.is_shared else width
            )
    chain = max(soonest_end.values(), default=now)
    return max(chain, first_gpu_start + gpu_hours / len(simulator.state.shapes.gpus)) if gpu_hours else chain
