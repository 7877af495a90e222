"""Everything that we ask the NVIDIA driver. Without a driver every answer is empty."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from sweepflow.errors import UsageError

# Memory in use with no process to show for it means a process in another container.
_UNSEEN_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Gpu:
    # As CUDA counts with CUDA_DEVICE_ORDER=PCI_BUS_ID. With workers it counts on through all nodes.
    index: int
    uuid: str
    name: str = "virtual"
    # With workers: its node, and its number there.
    node: str = ""
    device: int | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    memory_bytes: int
    percent: int


def real_gpus() -> tuple[Gpu, ...]:
    """Whole GPUs in bus order, which need not be NVML's own. One that is split by MIG is left out."""
    nvml = _driver(os.getpid())
    count = _ask(nvml.nvmlDeviceGetCount) if nvml else 0
    handles = [handle for i in range(count or 0) if (handle := _ask(nvml.nvmlDeviceGetHandleByIndex, i))]
    handles.sort(key=lambda handle: getattr(_ask(nvml.nvmlDeviceGetPciInfo, handle), "busId", ""))
    return tuple(
        Gpu(index, uuid, _ask(nvml.nvmlDeviceGetName, handle) or "GPU")
        for index, handle in enumerate(handles)
        if not (_ask(nvml.nvmlDeviceGetMigMode, handle) or [0])[0]
        and (uuid := _ask(nvml.nvmlDeviceGetUUID, handle))
    )


def usage(gpu: Gpu) -> Usage | None:
    nvml, handle = _handle(gpu)
    memory = handle and _ask(nvml.nvmlDeviceGetMemoryInfo, handle)
    rates = handle and _ask(nvml.nvmlDeviceGetUtilizationRates, handle)
    return Usage(memory.used, rates.gpu if rates else 0) if memory else None


def occupant(gpu: Gpu) -> str | None:
    """Whose process is computing on it. The pid may be another namespace's, so it is only ever shown."""
    nvml, handle = _handle(gpu)
    if not handle:
        return "the driver, which does not answer for it"
    harmless = harmless_bytes()
    processes = _ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    for process in processes:
        if process.usedGpuMemory is None or process.usedGpuMemory >= harmless:
            return _describe(process.pid)
    if processes or _ask(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle):
        return None
    memory = _ask(nvml.nvmlDeviceGetMemoryInfo, handle)
    if memory and memory.used > max(_UNSEEN_SHARE * memory.total, harmless):
        return f"a process outside this container ({memory.used / 2**30:.1f} GB)"
    return None


def harmless_bytes() -> float:
    setting = os.environ.get("SWEEPFLOW_IGNORE_MB") or "0"
    try:
        return float(setting) * 2**20
    except ValueError:
        raise UsageError(f"SWEEPFLOW_IGNORE_MB={setting} is not a number", "give megabytes, as 500") from None


def _describe(pid: int) -> str:
    import psutil

    try:
        process = psutil.Process(pid)
        return f"{process.username()}'s {process.name()} (pid {pid})"
    except psutil.Error:
        return f"another process (pid {pid})"


def _handle(gpu: Gpu) -> tuple[Any, Any]:
    nvml = _driver(os.getpid())
    return nvml, nvml and _ask(nvml.nvmlDeviceGetHandleByUUID, gpu.uuid)


@cache
def _driver(_pid: int) -> Any:
    """Started once in each process, since Airflow forks."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(call: Callable[..., Any], *arguments: object) -> Any:
    """None where this driver or this GPU cannot answer."""
    try:
        return call(*arguments)
    except _driver(os.getpid()).NVMLError:
        return None
