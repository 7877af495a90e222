"""For `run --as`: taking over the results of jobs that come out the same in the file's other experiments."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from sweepflow.catalog.registry import ExperimentRef, experiment_refs
from sweepflow.errors import SpecError, UsageError
from sweepflow.plan import Job, Plan
from sweepflow.search.model import setting_of
from sweepflow.search.trials import known_values
from sweepflow.spec import at_start
from sweepflow.state.graph import in_order, upstream
from sweepflow.state.provenance import OF_THE_START, provenance_of
from sweepflow.state.staleness import PlannedAction, as_then, why_changed, why_stale
from sweepflow.state.users import output_paths
from sweepflow.store.copying import FolderCopier, NotMovable
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import GLANCE, lock_if_free
from sweepflow.store.folder import OURS, ArchivedFolder, JobFolder
from sweepflow.store.inputs import read_inputs
from sweepflow.store.paths import job_env, with_texts
from sweepflow.store.records import Attempt, Record

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Reused:
    """What `reuse_results` did."""

    # Each reused job -> the experiment that it came from.
    jobs: dict[str, str] = field(default_factory=dict)
    # Each job that is the same, and runs all the same -> why.
    refused: dict[str, str] = field(default_factory=dict)


class _Donor(NamedTuple):
    experiment: Experiment
    # The entries whose trials it chooses and prunes as we do.
    searches: frozenset[str]


def reuse_results(
    plan: Plan, experiment: Experiment, planned: Mapping[str, PlannedAction], env: Mapping[str, str]
) -> Reused:
    """Copy a fitting result for each planned job that would otherwise run.

    A result fits if the job's definition and inputs are the same, and it used the very same results.
    So does a pruned trial, if the rule is the same too.
    """
    refs = (ref for ref in experiment_refs(experiment.home) if ref.source.path == plan.source.path)
    others = sorted((ref for ref in refs if ref.name != plan.name), key=lambda ref: bool(ref.source.alias))
    donors = [
        _Donor(Experiment(experiment.home, ref.name), _same_searches(plan, ref, experiment)) for ref in others
    ]
    fitting = list(_fitting(plan, experiment, planned, donors, env))
    same = {job.id for job, _, _ in fitting}
    to_run = [job for job in plan.jobs if job.id not in same and _would_run(planned.get(job.id))]
    for ref in others:
        _refuse_overwriting(to_run, experiment, ref, env)
    done, left = Reused(), set[str]()
    for job, donor, record in fitting:
        try:
            if left.isdisjoint(upstream(job)) and _copy(job, donor, record, experiment, env):
                done.jobs[job.id] = donor.name
                continue
        except NotMovable as file:
            done.refused[job.id] = f"{file} names the folder that it lies in"
        left.add(job.id)
    return done


def _same_searches(plan: Plan, ref: ExperimentRef, experiment: Experiment) -> frozenset[str]:
    cached = ref.cached_plan(experiment.home)
    theirs = cached.head().plan.searches if plan.searches and cached.exists() else {}
    return frozenset(
        entry
        for entry, search in plan.searches.items()
        if entry in theirs and replace(theirs[entry], budget=search.budget) == search
    )


def _would_run(action: PlannedAction | None) -> bool:
    return action is not None and action.kind in ("new", "unfinished", "stale", "follows")


def _fitting(
    plan: Plan,
    experiment: Experiment,
    planned: Mapping[str, PlannedAction],
    donors: list[_Donor],
    env: Mapping[str, str],
) -> Iterator[tuple[Job, Experiment, Record]]:
    # The tokens of the results that are settled here.
    results: dict[str, str] = {}
    # The values that TPE has chosen, by entry and setting. All jobs of a setting must have the same.
    chosen = defaultdict(dict, known_values(plan, experiment))
    for job in (job for job in in_order(plan) if job.id in planned):
        if not _would_run(action := planned[job.id]):
            kept = action.archived.record() if action.archived else experiment.folder(job.id).record()
            results[job.id] = kept.result if kept else ""
            continue
        for donor, searches in donors:
            record = donor.folder(job.id).record()
            last = record.last
            if last is None or (
                job.name not in searches and (job.trial is not None or last.outcome == "pruned")
            ):
                continue
            values = last.late.axes if last.late else {}
            fits = _fits(_as_in(job, experiment, donor), last, donor, results, env)
            if fits and (not values or chosen[job.name].setdefault(setting_of(job), values) == values):
                results[job.id] = record.result
                yield job, donor, record
                break


def _as_in(job: Job, experiment: Experiment, donor: Experiment) -> Job:
    start = f"/{experiment.path.parent.name}/"
    return with_texts(job, lambda text: text.replace(f"{start}{experiment.name}/", f"{start}{donor.name}/"))


def _fits(
    job: Job, last: Attempt, donor: Experiment, results: Mapping[str, str], env: Mapping[str, str]
) -> bool:
    # A pick's folder and a service's address belong to the other experiment.
    if last.outcome not in ("done", "pruned") or last.dataset or job.best_of or job.service or job.uses:
        return False
    if set(last.used) != set(upstream(job)) or not all(results.get(before) for before in last.used):
        return False
    folder = donor.folder(job.id).path
    if last.outcome == "pruned":
        differs = why_changed(job, last, results.__getitem__, env)
    else:
        differs = why_stale(job, last, folder, results.__getitem__, env)
    return not differs and _has_same_variables(job, last, folder, env)


def _has_same_variables(job: Job, last: Attempt, folder: Path, env: Mapping[str, str]) -> bool:
    """Return whether this shell gives the job what it had then. Staleness does not look at that."""
    env = {**env, "SWEEPFLOW_JOB_DIR": str(folder), "SWEEPFLOW_JOB_ID": job.id}
    then = provenance_of(folder, last.number)
    if job.late and re.search(r"\benv[.\[]", job.late):
        try:
            resume = then.resume if then else ""
            job = at_start(job, env=env, attempt=last.number, oom_count=0, resume=resume, late=last.late)
        except SpecError:
            return False
        if then is None or then.command != job.command:
            return False
    now, known = job_env(job, env), {**last.variables, **(then.env if then else {})}
    return all(
        now.get(name, value) == value
        for name, value in known.items()
        if name not in _SEARCH_PATHS and not OF_THE_START.search(job.env.get(name, ""))
    )


def _copy(
    job: Job, donor: Experiment, record: Record, experiment: Experiment, env: Mapping[str, str]
) -> bool:
    """Copy the donor's result into the job's folder, and return whether that was done.

    The copy is made in a temporary folder and then moved in, so that nobody ever sees half of it.
    """
    source, target = donor.folder(job.id), experiment.folder(job.id)
    draft = JobFolder(experiment.path / OURS / "copying", job.id)
    with lock_if_free(source.lock, GLANCE) as theirs, lock_if_free(target.lock, GLANCE) as ours:
        if not (theirs and ours) or source.record() != record or job.id in experiment.tickets():
            return False
        shutil.rmtree(draft.path, ignore_errors=True)
        try:
            FolderCopier(donor.path, experiment.path).copy(source.path, draft.path)
            copied = draft.record()
            *earlier, last = (
                replace(each, reused_from=each.reused_from or donor.name) for each in copied.attempts
            )
            then = as_then(job, last, env)
            shared = read_inputs(replace(job, inputs=tuple(_elsewhere(job, experiment, then))), then)
            draft.save(
                Record(job.id, (*earlier, replace(last, shared_outputs=shared)), remakes=copied.remakes)
            )
            target.restore(ArchivedFolder(draft.path))
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)
    return True


def _elsewhere(job: Job, experiment: Experiment, env: Mapping[str, str]) -> list[str]:
    """Return the job's outputs that lie outside its experiment's folder, as paths in a job are written."""
    paths = output_paths(job, experiment.folder(job.id).path, env).values()
    return [path.replace("$", "$$") for path in paths if not Path(path).is_relative_to(experiment.path)]


def _refuse_overwriting(
    jobs: list[Job], experiment: Experiment, ref: ExperimentRef, env: Mapping[str, str]
) -> None:
    ours = {path: job for job in jobs for path in _elsewhere(job, experiment, job_env(job, env))}
    other, cached = Experiment(experiment.home, ref.name), ref.cached_plan(experiment.home)
    for theirs in cached.plan().jobs if ours and cached.exists() else ():
        for path in ours.keys() & _elsewhere(theirs, other, job_env(theirs, env)):
            is_made = other.folder(theirs.id).record().result and os.path.lexists(path)
            if is_made or ours[path].fingerprint != theirs.fingerprint:
                raise UsageError(
                    f"{ours[path].id} would overwrite {path}, which {theirs.id} of {ref.name} writes",
                    "let it write into ${{ job.dir }}, or put the changed param into that path",
                )
