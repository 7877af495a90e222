"""Which done jobs are stale, and what a new run would do about each job."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sweepflow.errors import RecordError
from sweepflow.plan import Job, Plan
from sweepflow.state.best import best_key, candidates, present_hash
from sweepflow.state.changes import changed_files, definition_changes
from sweepflow.state.deleted import need_of
from sweepflow.state.graph import in_order, upstream
from sweepflow.state.provenance import provenance_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.folder import ArchivedFolder, JobFolder
from sweepflow.store.inputs import changed_input, file_hashes
from sweepflow.store.outputs import check_output
from sweepflow.store.paths import expand, job_env, locate
from sweepflow.store.records import Acceptance, Attempt, Record
from sweepflow.util.words import some

# Stale jobs that took less than this in all run again unasked.
CHEAP_SECONDS = 3600

# A job's id -> the token of its result, or "".
Results = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class PlannedAction:
    # `follows`: done, but stale once a job before it has run. `returns`: an archived folder fits again.
    # `remake`: done, but a job that is to run needs files that were deleted from its result.
    kind: Literal["new", "unfinished", "running", "done", "stale", "follows", "returns", "remake"]
    reason: str = ""
    # What the result that it has took.
    seconds: float = 0.0
    archived: ArchivedFolder | None = None
    # For `remake`: whether that is beyond doubt. Otherwise it is up to the user, as a stale job is.
    certain: bool = False

    @property
    def needs_rerun(self) -> bool:
        return self.kind in ("stale", "follows") or (self.kind == "remake" and not self.certain)


@dataclass(frozen=True, slots=True)
class Findings:
    """What the files say of an attempt's work."""

    # How the definition differs from the one that ran, such as "--lr 1e-3 → 3e-4".
    edits: str = ""
    changed_input: str | None = None
    # Those of that input's files that differ.
    changed_files: str = ""
    missing_output: str | None = None


NO_FINDINGS = Findings()
_RUNNING = PlannedAction("running")
_PRUNED = PlannedAction("done", "pruned")
_RESUMES = PlannedAction("unfinished", "in the same folder")


def what_changed(job: Job, attempt: Attempt, results: Results, found: Findings = NO_FINDINGS) -> str | None:
    """Return why that attempt's work does not belong to the job as it is now. It reads no file."""
    versions = _versions(job, attempt)
    if not versions:
        return _with_detail("its definition has changed", found.edits)
    if found.changed_input:
        return _with_detail(f"its input {found.changed_input} has changed", found.changed_files)
    for before in upstream(job):
        now = results(before) if before in attempt.used else ""
        if now and all(each.used.get(before) != now for each in versions):
            return f"{before} has a newer result"
    now = results(key) if job.best_of and (key := best_key(job)) in attempt.used else ""
    if now and all(each.used.get(key) != now for each in versions):
        return f"the best of {some([best.entry for best in job.best_of])} has changed"
    return None


def findings_of(job: Job, attempt: Attempt, folder: Path, env: Mapping[str, str]) -> Findings:
    """Look at the files of a result, and at the record of what it ran if that is needed."""
    missing = next(iter(missing_outputs(job, attempt, folder, env).values()), None)
    if not _versions(job, attempt):
        then = provenance_of(folder, attempt.number)
        return Findings(definition_changes(then, job) if then else "", missing_output=missing)
    changed, files = changed_input_of(job, attempt, env), []
    if changed and (then := provenance_of(folder, attempt.number)) and changed in then.input_files:
        now = file_hashes(replace(job, inputs=(changed,)), as_then(job, attempt, env))
        files = changed_files(then.input_files[changed], now[changed]) if now else []
    return Findings("", changed, some(files), missing) if changed or missing else NO_FINDINGS


def changed_input_of(job: Job, attempt: Attempt, env: Mapping[str, str]) -> str | None:
    """Return an input that differs, unless all are as they were when the job ran or was accepted."""
    changed = None
    for version in _versions(job, attempt) if job.inputs else ():
        known = {text: state for text, state in version.inputs.items() if text not in attempt.freed_inputs}
        then = as_then(job, version, env)
        while (changed := changed_input(job, then, known)) and _was_remade(
            locate(changed, job, then), version
        ):
            del known[changed]
        if not changed:
            break
    return changed


def _was_remade(path: Path, version: Attempt | Acceptance) -> bool:
    """Return whether the path lies in a result that was made again, and stands for the one that was used."""
    for folder in (each for each in (path, *path.parents) if version.used.get(each.name)):
        with suppress(RecordError):
            if JobFolder(folder.parent, folder.name).record().remakes == version.used[folder.name]:
                return True
    return False


def missing_outputs(job: Job, attempt: Attempt, folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return what is wrong with each output, by its text as written, unless it was deleted on purpose."""
    problems = {}
    for output in () if attempt.outcome == "accepted" or attempt.dataset else job.outputs:
        if attempt.freed and output.value in attempt.freed.outputs:
            continue
        plain = "$" not in output.value and not output.value.startswith("~")
        value = output.value if plain else expand(output.value, as_then(job, attempt, env))
        if problem := check_output(output, value, folder):
            problems[output.value] = problem
    shared = [
        path for path in attempt.shared_outputs if not (attempt.freed and path in attempt.freed.outputs)
    ]
    if shared and (path := changed_input(replace(job, inputs=tuple(shared)), env, attempt.shared_outputs)):
        problems.setdefault(path, f"{path} has changed since it was reused from {attempt.reused_from}")
    return problems


def why_changed(job: Job, attempt: Attempt, results: Results, env: Mapping[str, str]) -> str | None:
    """Return how the definition, inputs or used results have changed since the attempt, or None."""
    return what_changed(job, attempt, results, Findings(changed_input=changed_input_of(job, attempt, env)))


def why_stale(
    job: Job, attempt: Attempt, folder: Path, results: Results, env: Mapping[str, str]
) -> str | None:
    """Return why the attempt's result is stale, a missing output included, or None."""
    found = findings_of(job, attempt, folder, env)
    missing = found.missing_output and f"its output {found.missing_output}"
    return what_changed(job, attempt, results, found) or missing


def matching_archive(
    job: Job, folder: JobFolder, results: Results, env: Mapping[str, str]
) -> ArchivedFolder | None:
    """Return an archived folder that fits the job again. A finished one is preferred."""
    unfinished = None
    for archived in folder.archives():
        last = (record := archived.record()) and record.last
        if not last or why_changed(job, last, results, env) or _wrote_elsewhere(job):
            continue
        if not last.succeeded:
            unfinished = unfinished or archived
        elif not why_stale(job, last, archived.path, results, env):
            return archived
    return unfinished


def review(
    plan: Plan, experiment: Experiment, env: Mapping[str, str], chosen: frozenset[str] | None = None
) -> dict[str, PlannedAction]:
    """Return what a new run would do about each chosen job. It changes nothing."""
    planned: dict[str, PlannedAction] = {}
    records: dict[str, Record] = {}
    jobs = in_order(plan)
    hashes: dict[str, str] = {}

    def result(before: str) -> str:
        return hashes[before] if before in hashes else records[before].result

    for job in jobs:
        if job.best_of:
            hashes[best_key(job)] = present_hash(
                plan, experiment, job, lambda each: experiment.folder(each).record()
            )
        moving = [b for b in upstream(job) if _gets_a_new_result(planned[b], records[b])]
        if chosen is not None:
            moving = [before for before in moving if before in chosen]
        planned[job.id], records[job.id] = _planned_action(
            plan, job, experiment.folder(job.id), moving, result, env
        )
    wanted = [job for job in jobs if chosen is None or job.id in chosen]
    planned |= _services_and_siblings(wanted, planned, records)
    for job in reversed(jobs):
        if chosen is None or job.id in chosen:
            planned |= _remakes_for(job, planned, records)
    return {job.id: planned[job.id] for job in plan.jobs if chosen is None or job.id in chosen}


def _services_and_siblings(
    jobs: Sequence[Job], planned: Mapping[str, PlannedAction], records: Mapping[str, Record]
) -> dict[str, PlannedAction]:
    """Return what follows from other jobs: a service starts only for users, and a setting is pruned whole."""
    needed = {each for job in jobs if planned[job.id].kind not in ("done", "returns") for each in job.uses}
    cut = {(job.name, job.setting) for job in jobs if job.setting and planned[job.id] == _PRUNED}
    found = {}
    for job in jobs:
        if job.service and not records[job.id].running:
            found[job.id] = PlannedAction("new" if job.id in needed else "done")
        elif planned[job.id].kind == "new" and (job.name, job.setting) in cut:
            found[job.id] = _PRUNED
    return found


def _gets_a_new_result(action: PlannedAction, record: Record) -> bool:
    goes_on_remaking = record.remakes and action in (_RUNNING, _RESUMES)
    return action.kind not in ("done", "returns") and not goes_on_remaking


def _planned_action(
    plan: Plan, job: Job, folder: JobFolder, moving: list[str], results: Results, env: Mapping[str, str]
) -> tuple[PlannedAction, Record]:
    """Return the action, and the record that the job has once a folder that fits again is back."""
    record = folder.record()
    last = record.last
    if last is None or record.running or job.service:
        return _RUNNING if record.running else PlannedAction("new"), record
    if last.succeeded:
        reason = why_stale(job, last, folder.path, results, env)
    else:
        reason = why_changed(job, last, results, env)
    if reason and (archived := matching_archive(job, folder, results, env)):
        kept = archived.record()
        if kept and kept.result:
            return PlannedAction("returns", "an earlier result fits again", archived=archived), kept
    is_pruned = last.outcome == "pruned" and job.name in plan.searches and plan.searches[job.name].early_stop
    if not last.succeeded and not is_pruned:
        return PlannedAction("unfinished", f"from nothing: {reason}") if reason else _RESUMES, record
    if reason:
        return PlannedAction("stale", reason, record.seconds), record
    used = {*last.used, *candidates(job, plan.by_id)}
    if before := next((each for each in moving if each in used), None):
        return PlannedAction("follows", f"it comes after {before}", record.seconds), record
    return _PRUNED if is_pruned else PlannedAction("done", seconds=record.seconds), record


def _remakes_for(
    job: Job, planned: Mapping[str, PlannedAction], records: Mapping[str, Record]
) -> dict[str, PlannedAction]:
    """Return the done jobs that must run again so that this one can."""
    own, found = planned[job.id], {}
    for before in () if own.kind in ("done", "returns", "running") else upstream(job):
        action, last = planned[before], records[before].last
        if action.kind not in ("done", "returns", "remake") or action.certain or not (last and last.freed):
            continue
        if need := need_of(job, before, last.freed):
            reason = f"{job.id} {'needs' if need.certain else 'may need'} its deleted {need.file}"
            certain = need.certain and not own.needs_rerun
            found[before] = PlannedAction("remake", reason, records[before].seconds, action.archived, certain)
    return found


def _versions(job: Job, attempt: Attempt) -> list[Attempt | Acceptance]:
    """Return the attempt and its acceptances, as far as they are for the job's present definition."""
    versions: tuple[Attempt | Acceptance, ...] = (attempt, *attempt.acceptances)
    return [each for each in versions if each.fingerprint == job.fingerprint]


def _with_detail(reason: str, detail: str) -> str:
    return f"{reason}: {detail}" if detail else reason


def as_then(job: Job, version: Attempt | Acceptance, env: Mapping[str, str]) -> dict[str, str]:
    """Return the job's environment, with the variables in its paths as they were at that time."""
    return {**job_env(job, env), **version.variables}


def _wrote_elsewhere(job: Job) -> bool:
    """Return whether the job declares an output outside its folder.

    An output outside the folder was overwritten by the redo, and does not come back with the folder.
    """
    return any(
        output.kind != "command"
        and output.value.startswith(("/", "~", "$", ".."))
        and f"/{job.id}/" not in output.value
        for output in job.outputs
    )
