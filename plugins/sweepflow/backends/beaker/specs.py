"""Renders jobs as Beaker's v2 experiment specs. Nothing here needs its client."""

import math
import os
import re
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from sweepflow import spec
from sweepflow.backends.beaker.model import WorkloadRequest
from sweepflow.backends.beaker.script import Container, container_of
from sweepflow.catalog.plans import compile_plan
from sweepflow.catalog.registry import Compiled
from sweepflow.errors import UsageError
from sweepflow.guard import causes, environment
from sweepflow.guard.environment import PORTS
from sweepflow.plan import Job
from sweepflow.spec.schema import convert
from sweepflow.state.graph import upstream
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from sweepflow.store.inputs import read_inputs
from sweepflow.store.paths import expand, job_env, path_variables
from sweepflow.store.records import Attempt, Record

# The home, as containers see it. The real one may lie on a disk that they mount too.
_HOME = Home(Path("/sweepflow"))
_LONGEST_NAME = 128
_LONGEST_STEM = 40
# Linux passes no longer argument to a program.
_LONGEST_SCRIPT = 131_071
_REPLICATED = {
    "leaderSelection": True,
    "hostNetworking": True,
    "propagateFailure": True,
    "propagatePreemption": True,
}


def stem_of(experiment: str) -> str:
    """Return what the names of all of an experiment's submissions start with."""
    return experiment[:_LONGEST_STEM] + "."


def name_of(experiment: str, job: str, token: str) -> str:
    return f"{(stem_of(experiment) + job)[: _LONGEST_NAME - len(token) - 1]}.{token}"


class SpecRenderer:
    def __init__(self, experiment: Experiment, compiled: Compiled) -> None:
        self._experiment, self._plan = experiment, compiled.plan
        # Fingerprints leave the home out, so these are the same jobs.
        self._inside = compile_plan(_HOME, compiled.plan.source, dict(compiled.texts.files))
        self._root = str(Experiment(_HOME, experiment.name).path)
        self._folders = re.compile(rf"{re.escape(self._root)}/([\w.-]+)")

    def submission(self, job: Job, run_id: str, *, unended: Collection[str] = ()) -> WorkloadRequest:
        """Return the job's next attempt. A name in angle brackets stands for a result of `unended`."""
        settings = self._settings(job)
        earlier = continued(self._experiment.folder(job.id).record(), job, run_id)
        before = {each: self._experiment.folder(each).record() for each in upstream(job)}
        attempt = _attempt(job, run_id, len(earlier) + 1, before)
        ours = self._variables(job, attempt)
        inside = spec.at_start(
            self._inside.by_id[job.id],
            env={**os.environ, **ours},
            attempt=attempt.number,
            oom_count=causes.oom_count(earlier),
            resume="",
        )
        result = settings.get("result", ours["SWEEPFLOW_JOB_DIR"])
        container = container_of(inside, ours, self._plan.source.path, result)
        mounts = [*settings.get("datasets", ()), *self._mounts(inside, container, before, unended)]
        task = {**_task(job, settings, container), "datasets": mounts, "result": {"path": result}}
        whole = {
            "version": "v2",
            "description": f"{job.id} of {self._plan.name}",
            "budget": settings.get("budget"),
            "tasks": [_set(task)],
        }
        name = name_of(self._plan.name, job.id, attempt.token)
        return WorkloadRequest(job.id, name, settings.get("workspace"), _set(whole), attempt)

    def _settings(self, job: Job) -> dict[str, Any]:
        """Return the job's `beaker` settings, over its `cpus` and `memory`, over the plan's settings."""
        asked = _set({"cpus": job.cpus or None, "memory": _mebibytes(job.memory)})
        settings = {**(self._inside.beaker or {}), **asked, **(self._inside.by_id[job.id].beaker or {})}
        if "image" not in settings:
            raise UsageError(
                f"{self._plan.source.path}: Beaker needs an image to run {job.id} in",
                "add beaker: {image: OWNER/NAME}, or {image: {docker: NAME}}",
            )
        return settings

    def _variables(self, job: Job, attempt: Attempt) -> dict[str, str]:
        found = {
            "PYTHONUNBUFFERED": "1",
            "SWEEPFLOW_JOB_ID": job.id,
            "SWEEPFLOW_JOB_DIR": f"{self._root}/{job.id}",
            "SWEEPFLOW_ATTEMPT": str(attempt.number),
            # Every attempt starts from nothing, so each is a tracked run of its own.
            **environment.tracking(job, attempt.token),
        }
        if job.nodes > 1:
            # Replicas are on the node's own network, which other jobs may share.
            found["MASTER_PORT"] = str(PORTS[int(attempt.token, 16) % len(PORTS)])
        return found

    def _mounts(
        self, job: Job, container: Container, before: Mapping[str, Record], unended: Collection[str]
    ) -> list[dict[str, Any]]:
        """Return mounts of only the results that the job names, since Beaker copies each to the node."""
        texts = [container.script, *container.variables.values(), *(gate.path for gate in job.gates)]
        named, mounts = set(self._folders.findall("\n".join(texts))), []
        for other in (each for each in before if each in named):
            last = before[other].last
            dataset = f"<the result of {other}>" if other in unended else last and last.dataset
            if dataset:
                mounts.append({"mountPath": f"{self._root}/{other}", "source": {"beaker": dataset}})
            elif before[other].result:
                raise UsageError(
                    f"{job.id} reads the folder of {other}, which did not run on Beaker",
                    f"move {self._experiment.folder(other).path} away, so that {other} is sent too",
                )
        return mounts


def _attempt(job: Job, run_id: str, number: int, before: Mapping[str, Record]) -> Attempt:
    token, env = os.urandom(6).hex(), job_env(job, os.environ)
    return Attempt(
        number=number,
        token=token,
        run_id=run_id,
        outcome="running",
        started=time.time(),
        fingerprint=job.fingerprint,
        inputs=read_inputs(job, env),
        used={other: record.result for other, record in before.items()},
        variables=path_variables(job, env),
        ticket=token,
    )


def _task(job: Job, settings: Mapping[str, Any], container: Container) -> dict[str, Any]:
    if (length := len(os.fsencode(container.script))) > _LONGEST_SCRIPT:
        raise UsageError(
            f"the command of {job.id} takes {length:,} bytes, and a container's can take {_LONGEST_SCRIPT:,}",
            "let it read the long part from a file",
        )
    prefix = _prefix(settings.get("secret_prefix", "")) if job.secrets else ""
    image, clusters = settings["image"], settings.get("cluster")
    resources = {
        "gpuCount": job.gpus or None,
        "cpuCount": settings.get("cpus"),
        "memory": settings.get("memory"),
        "sharedMemory": settings.get("shared_memory"),
    }
    replicas = {"replicas": job.nodes, **_REPLICATED, "synchronizedStartTimeout": "15m"}
    return {
        "name": "main",
        "image": {"beaker": image} if isinstance(image, str) else image,
        "command": ["bash", "-e", "-o", "pipefail", "-c"],
        "arguments": [container.script],
        "envVars": [
            *({"name": name, "value": value} for name, value in container.variables.items()),
            *({"name": name, "secret": prefix + secret} for name, secret in job.secrets.items()),
        ],
        "resources": _set(resources) or None,
        "context": _context(settings),
        "constraints": {"cluster": list(convert.flat(clusters))} if clusters else None,
        "timeout": job.timeout and f"{max(1, round(job.timeout))}s",
        **(replicas if job.nodes > 1 else {}),
    }


def _mebibytes(number: int) -> str | None:
    return f"{math.ceil(number / 2**20)}MiB" if number else None


def _context(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task's context. Beaker refuses `preemptible` beside the two fields that replace it."""
    preemption = _set({"minRuntime": settings.get("min_runtime"), "autoResume": settings.get("auto_resume")})
    preemption = preemption or {"preemptible": settings.get("preemptible")}
    return _set({"priority": settings.get("priority"), **preemption})


def _prefix(written: str) -> str:
    if "$" in (prefix := expand(written, os.environ)):
        raise UsageError(f"'secret_prefix' is {written}, whose variable is not set", "export it")
    return prefix


def _set(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, [])}


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Write text, quoted where in doubt: readers of YAML differ on what `1e3` and `y` are."""
        style = "|" if "\n" in text else None if re.fullmatch(r"[A-Za-z/][\w/.-]+", text) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(submission: WorkloadRequest) -> str:
    where = f" in {submission.workspace}" if submission.workspace else ""
    body = yaml.dump(dict(submission.spec), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    return f"# {submission.name}{where}\n{body}"


def continued(record: Record, job: Job, run_id: str) -> tuple[Attempt, ...]:
    """Return the attempts that the next one follows in the same folder. With none, it is archived."""
    last = record.last
    if last is None or last.succeeded or last.fingerprint != job.fingerprint:
        return ()
    return record.attempts if last.dataset or last.run_id == run_id else ()
