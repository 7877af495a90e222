"""Runs one command: waits for its turn, guards it, and gives its GPUs back."""

import math
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweepflow.errors import RecordError, UsageError
from sweepflow.guard import frameworks
from sweepflow.guard.environment import cuda_variables
from sweepflow.guard.monitoring import Meter
from sweepflow.guard.packages import PythonFinder
from sweepflow.guard.shares import ShareWatch
from sweepflow.oneoff.process import PASSED_ON, Process, block_signals, next_signal
from sweepflow.oneoff.waiting import Place
from sweepflow.plan import Resources
from sweepflow.resources import driver
from sweepflow.resources.inventory import Machine
from sweepflow.resources.leases import TOKEN_VARIABLE, Lease
from sweepflow.state.room import shortage
from sweepflow.store.files import try_lock
from sweepflow.store.home import Home
from sweepflow.store.loans import lent_gpus
from sweepflow.store.oneoffs import OneOff, OneOffFiles
from sweepflow.util.words import clock, span

# As `timeout` and a shell have them.
TIMED_OUT = 124
CANNOT_RUN = 126
NOT_FOUND = 127

_GRACE_SECONDS = 30.0
_TICK_SECONDS = 0.05
_WATCH_SECONDS = 0.25
_ROUND_SECONDS = 1.0
_OUTLOOK_SECONDS = 5.0
# Rest this many times as long as a decision took: many commands may be waiting.
_REST_FACTOR = 20
# How long before it ends a shell warns, and at most this part of the time.
_WARNING_SECONDS = 300.0
_WARNING_PART = 0.25
_INSIDE = "this command was started inside a `shell`, an `exec` or a job"


@dataclass(frozen=True)
class Request:
    """What `exec` or `shell` was asked for. Lengths are seconds, and 0 is no limit."""

    command: Sequence[str]
    asked: Resources
    limit: float = 0.0
    # Set for a shell, which ends when its GPUs have been idle for this long.
    idle: float | None = None
    detach: bool = False


def run(home: Home, find_machine: Callable[[], Machine], request: Request) -> int:
    """Return the command's exit status, or 0 at once for a detached one."""
    _require_room(request.asked, find_machine())
    if not shutil.which(program := request.command[0]):
        is_there = "/" in program and Path(program).exists()
        hint = "; for a pipeline, use bash -c '...'" if " " in program else ""
        _say(f"{program}: {'cannot be run' if is_there else 'command not found'}{hint}")
        return CANNOT_RUN if is_there else NOT_FOUND
    files = OneOffFiles(home, f"{'exec' if request.idle is None else 'shell'}-{os.urandom(3).hex()}")
    block_signals()
    # Held until this process ends, or the detached one.
    try_lock(files.lock)
    record = OneOff(
        files.id,
        tuple(request.command),
        str(Path.cwd()),
        request.asked,
        time.time(),
        os.getpid(),
        request.limit,
    )
    if request.detach and (pid := _detach(files.log)):
        files.save(replace(record, pid=pid))
        os.kill(pid, signal.SIGUSR1)
        print(files.id)
        _say(f"`sweepflow logs {files.id}` shows its output, and `sweepflow cancel {files.id}` stops it")
        if TOKEN_VARIABLE in os.environ:
            _say(f"{_INSIDE}, and is stopped when that ends")
        return 0
    return _Guard(files, replace(record, pid=os.getpid()), request, find_machine).run()


def _require_room(asked: Resources, machine: Machine) -> None:
    if asked.gpus and machine.kind == "fallback":
        raise UsageError("this machine has no GPU", "set SWEEPFLOW_GPUS=virtual:8 to try it on virtual ones")
    if not machine.is_uncounted and (lack := shortage([asked], machine)):
        raise UsageError(f"the command {lack}")


def _detach(log: Path) -> int:
    """Fork. Return the child's pid, or 0 in the child, once the parent has signalled that it is on record."""
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    driver.close()
    if pid := os.fork():
        return pid
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.sigtimedwait([signal.SIGUSR1], _GRACE_SECONDS)
    return 0


def _say(message: str) -> None:
    """Write a line of our own. A terminal may be raw by now, or gone."""
    with suppress(OSError):
        print(
            f"sweepflow: {message}", end="\r\n" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True
        )


class _Guard:
    def __init__(
        self, files: OneOffFiles, record: OneOff, request: Request, find_machine: Callable[[], Machine]
    ) -> None:
        self._files = files
        self._record = record
        self._request = request
        self._token = os.urandom(8).hex()
        self._place = Place(files.home, find_machine, record, self._token)
        self._warned: set[tuple[str, float]] = set()

    def run(self) -> int:
        status = CANNOT_RUN
        self._files.save(self._record)
        try:
            lease = self._wait()
            status = self._run_on(lease) if isinstance(lease, Lease) else 128 + lease
        finally:
            self._place.leave()
            self._update(ended=time.time(), exit_code=status, reason="")
            self._files.lock.unlink(missing_ok=True)
        return status

    def _wait(self) -> Lease | int:
        """Return the lease, or the number of the signal that ended the wait."""
        told = -math.inf
        cost = time.thread_time()
        while not (lease := self._place.try_to_start()):
            began = time.monotonic()
            if began - told >= _OUTLOOK_SECONDS:
                self._tell_why()
                told = began
            rest = min((time.thread_time() - cost) * _REST_FACTOR, _ROUND_SECONDS)
            while time.monotonic() - began < _ROUND_SECONDS:
                if (found := next_signal(_TICK_SECONDS)) and found.si_signo in PASSED_ON:
                    return found.si_signo
                if time.monotonic() - began >= rest and self._place.has_news():
                    break
            cost = time.thread_time()
        if self._record.reason:
            _say(f"starting, after {span(time.time() - self._record.queued)}")
        return lease

    def _tell_why(self) -> None:
        reason, start = self._place.outlook()
        before, now = self._record.expected_start, time.time()
        has_moved = not before or not start or abs(start - before) > max((start - now) / 4, 60)
        if not self._record.reason or (has_moved and (start, reason) != (before, self._record.reason)):
            _say(reason + (f"; should start about {clock(start, now)}" if start else ""))
        if not self._record.reason and TOKEN_VARIABLE in os.environ:
            _say(f"{_INSIDE}, and waits for other GPUs than that one's; to use those, run it without `exec`")
        self._update(reason=reason, expected_start=start)

    def _run_on(self, lease: Lease) -> int:
        try:
            driver.close()
            try:
                process = Process(self._request.command, self._env(lease), lease.descriptors)
            except OSError as error:
                _say(f"{self._request.command[0]}: {error.strerror}")
                return CANNOT_RUN
            gpus = tuple(gpu.index for gpu in lease.gpus)
            self._update(started=time.time(), gpus=gpus, share=lease.share, reason="", expected_start=None)
            try:
                why = self._watch(process, lease)
                if why:
                    _say(f"stopping the {'command' if self._request.idle is None else 'shell'}: {why}")
            finally:
                # An interactive shell ignores SIGTERM.
                process.end(signal.SIGTERM if self._request.idle is None else signal.SIGHUP, _GRACE_SECONDS)
            return TIMED_OUT if why else process.status or 0
        finally:
            lease.give_back()

    def _env(self, lease: Lease) -> dict[str, str]:
        leases = self._place.leases
        env = {
            **os.environ,
            **cuda_variables(leases.machine, leases.home, lease),
            TOKEN_VARIABLE: self._token,
        }
        env.pop(frameworks.SHARE_VARIABLE, None)
        if lease.share:
            env |= frameworks.share_variables(lease, env)
        # In a shell, any Python may follow.
        if lease.share and self._request.idle is None:
            python = PythonFinder(" ".join(self._request.command), Path.cwd(), env).python
            env |= frameworks.torch_variables(lease, env, python.packages.get("torch", "") if python else "")
        return env

    def _watch(self, process: Process, lease: Lease) -> str:
        """Wait for the command to end. Return why it must be stopped, or ""."""
        leases, request = self._place.leases, self._request
        meter = Meter(lease.gpus if leases.machine.kind == "real" else (), is_shared=bool(lease.share))
        share = ShareWatch.of(leases, lease, self._token)
        began = kept = time.monotonic()
        while process.status is None:
            sample = meter.sample() if share or request.idle else None
            if share and sample and (outgrown := share.check(sample)):
                return f"{outgrown.detail.partition(', and')[0]}, and left its neighbours too little"
            if self._is_over("its time is up", began, request.limit):
                return f"its time limit of {span(request.limit)} is over"
            if lease.gpus and self._is_over("its GPUs stay idle", meter.last_busy, request.idle or 0):
                return f"its GPUs have been idle for {span(request.idle or 0)}"
            if time.monotonic() - kept >= _ROUND_SECONDS:
                kept = time.monotonic()
                self._place.keep()
                with suppress(OSError):
                    os.utime(self._files.record_file)
                if self._is_lent(lease):
                    return "its GPU was lent with --now"
            process.wait(_WATCH_SECONDS)
        return ""

    def _is_lent(self, lease: Lease) -> bool:
        with suppress(OSError, RecordError):
            uuids = {gpu.uuid for gpu in lease.gpus}
            return any(each.now and each.uuid in uuids for each in lent_gpus(self._files.home))
        return False

    def _is_over(self, condition: str, since: float, seconds: float) -> bool:
        """Return whether that many seconds have passed. A shell is warned once before."""
        left = since + seconds - time.monotonic()
        is_near = 0 < left < min(_WARNING_SECONDS, seconds * _WARNING_PART)
        if is_near and self._request.idle is not None and (condition, since) not in self._warned:
            self._warned.add((condition, since))
            _say(f"this shell ends in {span(left)}, {'when' if 'time' in condition else 'if'} {condition}")
        return bool(seconds) and left <= 0

    def _update(self, **changes: Any) -> None:
        """Bring the record up to date. A command that runs is not stopped for a full disk."""
        self._record = replace(self._record, **changes)
        with suppress(OSError):
            self._files.save(self._record)
