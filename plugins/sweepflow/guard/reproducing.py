"""Running a job again in a scratch folder, under a guard, and comparing the two attempts."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sweepflow.catalog.registry import experiment_ref
from sweepflow.errors import SweepflowError, UsageError
from sweepflow.guard.assignment import Assignment, Exit
from sweepflow.guard.environment import inheritable
from sweepflow.guard.verdict import recover
from sweepflow.metrics import Unreadable, metrics_files, read_metrics
from sweepflow.plan import Job, Plan
from sweepflow.resources.inventory import Machine, find_machine, own_part
from sweepflow.state.changes import mapping_changes
from sweepflow.state.provenance import Provenance, provenance_of
from sweepflow.state.replay import Replay
from sweepflow.state.resolve import failure_of
from sweepflow.state.selection import check_choice, matching
from sweepflow.store.experiment import Experiment, active_runs
from sweepflow.store.home import Home
from sweepflow.store.leftovers import reproductions_of
from sweepflow.store.loans import lent_gpus
from sweepflow.util.codec import encode
from sweepflow.util.words import count


@dataclass(frozen=True)
class MetricPair:
    """A metric's value then and now. None where it was not written."""

    old: float | None
    new: float | None

    @property
    def difference(self) -> float | None:
        return None if self.old is None or self.new is None else self.new - self.old


@dataclass(frozen=True)
class Reproduction:
    """A job's new attempt beside its original, as `reproduce --json` gives it. The field names are public."""

    job: str
    dir: str
    commit: str | None
    # Why the new attempt failed, or "", and its last lines.
    failure: str
    lines: tuple[str, ...]
    metrics: Mapping[str, MetricPair]
    # What differs in the environment, as in "torch 2.8.0 → 2.9.1".
    differences: tuple[str, ...]
    notes: tuple[str, ...]


def reproduce(
    home: Home,
    plan: Plan,
    wanted: str,
    machine: Machine | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Reproduction:
    """Run a job again from its commit, diff and config, in this process's environment, and wait for it."""
    experiment, job = Experiment(home, plan.name), _the_job(plan, wanted)
    scratch = reproductions_of(experiment) / job.id / (time.strftime("%Y%m%dT%H%M%S-") + os.urandom(2).hex())
    replay = Replay(experiment, plan, job, scratch, os.environ)
    assignment = _assignment(experiment, plan, replay, machine or find_machine(None, home), scratch)
    try:
        assignment = replace(assignment, job=replay.prepare())
        say(f"Running {job.id} again. Its log is {assignment.folder.log(1)}")
        _run(assignment, say)
    finally:
        if not assignment.folder.record_file.exists():
            shutil.rmtree(scratch, ignore_errors=True)
    folder, record = assignment.folder.path, assignment.folder.record()
    old, new = (_metrics(job, each, replay.notes) for each in (replay.original, folder))
    now, last = provenance_of(folder, 1), record.attempts[-1]
    differences = (
        [*_differences(replay.then, now, replay.notes), *replay.input_changes(now, record)] if now else []
    )
    return Reproduction(
        job=job.id,
        dir=str(folder),
        commit=replay.then.git_commit,
        failure="" if last.succeeded else failure_of(last),
        lines=last.lines,
        metrics={name: MetricPair(old.get(name), new.get(name)) for name in {**old, **new}},
        differences=tuple(differences),
        notes=tuple(replay.notes),
    )


def _the_job(plan: Plan, wanted: str) -> Job:
    check_choice(plan.jobs, [wanted], {})
    found = [plan.by_id[wanted]] if wanted in plan.by_id else matching(plan.jobs, [wanted], {})
    if len(found) > 1:
        raise UsageError(f"{wanted} stands for {len(found)} jobs", f"name one, such as {found[0].id}")
    return found[0]


def _assignment(
    experiment: Experiment, plan: Plan, replay: Replay, machine: Machine, scratch: Path
) -> Assignment:
    job, env = replay.job, replay.env
    if job.service or job.uses:
        raise UsageError(
            f"{job.id} {'is' if job.service else 'uses'} a service, which only the queue starts",
            f"run it again beside the first, with `sweepflow run --as again --only {job.id}`",
        )
    if unset := [name for name in job.secrets.values() if name not in env]:
        raise UsageError(f"the secret {unset[0]} is not set", f"export {unset[0]} first")
    machine = own_part(machine, experiment.home)
    if job.gpus and machine.trouble:
        raise UsageError(machine.trouble, "`sweepflow doctor` says more")
    if job.gpus and machine.kind == "fallback" and not plan.cpu_fallback:
        raise UsageError(
            f"{job.id} needs a GPU, and this machine has none", "SWEEPFLOW_GPUS=virtual:8 runs it anyway"
        )
    if job.gpus > len(machine.gpus):
        raise UsageError(f"{job.id} needs {count(job.gpus, 'GPU')}, and there are {len(machine.gpus)}")
    secrets = {name for each in (job, *plan.jobs) for name in each.secrets.values()}
    return Assignment(
        home=str(experiment.home.root),
        # The name under which its leases show.
        experiment=f"a reproduction of {experiment.name}",
        job=job,
        run_id="reproduce",
        used={},
        redo=True,
        inherited=inheritable(env, secrets),
        secrets={variable: env[name] for variable, name in job.secrets.items()},
        machine=machine,
        scratch=str(scratch),
    )


def _run(assignment: Assignment, say: Callable[[str], None]) -> None:
    """Start guards until one gets its GPUs. Each waits for a few seconds."""
    waited = False
    while True:
        assignment = replace(assignment, candidates=_unreserved(assignment))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "sweepflow.guard"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=inheritable(os.environ, assignment.job.secrets.values()),
            cwd="/",
            start_new_session=True,
            text=True,
        ) as guard:
            try:
                said = guard.communicate(json.dumps(encode(assignment)))[0].strip()
            except BaseException:
                guard.terminate()
                guard.wait()
                raise
        recover(assignment.folder, assignment.job)
        if assignment.folder.record().last:
            return
        if guard.returncode != Exit.NO_GPU:
            raise SweepflowError(f"{assignment.job.id} could not be started: {said}")
        if not waited:
            say(f"Waiting: it {said}")
        waited = True


def _unreserved(assignment: Assignment) -> tuple[int, ...]:
    """Return the GPUs that are not reserved or lent, from the last: the queue takes the first."""
    home = assignment.store.home
    lent = {each.uuid for each in lent_gpus(home)}
    reserved = {gpu.index for gpu in assignment.machine.gpus if gpu.uuid in lent}
    for experiment, _ in active_runs(home):
        with suppress(SweepflowError, FileNotFoundError):
            if ref := experiment_ref(home, experiment.name):
                reserved.update(*ref.cached_plan(home).head().plan.reservations.values())
    return tuple(sorted(set(assignment.machine.indices) - reserved, reverse=True))


def _metrics(job: Job, folder: Path, notes: list[str]) -> Mapping[str, float]:
    try:
        return read_metrics(files, folder).final if (files := metrics_files(job, folder)) else {}
    except Unreadable as error:
        notes.append(f"The metrics in {folder} cannot be read: {error.message}")
        return {}


def _differences(then: Provenance, now: Provenance, notes: list[str]) -> list[str]:
    def facts(each: Provenance) -> dict[str, str]:
        gpus = ", ".join(gpu.name for gpu in each.gpus) or "none"
        return {"host": each.host, "GPUs": gpus, "sweepflow": each.sweepflow}

    found = mapping_changes(facts(then), facts(now))
    if then.python and now.python:
        found += mapping_changes({"Python": then.python.version}, {"Python": now.python.version})
        found += mapping_changes(then.python.packages, now.python.packages)
    else:
        notes.append(f"The {'new attempt' if then.python else 'original'} has no record of its packages.")
    return found
