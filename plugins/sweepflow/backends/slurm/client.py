"""Slurm's own commands. `sacct` is not among them, since many clusters run without it."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sweepflow.errors import ServiceError
from sweepflow.store.logs import last_lines

USUAL_ARRAY_SIZE = 1001
_PATIENCE = 100
_ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE"),
    *("OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED"),
)
# The controller may have taken the job before it stopped answering.
_NO_ANSWER = re.compile(r"timed out|Unable to contact|Transport endpoint|Zero Bytes", re.IGNORECASE).search
_KILLED = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (?:DUE (?:TO|to) (\w+).*)?\*\*\*").search
_STATE_BY_CAUSE = {None: "CANCELLED", "SIGNAL": "CANCELLED", "TIME": "TIMEOUT", "PREEMPTION": "PREEMPTED"}
_LINES_SEARCHED = 1000


class Refused(ServiceError):
    """Slurm answered, and the answer was no."""


@dataclass(frozen=True, slots=True)
class Listed:
    """A job, or an element of an array."""

    id: str
    state: str
    reason: str
    comment: str

    @property
    def element(self) -> int | None:
        """Its place in its array."""
        place = self.id.partition("_")[2]
        return int(place) if place.isdecimal() else None

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def submit(script: Path, options: Sequence[str], env: Mapping[str, str]) -> str:
    said = _call(["sbatch", "--parsable", *options, str(script)], env, script.parent)
    if not (found := re.search(r"^(\d+)(;|$)", said, re.MULTILINE)):
        raise ServiceError(f"sbatch named no job: {said.strip()}")
    return found[1]


def listed() -> dict[str, Listed]:
    """All of this user's jobs that Slurm still remembers, by id."""
    said = _call(["squeue", "--me", "--all", "--states=all", "--array", "--noheader", "--format=%i|%T|%r|%k"])
    rows = (line.split("|", 3) for line in said.splitlines())
    return {row[0]: Listed(*row) for row in rows if len(row) == 4}


def cancel(ids: Sequence[str]) -> None:
    if ids:
        _call(["scancel", "--quiet", *ids])


def most_in_an_array() -> int:
    limits = re.findall(r"(?m)(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", _config())
    return min(map(int, limits), default=USUAL_ARRAY_SIZE)


def cluster_name() -> str:
    return "".join(re.findall(r"(?m)^ClusterName\s*=\s*(\S+)", _config())[:1])


def last_words(errors: Path) -> str:
    """The state in which a job ended, from what Slurm wrote in its error log. Empty if it wrote nothing."""
    for line in reversed(last_lines(errors, _LINES_SEARCHED)):
        if found := _KILLED(line):
            return _STATE_BY_CAUSE.get(found[1], "NODE_FAIL")
    return ""


@cache
def _config() -> str:
    return _call(["scontrol", "show", "config"])


def _call(command: list[str], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            env=env or _unfiltered(),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE,
        )
    except FileNotFoundError:
        raise Refused(f"{command[0]} was not found", "run this on the cluster's login node") from None
    except subprocess.TimeoutExpired:
        raise ServiceError(f"{command[0]} did not answer in {_PATIENCE} s") from None
    if done.returncode:
        said = "; ".join(done.stderr.strip().splitlines()) or f"{command[0]}: exit status {done.returncode}"
        raise ServiceError(said) if _NO_ANSWER(said) else Refused(said)
    return done.stdout


def _unfiltered() -> dict[str, str]:
    """A user's SQUEUE_PARTITION would hide jobs, and a hidden job counts as gone."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
