"""What a job asks for: whole GPUs or a share of one, GPU memory, cores and memory."""

import math
from typing import Any

from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import shown
from sweepflow.spec.schema import convert

_SMALLEST_SHARE = 0.01
_SMALLEST_MEMORY = 1_000_000


def gpus(value: Any) -> float:
    """Return a whole number of GPUs, or a share of one: 0.25, 25% or 1/4."""
    found = convert.ratio(value)
    if found < 0 or (found > 1 and not found.is_integer()):
        message = f"must be a whole number from 0 up, or a share of one GPU, not {shown(value)}"
        raise Mistake(message, "write one such as 2, or 0.25 for a quarter of a GPU")
    if 0 < found < _SMALLEST_SHARE:
        raise Mistake(f"is {shown(value)}, too small a share", f"write at least {_SMALLEST_SHARE}, or 0")
    return found


def cpus(value: Any) -> float:
    if (found := convert.number(value)) < 0:
        raise Mistake(f"cannot be negative, and is {shown(value)}", "write a number of cores, such as 8")
    return int(found) if found.is_integer() else found


def memory(value: Any) -> int:
    if 0 < (found := convert.size(value)) < _SMALLEST_MEMORY:
        raise Mistake(f"is {shown(value)}, in which no program runs", "write it like 500MB or 10GB")
    return found


def gpu_count(written: float | None, gpu_memory: int | None) -> int:
    """Return how many GPUs the job sees. `gpu_memory` alone asks for one."""
    return int(bool(gpu_memory)) if written is None else math.ceil(written)


def gpu_fields(written: float | None, gpu_memory: int | None, nodes: int | None) -> dict[str, Any]:
    """Return a job's `gpus`, `share` and `gpu_memory`. With `gpus: 0`, a default `gpu_memory` is void."""
    count = gpu_count(written, gpu_memory)
    share = written if written and written < 1 else 0.0
    if count == 1 and (share or gpu_memory) and nodes and nodes > 1:
        key = "'gpus' below 1" if share else "'gpu_memory' with one GPU"
        message = f"{key} is a share of one GPU, which a job on {nodes} nodes cannot have"
        raise Mistake(message, "ask for whole GPUs with 'gpus' alone, or for one node")
    return {"gpus": count, "share": share, "gpu_memory": (gpu_memory or 0) if count else 0}
