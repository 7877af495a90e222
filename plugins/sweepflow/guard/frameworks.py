"""The variables that hold frameworks to a job's share of a GPU, and to its cores."""

import re
from collections.abc import Mapping

from sweepflow.plan import Job
from sweepflow.resources.leases import Lease

SHARE_VARIABLE = "SWEEPFLOW_GPU_SHARE"

# What CUDA itself takes for a process. No framework counts it in its fraction.
_CONTEXT_BYTES = 500 * 10**6
_THREADS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "RAYON")
# JAX raises if both are set.
_XLA, _XLA_NEWER = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
_TORCH_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_TORCH_KEY = "per_process_memory_fraction"
_FIRST_TORCH = (2, 10)


def thread_variables(job: Job) -> dict[str, str]:
    """Return the sizes of the usual thread pools. Under a launcher the ranks divide the cores."""
    if not job.cpus:
        return {}
    threads = str(max(int(job.cpus / (max(job.gpus, 1) if job.launcher else 1)), 1))
    return {f"{pool}_NUM_THREADS": threads for pool in _THREADS} | {"POLARS_MAX_THREADS": threads}


def share_variables(lease: Lease, env: Mapping[str, str]) -> dict[str, str]:
    """Return the job's share, and what keeps JAX and TensorFlow from taking the whole card."""
    if not lease.share:
        return {}
    return {
        SHARE_VARIABLE: f"{lease.share:.6g}",
        _XLA_NEWER if env.get(_XLA_NEWER) else _XLA: _fraction(lease),
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }


def torch_variables(lease: Lease, env: Mapping[str, str], version: str) -> dict[str, str]:
    """Return the allocator's settings with the share added, if that version of PyTorch knows the key."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    settings = {name: env[name] for name in _TORCH_SETTINGS if env.get(name)} or {_TORCH_SETTINGS[0]: ""}
    if not lease.share or numbers < _FIRST_TORCH or any(_TORCH_KEY in each for each in settings.values()):
        return {}
    limit = f"{_TORCH_KEY}:{_fraction(lease)}"
    return {name: ",".join(filter(None, (own.strip(", "), limit))) for name, own in settings.items()}


def _fraction(lease: Lease) -> str:
    card = lease.gpus[0].memory
    return f"{max(lease.share - (_CONTEXT_BYTES / card if card else 0), lease.share / 2):.4f}"
