"""The cores and the memory that the jobs of one node may have between them."""

import math
import os
from dataclasses import dataclass
from functools import cache

from sweepflow.errors import UsageError
from sweepflow.resources import cgroups


@dataclass(frozen=True, slots=True)
class Capacity:
    # A worker's name, or "" for the one machine.
    node: str
    cpus: float
    # In bytes.
    memory: int


def find_capacity() -> Capacity:
    """Return what `SWEEPFLOW_CPUS` and `SWEEPFLOW_MEMORY` say, or else what this process may use."""
    cpus, memory = (os.environ.get(name, "").strip() for name in ("SWEEPFLOW_CPUS", "SWEEPFLOW_MEMORY"))
    return Capacity(
        node="",
        cpus=_cores(cpus) if cpus else usable().cpus,
        memory=size_setting("SWEEPFLOW_MEMORY", memory, "200GB") if memory else usable().memory,
    )


@cache
def usable() -> Capacity:
    """Return the machine's cores and memory, as far as this process's affinity and cgroups allow."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Capacity(
        node="",
        cpus=min(len(os.sched_getaffinity(0)), cgroups.cpu_limit() or math.inf),
        memory=min(installed, cgroups.memory_limit() or installed),
    )


def size_setting(variable: str, text: str, example: str) -> int:
    """Return the bytes of a size in a variable, which is written as in an experiment file."""
    from sweepflow.spec.parse.problems import Mistake
    from sweepflow.spec.schema.convert import size

    try:
        found = size(text)
    except Mistake:
        found = 0
    if not found:
        raise UsageError(f"{text!r} in {variable} is not a size", f"write it with a unit, like {example}")
    return found


def _cores(text: str) -> float:
    try:
        cores = float(text)
    except ValueError:
        cores = 0.0
    if not 0 < cores < math.inf:
        raise UsageError(f"SWEEPFLOW_CPUS={text} is not a number of cores", "use a number above 0, like 32")
    return int(cores) if cores.is_integer() else cores
