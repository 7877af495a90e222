"""How each search stands, in one line."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweepflow.plan import Plan
from sweepflow.store.experiment import Experiment
from sweepflow.store.records import Record
from sweepflow.util.words import count

if TYPE_CHECKING:
    from sweepflow.search.summary import SearchSummary, TrialSummary


@dataclass(frozen=True)
class SearchStatus:
    """One entry's search, as `--json` gives it. The field names are public."""

    entry: str
    metric: str
    # The number of trials in each state.
    trials: Mapping[str, int]
    # Of each group that competes apart: its best full trial's `setting`, `labels` and `score`.
    best: tuple[Mapping[str, object], ...]
    # GPU-hours. `saved` is an estimate, and None until a job has run in full.
    spent: float
    saved: float | None
    budget: float | None
    warning: str
    text: str


def searches_of(
    plan: Plan, experiment: Experiment, record: Callable[[str], Record]
) -> tuple[SearchStatus, ...]:
    """Return the status of each search that has begun."""
    if not plan.searches or experiment.rehearsal:
        return ()
    from sweepflow.search.summary import summarize

    summaries = summarize(plan, experiment, record).items()
    begun = (
        (entry, each) for entry, each in summaries if any(trial.state != "waiting" for trial in each.trials)
    )
    return tuple(_status(*pair) for pair in begun)


def _status(entry: str, summary: "SearchSummary") -> SearchStatus:
    states = Counter[str](trial.state for trial in summary.trials)
    sign = -1 if summary.direction == "max" else 1
    done = (each for each in summary.trials if each.state == "done" and each.score is not None)
    leaders: dict[tuple[str, ...], TrialSummary] = {}
    for trial in sorted(done, key=lambda each: (each.setting != summary.best, sign * (each.score or 0))):
        leaders.setdefault(trial.group, trial)
    best = [leaders[group] for group in sorted(leaders)]
    ended = ", ".join(f"{states[state]:,} {state}" for state in ("done", "pruned", "failed") if states[state])
    parts = [count(len(summary.trials), "trial") + (f" ({ended})" if ended else "")]
    if best:
        scores = (f"{each.score:.4g} with {in_words(each.labels) or each.setting}" for each in best)
        so_far = " so far" if states["running"] or states["waiting"] else ""
        parts.append(f"best {summary.metric}{so_far} {', and '.join(scores)}")
    budget = "" if summary.budget is None else f" of {_hours(summary.budget)}"
    saved = f", about {_hours(summary.saved)} saved by pruning" if summary.saved else ""
    parts.append(f"{_hours(summary.spent)}{budget} GPU-hours spent{saved}")
    return SearchStatus(
        entry=entry,
        metric=summary.metric,
        trials=dict(states),
        best=tuple({"setting": each.setting, "labels": each.labels, "score": each.score} for each in best),
        spent=summary.spent,
        saved=summary.saved,
        budget=summary.budget,
        warning=summary.warning,
        text=f"{entry}: {'; '.join(parts)}",
    )


def in_words(values: Mapping[str, object]) -> str:
    """Return axis values as "lr=0.000312 width=64"."""
    return " ".join(
        f"{axis}={value:g}" if isinstance(value, float) else f"{axis}={value}"
        for axis, value in values.items()
    )


def _hours(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}" if number >= 0.001 else f"{number:.4f}"
