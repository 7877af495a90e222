"""`simulate --replay`: what a file's early stopping would have done to recorded curves."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from sweepflow.cli.output import print_json, print_table, remark
from sweepflow.cli.target import Target
from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan
from sweepflow.search.model import setting_of
from sweepflow.search.recorded import Recording, from_csv, from_experiment
from sweepflow.status.forecast import Scenario
from sweepflow.status.search_replay import Replayed, Winner, replay
from sweepflow.util.words import count, some, span


def show_replay(scenario: Scenario, source: str, *, as_json: bool) -> int:
    """Print the replay beside the full sweep, and return the exit code."""
    plan = scenario.run_state.context.plan
    recordings = _recordings(plan, _replayable(plan), source)
    played = replay(plan, scenario.queue, recordings)
    full = replay(plan, scenario.queue, recordings, stops=False)
    if as_json:
        jobs = [
            {"id": job.id, "steps": _plain(job.steps), "state": job.state, "reason": job.reason}
            for job in played.jobs
        ]
        print_json(_totals(played) | {"jobs": jobs, "full": _totals(full)})
    else:
        _print(plan, len(scenario.queue.gpus), played, full)
    if stuck := [job.id for job in full.jobs if job.state == "skipped"]:
        remark(f"{count(len(stuck), 'job')} would never start ({some(stuck)}); `simulate` alone says why.")
    return int(bool(stuck))


def _replayable(plan: Plan) -> list[Job]:
    """Return the jobs of the entries that stop early or have a budget, or else of those with a goal."""
    scored = {entry: search for entry, search in plan.searches.items() if search.metric}
    limited = {entry for entry, search in scored.items() if search.early_stop or search.budget is not None}
    if not scored:
        raise UsageError(
            f"no entry of {plan.source.path} stops early, so there is nothing to replay",
            "give one `goal: {val_loss: min}` and `early_stop: {steps: 50}`, with your metric and steps",
        )
    if not limited:
        remark("No entry has `early_stop`, so nothing is stopped.")
    return [job for job in plan.jobs if job.name in (limited or scored)]


def _recordings(plan: Plan, jobs: list[Job], source: str) -> Mapping[str, Recording]:
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    is_file = path.exists() and not path.is_dir()
    if suffix in (".csv", ".tsv") or (is_file and suffix not in (".yaml", ".yml", ".json")):
        found, others = from_csv(plan, jobs, path)
        if others:
            remark(f"Left out, since the search has no such jobs: the rows of {some(others)}.")
    else:
        found = from_experiment(plan, jobs, Target.named(source, None, real=True).experiment)
    found = {job: each for job, each in found.items() if any(r.value is not None for r in each.reports)}
    if not found:
        raise UsageError(
            f"{source} has no {plan.searches[jobs[0].name].metric} from an ended job like {jobs[0].id}",
            "the jobs' ids must be the same in both; check the entry's `goal` and `metrics` too",
        )
    if missing := [job.id for job in jobs if job.id not in found]:
        remark(f"Left out, with no curve in {source}: {count(len(missing), 'job')} ({some(missing)}).")
    if cut := sum(each.ending == "pruned" for each in found.values()):
        remark(f"{source} itself pruned {count(cut, 'job')}. They end there too in the full sweep.")
    if any(plan.searches[job.name].chosen for job in jobs):
        remark("The trials keep the values that they had. With other cuts, TPE would have chosen others.")
    return found


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number


def _totals(played: Replayed) -> dict[str, object]:
    winners = [{"id": w.id, "value": w.value, "entry": w.entry, "by": w.group} for w in played.winners]
    return {
        "gpu_hours": played.gpu_hours,
        "makespan_hours": played.makespan_hours,
        "best": {"id": winners[0]["id"], "value": winners[0]["value"]} if winners else None,
        "winners": winners,
    }


def _print(plan: Plan, gpus: int, played: Replayed, full: Replayed) -> None:
    rows = ((job.id, f"{job.steps:.10g}", job.state, job.reason) for job in played.jobs)
    print_table(("job", "steps", "state", "why"), rows, right=(1,))
    tally = ", ".join(
        f"{n:,} {state}" for state, n in Counter(job.state for job in played.jobs).most_common()
    )
    print(f"\nOn {count(gpus, 'GPU')}: {tally}.")
    hours = f"{played.gpu_hours:,.4g} GPU-hours, against {full.gpu_hours:,.4g} with no stopping"
    print(f"It takes {hours}{_times(full.gpu_hours, played.gpu_hours, 'fewer')}.")
    ends = f"{span(played.makespan_hours * 3600)}, against {span(full.makespan_hours * 3600)}"
    print(f"It ends in {ends}{_times(full.makespan_hours, played.makespan_hours, 'sooner')}.")
    ours = {(each.entry, each.group): each for each in played.winners}
    for best in full.winners:
        print(_verdict(plan, best, ours.get((best.entry, best.group)), played))


def _times(full: float, ours: float, word: str) -> str:
    return f": {full / ours:.1f} times {word}" if ours and full / ours >= 1.05 else ""


def _verdict(plan: Plan, best: Winner, ours: Winner | None, played: Replayed) -> str:
    metric = plan.searches[best.entry].metric
    winner = f"the winner{' for ' + ', '.join(best.group) if best.group else ''}"
    named = f"{best.id}, with {metric} {best.value:.6g}"
    if ours and setting_of(plan.by_id[ours.id]) == setting_of(plan.by_id[best.id]):
        return f"It keeps {winner}: {named}."
    if ours and ours.value == best.value:
        return f"It finds as good as {winner}: {ours.id}, with {metric} {ours.value:.6g}."
    why = next(job.reason for job in played.jobs if job.id == best.id)
    instead = f"Its best is {ours.id}, with {ours.value:.6g}." if ours else "No trial runs in full."
    return f"It loses {winner}: {named}{f' ({why})' if why else ''}. {instead}"
