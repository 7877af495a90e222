"""Every call to NVML. Run as a module, it answers the process that started it, a line for a line."""

import json
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pynvml

from sweepflow.resources.readings import Activity, Card, DriverReading, GpuProcess
from sweepflow.util.codec import encode

# An open driver cannot be unloaded, nor its GPUs reset, so a probe that nobody asks goes away.
_IDLE_SECONDS = 10
_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)


def read(uuids: Collection[str]) -> DriverReading:
    """Return the cards, with the activity of those in `uuids`. It blocks for as long as the driver does."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return DriverReading(error=_words(error), missing="library")
        not_loaded = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
        return DriverReading(error=_words(error), missing="module" if not_loaded else "")
    cards = [card for index in range(count) if (card := _card(index, uuids))]
    if count and not cards:
        return DriverReading(error=_words(pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)))
    # A card whose bus is unknown stays where NVML counts it.
    by_bus = iter(sorted((card for card in cards if card.bus), key=lambda card: card.bus))
    return DriverReading(tuple(next(by_bus) if card.bus else card for card in cards))


def _card(index: int, uuids: Collection[str]) -> Card | None:
    """Return one card, or None for one that a cgroup keeps from us, which CUDA does not count either."""
    card = Card()
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        card = replace(card, uuid=pynvml.nvmlDeviceGetUUID(handle))
        card = replace(
            card,
            bus=getattr(_optional(pynvml.nvmlDeviceGetPciInfo, handle), "busId", ""),
            name=_optional(pynvml.nvmlDeviceGetName, handle) or card.name,
            mig=bool((_optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]),
        )
        # Asked of every card: the answers above may come from the library's memory, and this from the card.
        memory = _memory(handle)
        card = replace(card, memory=memory.total if memory else 0)
        return replace(card, activity=_activity(handle, memory)) if card.uuid in uuids else card
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            return None
        return replace(card, fault=_words(error))


def _memory(handle: object) -> Any:
    """Return the figures of version 2 where the driver has it, since they leave out what it reserves."""
    with suppress(pynvml.NVMLError):
        return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        return pynvml.nvmlDeviceGetMemoryInfo(handle)
    return None


def _activity(handle: object, memory: Any) -> Activity:
    computing = _processes(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    computing |= _processes(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, handle)
    drawing = _processes(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
    rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return Activity(
        used_bytes=memory.used if memory else 0,
        total_bytes=memory.total if memory else 0,
        percent=rates.gpu if rates else 0,
        has_display=bool(_optional(pynvml.nvmlDeviceGetDisplayActive, handle)),
        processes=tuple(
            GpuProcess(pid, used, computes=pid in computing, draws=pid in drawing)
            for pid, used in (drawing | computing).items()
        ),
    )


def _processes(call: Callable[[object], Any], handle: object) -> dict[int, int | None]:
    return {process.pid: process.usedGpuMemory for process in _optional(call, handle) or ()}


def _optional(call: Callable[[object], Any], handle: object) -> Any:
    """Return the answer, or None where a working card has none. WSL2's driver 555 garbles the name."""
    try:
        return call(handle)
    except UnicodeDecodeError:
        return None
    except pynvml.NVMLError as error:
        if error.value in _FATAL:
            raise
        return None


def _words(error: Any) -> str:
    """Return the library's text for an error, which `nvidia-smi` prints too, or else the binding's."""
    with suppress(pynvml.NVMLError):
        return str(pynvml.nvmlErrorString(error.value))
    return str(error).rstrip(".")


def _serve(hung_seconds: float) -> None:
    """Answer until the input ends or the driver fails. SIGALRM ends a probe that is idle or hangs."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_IDLE_SECONDS)
    for request in sys.stdin:
        signal.setitimer(signal.ITIMER_REAL, hung_seconds)
        reading = read(json.loads(request))
        print(json.dumps(encode(reading)), flush=True)
        if reading.error:
            return
        signal.alarm(_IDLE_SECONDS)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
