"""Reads the NVIDIA driver within a time limit.

A process that loads NVML keeps that library and its first view of the cards for life, and a call to a broken
card may never return, even on SIGKILL. So `read` leaves the calls to a child process, which is replaced
often. A guard takes every child for a part of its job, and uses `read_here`.
"""

import ctypes
import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sweepflow.errors import UsageError
from sweepflow.resources.readings import DriverReading
from sweepflow.util.codec import decode

_TIMEOUT_SECONDS = 15
_LONGEST_TIMEOUT = 3600
# A probe gives up on a call after this many time limits, so that a fresh one can try.
_HUNG_AFTER = 4
_PROBE_LIFE_SECONDS = 30.0
# A failure stands this long, so that a busy caller does not start one probe after another.
_RETRY_SECONDS = 1.0
_NO_LIBRARY = DriverReading(error="NVML Shared Library Not Found", missing="library")

PCI_DEVICES = Path("/sys/bus/pci/devices")
CONTROL_DEVICE = Path("/dev/nvidiactl")
_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
# Kernel modules that have a card for other ends than CUDA on this machine.
_OTHER_MODULES = ("nouveau", "vfio-pci", "pci-stub")


def read(uuids: Collection[str] = ()) -> DriverReading:
    """Return the cards, with the activity of those in `uuids`. Only the first call waits on a hang."""
    return _reader.read(uuids) if _has_library() else _NO_LIBRARY


def read_here(uuids: Collection[str] = ()) -> DriverReading:
    """Return the same as `read`, from a thread of this process."""
    return _reader.read_here(uuids) if _has_library() else _NO_LIBRARY


def reset() -> None:
    """Forget the probe and its last failure. A forked child must not share its parent's."""
    global _reader
    _reader = _Reader()


def close() -> None:
    """End the probe, which a guard would take for a part of its job. The next `read` starts another."""
    _reader.close()


def timeout_seconds() -> int:
    setting = os.environ.get("SWEEPFLOW_DRIVER_TIMEOUT") or str(_TIMEOUT_SECONDS)
    if not setting.isdecimal() or not 1 <= int(setting) <= _LONGEST_TIMEOUT:
        raise UsageError(
            f"SWEEPFLOW_DRIVER_TIMEOUT={setting} is not understood",
            f"give whole seconds, from 1 to {_LONGEST_TIMEOUT}",
        )
    return int(setting)


class _Probe:
    """One child process that runs `sweepflow.resources.probe`."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.owes_answer = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweepflow.resources.probe", str(_HUNG_AFTER * timeout_seconds())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def ask(self, uuids: Collection[str]) -> DriverReading:
        self.send(uuids)
        return self.receive(timeout_seconds())

    def send(self, uuids: Collection[str]) -> None:
        assert self._process.stdin
        self.owes_answer = True
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), json.dumps(list(uuids)).encode() + b"\n")

    def receive(self, seconds: float) -> DriverReading:
        """Return its answer. Raises TimeoutError if there is none in time, and EOFError if it has ended."""
        assert self._process.stdout
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        if not poller.poll(seconds * 1000):
            raise TimeoutError
        self.owes_answer = False
        try:
            return decode(DriverReading, json.loads(self._process.stdout.readline()))
        except ValueError:
            raise EOFError from None

    def close(self) -> None:
        """End it without waiting, since a process in the driver's hands may never go."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        self._process.stdout.close()
        self._process.kill()


class _Reader:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._probe: _Probe | None = None
        self._thread: threading.Thread | None = None
        self._failure: DriverReading | None = None
        self._failed_at = 0.0

    def close(self) -> None:
        with self._lock:
            if self._probe:
                self._probe.close()
            self._probe = None

    def read(self, uuids: Collection[str]) -> DriverReading:
        with self._lock:
            if self._failure and time.monotonic() - self._failed_at < _RETRY_SECONDS:
                return self._failure
            try:
                reading = self._ask(uuids)
            except TimeoutError:
                reading = _no_answer()
            except EOFError:
                reading = DriverReading(error="the process that asked it crashed")
            except OSError as error:
                reading = DriverReading(error=f"no process could be started to ask it ({error.strerror})")
            self._failure = reading if reading.error else None
            self._failed_at = time.monotonic()
            return reading

    def read_here(self, uuids: Collection[str]) -> DriverReading:
        from sweepflow.resources import probe

        with self._lock:
            if self._thread and self._thread.is_alive():
                return _no_answer()
            answers: list[DriverReading] = []
            self._thread = threading.Thread(target=lambda: answers.append(probe.read(uuids)), daemon=True)
            self._thread.start()
            self._thread.join(timeout_seconds())
            return _no_answer() if self._thread.is_alive() or not answers else answers[0]

    def _ask(self, uuids: Collection[str]) -> DriverReading:
        old = self._probe
        if old and old.owes_answer:
            try:
                old.receive(0)
            except EOFError:
                # It has given up. Another tries, and nobody waits for that one.
                self._probe = _Probe()
                self._probe.send(())
                old.close()
                raise TimeoutError from None
        if old and time.monotonic() - old.started < _PROBE_LIFE_SECONDS:
            with suppress(EOFError):
                return old.ask(uuids)
        self._probe = None
        try:
            self._probe = _Probe()
            return self._probe.ask(uuids)
        finally:
            # Only now: without persistence mode, cards that nobody has open take seconds to start again.
            if old:
                old.close()


def _no_answer() -> DriverReading:
    return DriverReading(error=f"no answer within {timeout_seconds()} s")


def _has_library() -> bool:
    """Return whether NVML is installed. This spares a machine with no GPU the probe and the binding."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


_reader = _Reader()
os.register_at_fork(after_in_child=reset)


def has_nvidia_card() -> bool:
    return CONTROL_DEVICE.exists() or bool(list(_modules()))


def expects_driver(reading: DriverReading) -> bool:
    """Return whether a driver that lists no card is broken, rather than having no card to list."""
    if reading.error and not reading.missing:
        return True
    modules = set(_modules()).difference(_OTHER_MODULES)
    if not CONTROL_DEVICE.exists() and reading.missing == "library":
        # A container that was given no GPU still sees its host's bus.
        modules.discard("nvidia")
    return bool(modules)


def _modules() -> Iterator[str]:
    """Yield the kernel module of each NVIDIA GPU on the PCI bus, or "" for one that has none."""
    for device in PCI_DEVICES.glob("*"):
        with suppress(OSError):
            is_nvidia = (device / "vendor").read_text().strip() == _NVIDIA
            if is_nvidia and (device / "class").read_text().startswith(_DISPLAY_CLASS):
                module = device / "driver"
                yield module.readlink().name if module.is_symlink() else ""
