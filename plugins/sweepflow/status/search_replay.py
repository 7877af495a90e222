"""`simulate --replay`: the real policy and the real stopping rule, played out on recorded curves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import islice
from typing import Literal

from sweepflow.plan import Job, Plan
from sweepflow.scheduler.policy import Queue, QueuedJob, Running, decide
from sweepflow.search.model import Repeat, Trial, TrialState, by_setting, group_of, ranked, sign_of
from sweepflow.search.order import start_order
from sweepflow.search.recorded import Recording
from sweepflow.search.rule import fit_together, rules_of
from sweepflow.store.grants import key_of

# The policy is shown this many waiting jobs, and as many more for each GPU. Its work grows with them.
_SHOWN = 32
_SHOWN_PER_GPU = 2
# Reports less than this many seconds apart come together.
_INSTANT = 1e-6


@dataclass(frozen=True, slots=True)
class ReplayedJob:
    id: str
    # The last step that it reported.
    steps: float
    state: TrialState | Literal["skipped"]
    reason: str


@dataclass(frozen=True, slots=True)
class Winner:
    """The best setting among those that compete: its best job, and the mean over its repeats."""

    id: str
    value: float
    entry: str
    group: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Replayed:
    gpu_hours: float
    makespan_hours: float
    # For each entry in turn, the winner of each `by` group, the best first.
    winners: tuple[Winner, ...]
    jobs: tuple[ReplayedJob, ...]


def replay(plan: Plan, queue: Queue, recordings: Mapping[str, Recording], *, stops: bool = True) -> Replayed:
    """Play the recorded jobs, which `queue` holds. Without `stops`, neither rule nor budget applies."""
    return _Replay(plan, queue, recordings, stops).play()


class _Replay:
    """A trial is judged whenever one of its jobs reports. Times are seconds."""

    def __init__(self, plan: Plan, queue: Queue, recordings: Mapping[str, Recording], stops: bool) -> None:
        self._plan = plan
        self._queue = queue
        self._recordings = recordings
        self._rules = rules_of(plan) if stops else {}
        self._budgets = {e: s.budget for e, s in plan.searches.items() if stops and s.budget is not None}
        self._jobs = [job for job in plan.jobs if job.id in recordings]
        self._ids = {key_of(plan.name, job.id): job.id for job in self._jobs}
        entries = {self._ids[each.key]: each for each in queue.entries if each.key in self._ids}
        ordered = [entries[job.id] for job in start_order(plan, plan.jobs) if job.id in entries]
        self._waiting: dict[str, QueuedJob] = {
            self._ids[each.key]: replace(each, paused=None, uses=())
            for each in sorted(ordered, key=lambda each: each.priority)
        }
        self._running: dict[str, tuple[QueuedJob, Running]] = {}
        # The trials that compete, and each job's group, its trial's place there, and its own in the trial.
        self._groups: dict[tuple[str, tuple[str, ...]], list[Trial]] = {}
        self._places: dict[str, tuple[list[Trial], int, int]] = {}
        for jobs in by_setting(self._jobs):
            entry = jobs[0].name
            group = self._groups.setdefault((entry, group_of(jobs[0], plan.searches[entry])), [])
            self._places |= {job.id: (group, len(group), place) for place, job in enumerate(jobs)}
            group.append(Trial(tuple(map(Repeat, jobs))))
        self._now = 0.0
        # When each running job makes its next report, and how many it has made by then.
        self._events: list[tuple[float, str, int]] = []
        self._steps: dict[str, float] = {}
        self._reasons: dict[str, str] = {}
        self._spent = dict.fromkeys(plan.searches, 0.0)

    def play(self) -> Replayed:
        self._start_jobs()
        while self._running:
            before = len(self._running)
            for job in self._take_reports():
                self._judge(job)
            if len(self._running) < before:
                self._start_jobs()
        return Replayed(
            sum(self._spent.values()), self._now / 3600, self._winners(), tuple(map(self._result, self._jobs))
        )

    def _start_jobs(self) -> None:
        self._apply_budgets()
        while self._waiting:
            ready = (each for each in self._waiting.values() if not self._is_held_back(each))
            shown = islice(ready, _SHOWN + _SHOWN_PER_GPU * len(self._queue.gpus))
            entries = (*(entry for entry, _ in self._running.values()), *shown)
            running = {entry.key: run for entry, run in self._running.values()}
            starts = decide(replace(self._queue, entries=entries, running=running), self._now / 3600)
            for start in starts:
                job = self._ids[start.key]
                self._running[job] = self._waiting.pop(job), Running(start.allocation, self._now / 3600)
                self._set(job, replace(self._repeat(job), state="running"))
                self._expect(job, 0)
            if len(starts) < _SHOWN:
                return

    def _is_held_back(self, entry: QueuedJob) -> bool:
        return any(job in self._running or job in self._waiting for job in map(self._ids.get, entry.waits_on))

    def _apply_budgets(self) -> None:
        for entry, budget in self._budgets.items():
            running = (self._plan.by_id[job] for job in self._running)
            if self._spent[entry] + sum(self._cost(job) for job in running if job.name == entry) < budget:
                continue
            for job in [job for job in self._waiting if self._plan.by_id[job].name == entry]:
                if all(each.state == "waiting" for each in self._trial(job).repeats):
                    del self._waiting[job]
                    self._reasons[job] = f"the budget of {entry} is spent"

    def _expect(self, job: str, made: int) -> None:
        heappush(self._events, (self._now + self._recordings[job].reports[made].seconds, job, made + 1))

    def _take_reports(self) -> list[str]:
        """Move on to the next moment at which jobs report, and return those."""
        found: dict[str, None] = {}
        moment = self._events[0][0]
        while self._events and self._events[0][0] <= moment + _INSTANT:
            due, job, made = heappop(self._events)
            if job not in self._running:
                continue
            self._now = due
            recording, repeat = self._recordings[job], self._repeat(job)
            step, _, value = recording.reports[made - 1]
            self._steps[job] = step
            if value is not None:
                sign = sign_of(self._plan.searches[repeat.job.name])
                self._set(job, Repeat(repeat.job, "running", repeat.progress.extended([(step, value)], sign)))
            if made < len(recording.reports):
                self._expect(job, made)
            else:
                self._end(job, recording.ending)
            found[job] = None
            if self._is_instant(job, made):
                break
        return list(found)

    def _is_instant(self, job: str, made: int) -> bool:
        """Return whether the job's next step takes no time. It is judged before that step all the same."""
        following = self._recordings[job].reports[made : made + 1]
        return bool(following) and following[0].seconds <= _INSTANT and following[0].step > self._steps[job]

    def _judge(self, job: str) -> None:
        trial, rule = self._trial(job), self._rules.get(self._plan.by_id[job].name)
        if rule is None or trial.state != "running":
            return
        waits = len(trial.repeats) == 1 or fit_together(self._plan, trial, len(self._queue.gpus))
        if reason := rule.reason_to_stop(trial, self._places[job][0], waits=waits):
            for each in (each.job.id for each in trial.repeats if each.state in ("running", "waiting")):
                self._reasons[each] = reason
                self._end(each, "pruned")

    def _end(self, job: str, state: TrialState) -> None:
        repeat = self._repeat(job)
        if job in self._running:
            self._spent[repeat.job.name] += self._cost(repeat.job)
            del self._running[job]
        self._waiting.pop(job, None)
        self._set(job, replace(repeat, state=state))

    def _cost(self, job: Job) -> float:
        """Return the GPU-hours of a running job so far. One without a GPU counts as if it had one."""
        run = self._running[job.id][1]
        return (run.allocation.gpu_count or 1) * (self._now / 3600 - run.since)

    def _trial(self, job: str) -> Trial:
        group, place, _ = self._places[job]
        return group[place]

    def _repeat(self, job: str) -> Repeat:
        return self._trial(job).repeats[self._places[job][2]]

    def _set(self, job: str, repeat: Repeat) -> None:
        group, place, own = self._places[job]
        repeats = group[place].repeats
        group[place] = Trial((*repeats[:own], repeat, *repeats[own + 1 :]))

    def _winners(self) -> tuple[Winner, ...]:
        found = []
        for entry, search in self._plan.searches.items():
            groups = (trials for (name, _), trials in self._groups.items() if name == entry)
            for trial in ranked(best for trials in groups for best in ranked(trials)[:1]):
                job = trial.best_run.job
                found.append(Winner(job.id, sign_of(search) * trial.final_loss, entry, group_of(job, search)))
        return tuple(found)

    def _result(self, job: Job) -> ReplayedJob:
        state, reason = self._repeat(job.id).state, self._reasons.get(job.id, "")
        if state == "waiting":
            return ReplayedJob(job.id, 0, "skipped", reason or "it cannot start on these GPUs")
        return ReplayedJob(job.id, self._steps.get(job.id, 0), state, reason)
