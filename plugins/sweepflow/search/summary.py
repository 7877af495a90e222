"""How each search stands, and how much of each trial a forecast should expect."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from sweepflow.plan import EarlyStop, Job, Plan, Search
from sweepflow.search.best import best_trials
from sweepflow.search.model import Repeat, Trial, TrialState, group_of, jobs_of, ranked, sign_of
from sweepflow.search.order import start_order
from sweepflow.search.pruning import cut_reason
from sweepflow.search.reading import Records, changed_jobs, outdated_jobs, read_trials, readings_of
from sweepflow.search.rule import rules_of
from sweepflow.search.trials import with_values
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import Record
from sweepflow.util.words import closest, some, span

# How long a job may run without the metric before we warn: this part of its estimate, within these seconds.
_SILENT_PART = 0.1
_SILENT_SECONDS = (5.0, 600.0)
_SILENT_WITHOUT_ESTIMATE = 30.0


@dataclass(frozen=True, slots=True)
class TrialSummary:
    setting: str
    jobs: tuple[str, ...]
    # Without the repeat axes, and with the values that TPE chose.
    labels: Mapping[str, str]
    # Its values of the `by` axes.
    group: tuple[str, ...]
    state: TrialState
    # The mean of its jobs' best values, and the step that they have all reached.
    score: float | None
    step: float | None
    # If it was pruned: where, and why.
    cut_step: float | None
    reason: str
    gpu_hours: float


@dataclass(frozen=True, slots=True)
class SearchSummary:
    metric: str
    direction: str
    # The step at which a full run ends, for an entry that stops early.
    steps: float | None
    trials: tuple[TrialSummary, ...]
    # The setting that `needs.ENTRY.best` gives over the whole entry.
    best: str | None
    # GPU-hours spent, and the score, each time that a full trial beat those before it.
    best_so_far: tuple[tuple[float, float], ...]
    # GPU-hours. What pruning saved is an estimate, and unknown until one job has run in full.
    spent: float
    saved: float | None
    budget: float | None
    warning: str


def summarize(plan: Plan, experiment: Experiment, record: Records) -> dict[str, SearchSummary]:
    """Return the summary of each entry that has a search."""
    plan, now = with_values(plan, experiment), time.time()
    return {entry: _summary(plan, entry, experiment, record, now) for entry in plan.searches}


def _summary(plan: Plan, entry: str, experiment: Experiment, record: Records, now: float) -> SearchSummary:
    search, jobs = plan.searches[entry], jobs_of(plan, entry)
    changed = changed_jobs(jobs, record)
    # Until a job of the new definition has begun, the old results are all that there is to show.
    is_renewed = any(record(job.id).last and job.id not in changed for job in jobs)
    trials = read_trials(jobs, search, experiment, record, outdated=changed if is_renewed else ())
    begun = [
        record(each.job.id)
        for trial in trials
        for each in trial.repeats
        if each.state != "waiting" or each.progress.steps
    ]
    hours = {job.id: 0.0 for job in jobs} | {each.job: each.gpu_hours(now) for each in begun}
    best = best_trials(plan, experiment, jobs, record)
    return SearchSummary(
        metric=search.metric,
        direction=search.direction,
        steps=search.early_stop.steps if search.early_stop else None,
        trials=tuple(
            _trial(plan, search, each, cut_reason(each, experiment, record), hours) for each in trials
        ),
        best=best[0].name if best else None,
        best_so_far=_best_so_far(search, trials, begun, record),
        spent=sum(hours.values()),
        saved=_saved(search, trials, hours),
        budget=search.budget,
        warning=_warning(search, trials, experiment, record, now),
    )


def _step(trial: Trial) -> float | None:
    steps = [each.progress.reached for each in trial.reporting]
    return min(trial.reached, max(steps)) if steps else None


def _trial(plan: Plan, search: Search, trial: Trial, reason: str, hours: Mapping[str, float]) -> TrialSummary:
    job, is_pruned = trial.repeats[0].job, trial.state == "pruned"
    if trial.state == "done":
        loss = trial.final_loss if trial.finished else None
    else:
        loss = trial.loss_at(trial.reached)
    return TrialSummary(
        setting=trial.name,
        jobs=tuple(each.job.id for each in trial.repeats),
        labels={axis: label for axis, label in job.labels.items() if axis not in plan.repeats},
        group=group_of(job, search),
        state=trial.state,
        score=sign_of(search) * loss if loss is not None and math.isfinite(loss) else None,
        step=_step(trial),
        cut_step=_step(trial) if is_pruned else None,
        reason=reason if is_pruned else "",
        gpu_hours=sum(hours[each.job.id] for each in trial.repeats),
    )


def _best_so_far(
    search: Search, trials: Sequence[Trial], begun: Sequence[Record], record: Records
) -> tuple[tuple[float, float], ...]:
    def end(trial: Trial) -> float:
        return max(record(each.job.id).attempts[-1].ended or 0.0 for each in trial.finished)

    found: list[tuple[float, float]] = []
    least = math.inf
    for trial in sorted(
        (each for each in ranked(trials) if len(each.finished) == len(each.repeats)), key=end
    ):
        if trial.final_loss < least:
            least = trial.final_loss
            found.append((sum(each.gpu_hours(end(trial)) for each in begun), sign_of(search) * least))
    return tuple(found)


def _saved(search: Search, trials: Sequence[Trial], hours: Mapping[str, float]) -> float | None:
    """Return what the pruned jobs would have taken more, at their own pace.

    That pace includes their start, so none is taken to be longer than the longest full run.
    """
    full = [hours[each.job.id] for trial in trials for each in trial.repeats if each.state == "done"]
    if not search.early_stop or not full:
        return None
    saved = 0.0
    for trial in (each for each in trials if each.state == "pruned"):
        cut = [each for each in trial.repeats if each.state == "pruned" and each.progress.reached > 0]
        paces = [hours[each.job.id] / each.progress.reached for each in cut]
        length = min(fmean(paces) * search.early_stop.steps, max(full)) if paces else fmean(full)
        saved += sum(
            max(length - hours[e.job.id], 0) for e in trial.repeats if e.state in ("pruned", "waiting")
        )
    return saved


def _warning(
    search: Search, trials: Sequence[Trial], experiment: Experiment, record: Records, now: float
) -> str:
    repeats = [each for trial in trials for each in trial.repeats]
    if reporting := [each.progress for each in repeats if each.progress.steps]:
        first = min(each.steps[0] for each in reporting)
        if search.early_stop and first >= search.early_stop.steps:
            return (
                f"{search.metric} first arrives at step {first:g}, and a full run ends at `steps: "
                f"{search.early_stop.steps:g}`, so nothing is pruned; report it sooner, or raise `steps`"
            )
        return ""
    for each in repeats if search.metric else ():
        last = record(each.job.id).last
        seconds = (last.ended or now) - last.started if last else 0.0
        if each.state == "done" or (each.state == "running" and seconds > _patience(each.job)):
            loss = "nothing is pruned" if search.early_stop else "no trial is the best"
            hint = _hint(search.metric, each.job, experiment)
            return f"no {search.metric} has arrived from {each.job.id} in {span(seconds)}, so {loss}; {hint}"
    return ""


def _patience(job: Job) -> float:
    if job.estimate is None:
        return _SILENT_WITHOUT_ESTIMATE
    return min(max(job.estimate * 3600 * _SILENT_PART, _SILENT_SECONDS[0]), _SILENT_SECONDS[1])


def _hint(metric: str, job: Job, experiment: Experiment) -> str:
    readings = readings_of(job, experiment.folder(job.id).path, growing=True)
    if others := [name for name in readings.final if name != metric]:
        meant = closest(metric, others)
        return f"did you mean {meant}?" if meant else f"it has reported {some(others)}"
    return next(iter(readings.warnings), "check its `metrics`, and that it flushes what it prints")


def expected_part(plan: Plan, experiment: Experiment, record: Records) -> Mapping[str, float]:
    """Return the part of its full length that each unended job of an early-stopping entry will run."""
    found: dict[str, float] = {}
    for entry, rule in rules_of(plan).items():
        jobs = jobs_of(plan, entry)
        outdated = outdated_jobs(jobs, experiment, record)
        trials = read_trials(start_order(plan, jobs), rule.search, experiment, record, outdated=outdated)
        repeats = [each for trial in trials for each in trial.repeats]
        if any(each.state == "done" for each in repeats) and not _can_be_judged(rule.settings, repeats):
            continue
        for group in rule.groups(trials):
            for number, trial in enumerate(group, 1):
                if trial.is_open:
                    part = rule.expected_part(trial, group, number)
                    found |= {e.job.id: part for e in trial.repeats if e.state in ("waiting", "running")}
    return found


def _can_be_judged(settings: EarlyStop, repeats: Sequence[Repeat]) -> bool:
    return any(each.progress.steps and each.progress.steps[0] < settings.steps for each in repeats)
