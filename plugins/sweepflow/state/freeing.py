"""Deleting the checkpoints and weights of done jobs and pruned trials, so that their results still count."""

import glob
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from sweepflow.errors import UsageError
from sweepflow.metrics import Unreadable, metrics_files, read_metrics
from sweepflow.metrics.goals import goals_for, with_own_first
from sweepflow.plan import Job, Plan
from sweepflow.state.resolve import State
from sweepflow.state.run import RunState
from sweepflow.state.staleness import as_then, missing_outputs
from sweepflow.state.users import FileUsers, output_paths, overlaps
from sweepflow.store.checkpoints.choosing import Scores, best_saves, last_saves
from sweepflow.store.checkpoints.saves import Save, SaveSearch, freed_bytes
from sweepflow.store.files import GLANCE, lock_if_free
from sweepflow.store.folder import JobFolder
from sweepflow.store.outputs import TRAINER_STATE, step_of
from sweepflow.store.paths import expand
from sweepflow.store.records import Freed, Record

Keep = Literal["best", "last", "none"]
_NO_BEST = "nothing tells which is the best; name the metric under `report: {goals: ...}`, or keep the last"


@dataclass(frozen=True)
class Freeing:
    """What `gc --checkpoints` takes from one job, and what it leaves. Paths start at the job's folder."""

    job: str
    deleted: tuple[str, ...]
    bytes: int
    kept: tuple[str, ...]
    # Why more is kept than was asked for.
    reason: str = ""


def free_checkpoints(run_state: RunState, keep: Keep, *, delete: bool = False) -> list[Freeing]:
    """Return what is deleted from each done or pruned job. Without `delete`, nothing is."""
    if keep not in get_args(Keep):
        raise UsageError(f"`keep` cannot be {keep!r}", "write best, last or none")
    users, found = FileUsers(run_state), []
    for job in run_state.context.plan.jobs:
        state, folder = run_state.job_states[job.id], run_state.inputs.experiment.folder(job.id)
        if not (state.finished or state.state is State.PRUNED):
            continue
        # A dry run takes the lock too, so that it passes over the same jobs.
        with lock_if_free(folder.lock, GLANCE) as held:
            record = folder.record()
            is_as_resolved = record.last and not record.running and record.result == state.result
            if held and is_as_resolved and (files := _JobFiles(job, record, run_state, users)).saves:
                found.append(files.free(keep, delete=delete))
    return found


class _JobFiles:
    """The saves that one job has made: in its folder, and in its declared outputs elsewhere."""

    def __init__(self, job: Job, record: Record, run_state: RunState, users: FileUsers) -> None:
        self._job, self._record, self._users = job, record, users
        self._inputs, self._plan = run_state.inputs, run_state.context.plan
        self._folder = self._inputs.experiment.folder(job.id)
        self._path = self._folder.path
        env = as_then(job, record.attempts[-1], self._inputs.env) | {"SWEEPFLOW_JOB_DIR": str(self._path)}
        self._outputs = output_paths(job, self._path, env)
        search = SaveSearch(self._path, job.checkpoint and expand(job.checkpoint, env))
        self.saves, self._links = search.saves, search.links
        for other in map(SaveSearch, self._places_elsewhere()):
            known = {save.path for save in self.saves}
            self.saves += [save for save in other.saves if save.path not in known and self._has_made(save)]

    def free(self, keep: Keep, *, delete: bool) -> Freeing:
        chosen = self._chosen(keep)
        kept = {save.path for save in (self.saves if chosen is None else chosen)}
        reason = _NO_BEST if chosen is None else ""
        for save in self.saves:
            if save.path not in kept and (why := self._users.why_needed(self._job, save.path, save.files)):
                kept.add(save.path)
                reason = why
        staying = self._staying(kept)
        going = [save for save in self.saves if save.path not in kept and not self._is_linked_to(save, kept)]
        files = {file for save in going for file in save.files} - staying
        size = freed_bytes(files)
        if delete and going:
            self._delete(going, files)
        gone = {save.path for save in going}
        names = [
            tuple(self._name(s.path) for s in self.saves if (s.path in gone) is goes)
            for goes in (True, False)
        ]
        return Freeing(self._job.id, names[0], size, names[1], reason)

    def _chosen(self, keep: Keep) -> Sequence[Save] | None:
        if keep == "best":
            return best_saves(self.saves, self._links, _scores(self._job, self._path, self._plan))
        return last_saves(self.saves, self._links) if keep == "last" else ()

    def _staying(self, kept: set[Path]) -> set[Path]:
        """Return the files of kept saves, and those that metrics and outputs are read from."""
        states = (file for save in self.saves for file in save.files if file.name == TRAINER_STATE)
        newest = {file.parents[1]: file for file in sorted(states, key=lambda file: step_of(file.parent))}
        shared = (file for save in self.saves if save.path in kept for file in save.files)
        read = (file for source in metrics_files(self._job, self._path) for file in source.files)
        return {*newest.values(), *shared, *read}

    def _is_linked_to(self, save: Save, kept: set[Path]) -> bool:
        """Return whether a kept save links to this one.

        A kept checkpoint may link to files of an earlier one, in place of a copy.
        """
        targets = (os.path.realpath(link) for link in self._links if not kept.isdisjoint(link.parents))
        return any(overlaps(target, os.path.realpath(save.path)) for target in targets)

    def _delete(self, going: list[Save], files: set[Path]) -> None:
        """Delete the saves' files, and note that in the record.

        The record comes first, so that no result is stale at any moment, or after a crash.
        """
        last = self._record.attempts[-1]
        old = last.freed or Freed(str(self._path))
        touched = [text for text, path in self._outputs.items() if any(overlaps(path, str(f)) for f in files)]
        lacking = missing_outputs(self._job, last, self._path, self._inputs.env)
        links = [link for link in self._links if _leads_to(link, going)]
        names = [self._name(each) for each in (*(save.path for save in going), *links)]
        freed = replace(old, files=_joined(old.files, names), kept=len(going) < len(self.saves))
        self._note(replace(freed, outputs=_joined(old.outputs, touched)))
        self._users.excuse_inputs(self._job, files)
        for file in (*links, *files):
            file.unlink(missing_ok=True)
        for save in going:
            _prune(save)
        # A declared folder that has only lost some of its checkpoints is still checked.
        broken = missing_outputs(self._job, last, self._path, self._inputs.env).keys() - lacking.keys()
        emptied = {t for t in touched if any(Path(self._outputs[t]).is_relative_to(s.path) for s in going)}
        names = [self._name(each) for save in going for each in (*_gone_of(save, files), *links)]
        names += [f"{self._name(save.path)}/" for save in going if save.path.exists()]
        outputs = [text for text in touched if text in broken or text in emptied]
        self._note(replace(freed, files=_joined(old.files, names), outputs=_joined(old.outputs, outputs)))

    def _note(self, freed: Freed) -> None:
        self._folder.save_attempt(self._record, replace(self._record.attempts[-1], freed=freed))

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._path) if path.is_relative_to(self._path) else path)

    def _places_elsewhere(self) -> Iterator[Path]:
        """Yield the declared outputs outside the home that no other job declares."""
        runs = os.path.realpath(self._inputs.experiment.home.runs)
        for pattern in self._outputs.values():
            if Path(pattern).is_relative_to(self._path) or self._users.is_shared(self._job, pattern):
                continue
            for match in [pattern] if os.path.lexists(pattern) else glob.glob(pattern):  # noqa: PTH207
                if not overlaps(os.path.realpath(match), runs):
                    yield Path(match)

    def _has_made(self, save: Save) -> bool:
        """Return whether all of its files were written while the job ran, by the file system's clock."""
        with suppress(OSError):
            began, ended = _lifetime(self._folder, self._record)
            found = [file.lstat() for file in save.files]
            return all(
                each.st_uid == began.st_uid and began.st_mtime <= each.st_mtime <= ended for each in found
            )
        return False


def _lifetime(folder: JobFolder, record: Record) -> tuple[os.stat_result, float]:
    began = folder.script(record.attempts[0].number).stat()
    return began, folder.exit_status(record.attempts[-1].number).stat().st_mtime


def _scores(job: Job, folder: Path, plan: Plan) -> Scores | None:
    """Return the job's deciding metric at each step. The goal of its own entry comes first."""
    search = plan.searches.get(job.name)
    goals = with_own_first(search.goal if search else {}, plan.goals)
    with suppress(Unreadable):
        curves = read_metrics(files, folder).curves if (files := metrics_files(job, folder)) else {}
        for name, goal in list(goals_for(curves, goals, {}).items())[:1]:
            sign = 1 if goal == "max" else -1
            values = {x: sign * value for x, value in curves[name].points if math.isfinite(value)}
            if values and curves[name].along != "row":
                return Scores(curves[name].along.lower(), values, declared=name in goals)
    return None


def _leads_to(link: Path, saves: list[Save]) -> bool:
    return any(Path(os.path.realpath(link)).is_relative_to(os.path.realpath(each.path)) for each in saves)


def _prune(save: Save) -> None:
    """Remove what is empty of a save's folder."""
    for folder, _, _ in os.walk(save.path, topdown=False) if save.is_folder else ():
        with suppress(OSError):
            Path(folder).rmdir()


def _gone_of(save: Save, files: set[Path]) -> list[Path]:
    whole = save.is_folder and not save.path.exists()
    return [save.path] if whole else [file for file in save.files if file in files]


def _joined(old: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*old, *new)))
