"""Compiles an experiment file to a frozen `Plan`.

The compiler is imported on first use: most callers of this package only list files or start a job, and
should not pay for YAML and Jinja.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweepflow.plan import Job, LateValues, Plan, Source
from sweepflow.spec.parse.values import as_text, is_number, scalar
from sweepflow.spec.schema.convert import duration_seconds

__all__ = ["at_start", "duration_seconds", "experiment_files", "load", "same_value"]

# Hidden files and editors' leftovers, and `_` for the bases that others extend.
_SKIPPED = (".", "_", "#", "~")
YAML_ENDINGS = (".yaml", ".yml")
# The name of a folder of site profiles.
SITES = "sites"


def experiment_files(folder: Path) -> list[Path]:
    """Return the `.yaml` and `.yml` files at any depth, sorted. A missing folder has none."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(_SKIPPED) and name != SITES]
        found += [
            Path(parent, name)
            for name in names
            if name.lower().endswith(YAML_ENDINGS) and not name.startswith(_SKIPPED)
        ]
    return sorted(path for path in found if path.is_file())


def load(
    source: Source,
    runs: Path,
    *,
    read: Callable[[Path], bytes] = Path.read_bytes,
    params: Mapping[str, Any] | None = None,
) -> Plan:
    """Compile an experiment file or a flat plan, or raise `SpecError` with everything wrong in it.

    Every file goes through `read`, by absolute path. `params` are a trigger form's values, applied last.
    """
    from sweepflow.spec import compiler

    return compiler.compiled(source, runs, read, params or {})[0]


def at_start(
    job: Job,
    *,
    env: Mapping[str, str],
    attempt: int,
    oom_count: int,
    resume: str,
    late: LateValues | None = None,
    port: int = 0,
) -> Job:
    """Return the job with its `command`, `env` and `service` rendered from the values known only now.

    `port` is `job.port`. Where `late` lacks the job's values, as in a rehearsal, its placeholders stay.
    Raises `SpecError` where an expression fails on them, as it does on a variable that is not set.
    """
    if job.late is None:
        return job
    from sweepflow.spec.jobs import start

    now = {"attempt": attempt, "oom_count": oom_count, "resume": resume} | ({"port": port} if port else {})
    return start.render(job, env, now, late or LateValues())


def same_value(typed: str, job: Job, axis: str) -> bool:
    """Return whether `AXIS=typed` names this job's value. `0.001` names `1e-3`; `[1, 2]` names `[1,2]`."""
    if axis not in job.axes:
        return False
    own, value = job.axes[axis], scalar(typed)
    if typed == job.labels.get(axis):
        return True
    if isinstance(own, list | dict):
        return _bare(typed) == _bare(as_text(own))
    return bool(value == own and is_number(value) == is_number(own))


def _bare(text: str) -> str:
    return "".join(char for char in text if char not in " '\"")
