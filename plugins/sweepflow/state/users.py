"""Which jobs, of any experiment in the home, use or declare the files of a done job."""

import glob
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path, PurePosixPath

from sweepflow.catalog.registry import experiment_refs
from sweepflow.errors import RecordError
from sweepflow.plan import Job
from sweepflow.state.deleted import is_within, named_paths, text_of
from sweepflow.state.graph import upstream
from sweepflow.state.resolve import State
from sweepflow.state.run import RunState
from sweepflow.state.staleness import as_then, review
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import GLANCE, lock_if_free
from sweepflow.store.paths import expand, job_env, locate

_ABSOLUTE = re.compile(r"""(?<![\w./])/[^\s'";|&<>(),:]+""")

# A job of an experiment, with a path as its definition has it.
_Use = tuple[Experiment, Job, str]


class FileUsers:
    """Answers for the jobs of one experiment. A job uses the paths that its definition names."""

    def __init__(self, run_state: RunState) -> None:
        self._run_state, self._inputs = run_state, run_state.inputs
        self._experiment = run_state.inputs.experiment

    def why_needed(self, job: Job, path: Path, files: Collection[Path]) -> str:
        """Return why this save of the job must stay, or ""."""
        folder = self._experiment.folder(job.id).path
        inside = path.is_relative_to(folder)
        if follower := self._readers_of_the_best.get(job.id):
            return f"it is among the best of {job.name}, whose folder {follower} reads"
        for user, named in self._unfinished_users.get(job.id, {}).items():
            if not inside or any(is_within(str(file.relative_to(folder)), named) for file in (path, *files)):
                return f"{user} has yet to run, and may need it"
        for user, text in () if inside else self._unfinished_texts:
            if str(path) in text or f"{path.parent} " in f"{text} ":
                return f"{user} has yet to run, and names it"
        for experiment, user_job, text in self._readers(files):
            if not self._is_covered(job, experiment, user_job, text):
                return f"it is an input of {self._label(experiment, user_job)}"
        return ""

    def excuse_inputs(self, job: Job, files: Collection[Path]) -> None:
        """Note in done jobs that these files are no longer to be compared. `job`'s token stands for them."""
        for experiment, user, text in self._readers(files):
            folder = experiment.folder(user.id)
            with lock_if_free(folder.lock, GLANCE) as held:
                record = folder.record()
                if (held or user is job) and (last := record.last) and text not in last.freed_inputs:
                    folder.save_attempt(record, replace(last, freed_inputs=(*last.freed_inputs, text)))

    def is_shared(self, job: Job, output: str) -> bool:
        """Return whether another job declares an overlapping output, or named a path in it while this ran."""
        if any(other is not job for _, other, _ in self._declared_paths.overlapping(output)):
            return True
        own = self._inputs.record(job.id).attempts
        return any(
            attempt.started < (own[-1].ended or math.inf) and (attempt.ended or math.inf) > own[0].started
            for experiment, other, path in self._named_paths.overlapping(output)
            if other is not job and path.rstrip("/").count("/") >= output.count("/")
            for attempt in experiment.folder(other.id).record().attempts
        )

    @cached_property
    def _readers_of_the_best(self) -> Mapping[str, str]:
        """A picked job's id -> a job that reads its folder. It names no path, so none would be made again."""
        return {
            pick.id: job.id
            for job in self._run_state.context.jobs
            for use in job.best_of
            if "dir" in use.fields and (last := self._inputs.record(job.id).last) and last.late
            for pick in last.late.picks.get(use.entry, ())
        }

    @cached_property
    def _jobs(self) -> list[tuple[Experiment, Job]]:
        home, found = self._experiment.home, [(self._experiment, job) for job in self._run_state.context.jobs]
        for ref in (each for each in experiment_refs(home) if each.name != self._experiment.name):
            with suppress(RecordError, FileNotFoundError):
                other = Experiment(home, ref.name)
                found += [(other, job) for job in ref.cached_plan(home).plan().jobs]
        return found

    @cached_property
    def _unfinished(self) -> list[tuple[Experiment, Job]]:
        """Those that have no result and were not pruned, or that the next run would run again."""
        states = self._run_state.job_states
        planned = review(self._run_state.context.plan, self._experiment, self._inputs.env)

        def is_settled(experiment: Experiment, job: Job) -> bool:
            if experiment != self._experiment:
                last = experiment.folder(job.id).record().last
                has_ended = last and (last.succeeded or last.outcome == "pruned")
                return bool(last and has_ended and last.fingerprint == job.fingerprint)
            if not (states[job.id].finished or states[job.id].state is State.PRUNED) or job.id not in planned:
                return False
            # One that follows a stale job gets new files from it, but the same ones from a done job.
            follows = planned[job.id].kind == "follows"
            return planned[job.id].kind == "done" or (
                follows and all(planned[b].needs_rerun for b in upstream(job))
            )

        return [each for each in self._jobs if not is_settled(*each)]

    @cached_property
    def _unfinished_texts(self) -> list[tuple[str, str]]:
        env = self._inputs.env
        return [
            (self._label(each, job), expand(text_of(job), job_env(job, env)))
            for each, job in self._unfinished
        ]

    @cached_property
    def _unfinished_users(self) -> Mapping[str, Mapping[str, frozenset[str]]]:
        """A job's id -> each unfinished job that may use its files -> the paths that it names there."""
        users: dict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        for experiment, job in self._unfinished:
            before = upstream(job) if experiment == self._experiment else ()
            named = {
                **dict.fromkeys(before, frozenset([""])),
                **named_paths(text_of(job), self._experiment.name),
            }
            for producer in named.keys() - ({job.id} if experiment == self._experiment else set()):
                users[producer][self._label(experiment, job)] = named[producer]
        return users

    @cached_property
    def _input_paths(self) -> "_PathIndex":
        index = _PathIndex()
        for experiment, job in (each for each in self._jobs if each[1].inputs):
            env = self._env(experiment, job)
            for text in job.inputs:
                index.add(os.path.normpath(locate(text, job, env)), (experiment, job, text))
        return index

    @cached_property
    def _declared_paths(self) -> "_PathIndex":
        index = _PathIndex()
        for experiment, job in (each for each in self._jobs if each[1].outputs):
            for path in output_paths(
                job, experiment.folder(job.id).path, self._env(experiment, job)
            ).values():
                index.add(path, (experiment, job, path))
        return index

    @cached_property
    def _named_paths(self) -> "_PathIndex":
        index = _PathIndex()
        for experiment, job in self._jobs:
            for path in set(_ABSOLUTE.findall(expand(text_of(job), self._env(experiment, job)))):
                index.add(os.path.normpath(path), (experiment, job, path))
        return index

    def _env(self, experiment: Experiment, job: Job) -> Mapping[str, str]:
        last = experiment.folder(job.id).record().last
        return as_then(job, last, self._inputs.env) if last else job_env(job, self._inputs.env)

    def _readers(self, files: Collection[Path]) -> list[_Use]:
        """Return each input that covers one of the files, with its job."""
        found = (use for file in files for use in self._input_paths.overlapping(str(file)))
        return list({id(use): use for use in found}.values())

    def _is_covered(self, job: Job, experiment: Experiment, user: Job, text: str) -> bool:
        """Return whether the input holds nothing but this job's result, whose token `user` has noted."""
        last = self._inputs.record(user.id).last if experiment == self._experiment else None
        if not (last and last.used.get(job.id)):
            return False
        env, folder = as_then(user, last, self._inputs.env), experiment.folder(job.id).path
        own = (str(folder), *output_paths(job, folder, env).values())
        return any(Path(os.path.normpath(locate(text, user, env))).is_relative_to(each) for each in own)

    def _label(self, experiment: Experiment, job: Job) -> str:
        return job.id if experiment == self._experiment else f"{job.id} of {experiment.name}"


class _PathIndex:
    """Finds the paths and globs that overlap a given one, without comparing it with all of them."""

    def __init__(self) -> None:
        # By the part of each path that is no pattern, and by every folder above that.
        self._at: dict[tuple[str, ...], list[tuple[str, _Use]]] = defaultdict(list)
        self._below: dict[tuple[str, ...], list[tuple[str, _Use]]] = defaultdict(list)

    def add(self, path: str, use: _Use) -> None:
        parts = _fixed(path)
        self._at[parts].append((path, use))
        for end in range(len(parts)):
            self._below[parts[:end]].append((path, use))

    def overlapping(self, path: str) -> Iterator[_Use]:
        parts = _fixed(path)
        near = chain(
            self._below.get(parts, ()), *(self._at.get(parts[:n], ()) for n in range(len(parts) + 1))
        )
        return (use for other, use in near if overlaps(path, other))


def _fixed(path: str) -> tuple[str, ...]:
    return tuple(takewhile(lambda part: not glob.has_magic(part), path.split("/")))


def output_paths(job: Job, folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the absolute path or glob of each declared output, by its text as written."""
    env = {**env, "SWEEPFLOW_JOB_DIR": str(folder), "SWEEPFLOW_JOB_ID": job.id}
    files = (output for output in job.outputs if output.kind != "command")
    return {each.value: os.path.normpath(folder / expand(each.value, env)) for each in files}


def overlaps(one: str, other: str) -> bool:
    """Return whether one path or glob is, holds or lies in the other."""
    for a, b in zip(one.split("/"), other.split("/"), strict=False):
        if "**" in (a, b):
            return True
        if a != b and not any(
            glob.has_magic(x) and y and PurePosixPath(y).match(x) for x, y in ((a, b), (b, a))
        ):
            return False
    return True
