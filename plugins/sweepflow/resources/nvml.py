"""A GPU, its load, its name for CUDA, and whether somebody computes on it without a lease."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from sweepflow.errors import UsageError
from sweepflow.resources.readings import Activity, DriverReading, GpuProcess

_MB = 2**20
# Too little for a CUDA context with work in it. An idle MPS server holds about 30 MB.
_TRIVIAL_BYTES = 64 * _MB
# The most that a remote-display daemon, a browser or an MPS server holds without counting as a job.
_SERVICE_BYTES = 600 * _MB
# As the kernel names them, in 15 characters at most.
_SERVICES = ("nvidia-cuda-mps", "Xwayland")
# The most memory that is put down to a desktop when no listed process accounts for it. More where one shows.
_UNLISTED_BYTES = 2048 * _MB
_UNLISTED_DESKTOP_BYTES = 4096 * _MB
# From this utilisation on, a little memory is enough for a job. Some is needed: an empty GPU can show 100%.
_BUSY_PERCENT = 50
_BUSY_BYTES = 256 * _MB


@dataclass(frozen=True, slots=True)
class Gpu:
    # Its place in bus order when the home first saw it. With workers it counts on through all nodes.
    index: int
    uuid: str
    name: str = "virtual"
    # With workers: its node, and its number there.
    node: str = ""
    device: int | None = None
    # Why it cannot be used, in words that follow "GPU 2 is".
    fault: str = ""
    # In bytes. 0 where it is not known.
    memory: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    memory_bytes: int
    percent: int


def usage_in(reading: DriverReading, gpu: Gpu) -> Usage | None:
    card = reading.card(gpu.uuid)
    activity = card.activity if card else None
    return Usage(activity.used_bytes, activity.percent) if activity and activity.total_bytes else None


def fault_of(reading: DriverReading, uuid: str) -> str:
    """Return why a card that should be there cannot be used, or "" if it works."""
    if reading.error:
        return f"out of reach (NVIDIA driver: {reading.error})"
    if card := reading.card(uuid):
        return f"lost (NVIDIA driver: {card.fault})" if card.fault else ""
    nameless = next((card for card in reading.cards if not card.uuid), None)
    return f"lost (NVIDIA driver: {nameless.fault})" if nameless else "lost (the driver does not list it)"


def cuda_names(reading: DriverReading, gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """Return the entries of CUDA_VISIBLE_DEVICES that reach these working GPUs, in bus order.

    They are numbers where possible, since DeepSpeed's launcher and others take nothing else. Whether CUDA
    counts a card that the driver lists and cannot reach is not defined, so beside one only UUIDs are safe.
    """
    uuids = [gpu.uuid for gpu in gpus]
    if reading.has_faulty_card:
        return tuple(uuids)
    listed = [card.uuid for card in reading.cards]
    return tuple(str(listed.index(uuid)) for uuid in uuids)


def occupant(activity: Activity) -> str | None:
    """Return who computes on a GPU, in words, or None if nobody does."""
    harmless = harmless_bytes()
    for process in activity.processes:
        held = activity.used_bytes if process.memory_bytes is None else process.memory_bytes
        is_ignored = held < harmless and (process.memory_bytes is not None or activity.total_bytes > 0)
        if process.computes and not is_ignored and _is_job(process, activity):
            return _describe(process.pid)
    unlisted = activity.used_bytes - sum(process.memory_bytes or 0 for process in activity.processes)
    if unlisted > max(_allowance(activity), harmless):
        return f"a process outside this container ({unlisted / 2**30:.1f} GB)"
    return None


def harmless_bytes() -> float:
    setting = os.environ.get("SWEEPFLOW_IGNORE_MB") or "0"
    try:
        return float(setting) * _MB
    except ValueError:
        raise UsageError(f"SWEEPFLOW_IGNORE_MB={setting} is not a number", "give megabytes, as 500") from None


def _is_job(process: GpuProcess, activity: Activity) -> bool:
    """Return whether a process that computes is somebody's work, rather than a part of the machine."""
    if activity.percent >= _BUSY_PERCENT:
        return True
    held = process.memory_bytes
    if held is not None and not _TRIVIAL_BYTES <= held <= _SERVICE_BYTES:
        return held > _SERVICE_BYTES
    if process.draws:
        return False
    if (found := _identify(process.pid)) is None:
        # With neither a name nor a size to go by, the GPU's own figures decide.
        return held is not None
    return not found[1].startswith(_SERVICES)


def _allowance(activity: Activity) -> int:
    """Return how much memory may be in use with no process to show for it."""
    if activity.percent >= _BUSY_PERCENT:
        return _BUSY_BYTES
    has_desktop = activity.has_display or any(process.draws for process in activity.processes)
    return min(_UNLISTED_DESKTOP_BYTES if has_desktop else _UNLISTED_BYTES, activity.total_bytes // 2)


def _describe(pid: int) -> str:
    found = _identify(pid)
    return f"{found[0]}'s {found[1]} (pid {pid})" if found else f"another process (pid {pid})"


def _identify(pid: int) -> tuple[str, str] | None:
    """Return a process's user and name, or None if it cannot be seen from here."""
    import psutil

    try:
        process = psutil.Process(pid)
        return process.username(), process.name()
    except psutil.Error:
        return None
