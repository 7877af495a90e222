"""A command's whole process tree. The guard is a subreaper, so not even `setsid` gets a child out of it."""

import ctypes
import fcntl
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path

from sweepflow.guard.priority import SessionPriority
from sweepflow.resources.cgroups import MemoryGroup
from sweepflow.util.children import reap

_PR_SET_CHILD_SUBREAPER = 36
_PIPE_BYTES = 1 << 20
# Reading less often lets a chatty job fill the pipe without waking us for each line.
_GATHER_SECONDS = 0.005
_TICK_SECONDS = 0.25
_STOPPING = "sweepflow.guard.stopping"
_PRELOAD_SECONDS = 2.0
_IMPORT_SECONDS = 60.0
# Helpers such as `tee` and log uploaders end by themselves just after the command.
_LINGER_SECONDS = 2.0


def witnessed(command: Sequence[str], note: Path) -> list[str]:
    """Wrap the command in a shell that writes its exit status to `note`, in case the guard is killed.

    A stop suspends this shell before it signals the job, and ends it before it can write. So a job that was
    stopped is never taken for finished.
    """
    script = '"$@"; status=$?; echo $status 2> /dev/null > "$0"; exit $status'
    return ["bash", "-c", script, str(note), *command]


class Signals:
    """Catches the signals that the guard itself gets, so that none of them ends it.

    SIGTERM, SIGINT, SIGHUP and SIGQUIT interrupt the job. SIGUSR1 and SIGUSR2 are passed on to it.
    """

    def __init__(self) -> None:
        self.terminated = False
        # The signal that set `terminated`, and what it puts in place of the job's `stop_signal` and `grace`.
        self.received: signal.Signals | None = None
        self.stop_with: signal.Signals | None = None
        self.grace: float | None = None
        self.to_pass_on: list[signal.Signals] = []
        self.wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            self.stop_on(number)
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            self.pass_on(number)
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def stop_on(
        self, number: signal.Signals, *, send: signal.Signals | None = None, grace: float | None = None
    ) -> None:
        """Have this signal interrupt the job, with `send` and `grace` in place of the job's own settings."""

        def note(*_: object) -> None:
            if not self.terminated:
                self.received = number
                self.stop_with = send
                self.grace = grace
                self.terminated = True

        signal.signal(number, note)

    def pass_on(self, number: signal.Signals) -> None:
        """Have this signal passed on to the training processes, without stopping the job."""
        signal.signal(number, lambda *_: self.to_pass_on.append(number))


class Tree:
    """A running command with all of its descendants. Copies their output, and stops them."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        keep_open: Sequence[int],
        signals: Signals,
        sinks: Sequence[Callable[[bytes], object]],
        stop_signal: signal.Signals,
        grace: float,
        nice: int,
        group: MemoryGroup | None = None,
    ) -> None:
        """Start the command. Nothing has run if this raises.

        `sinks`: one for all output, or one for standard output and one for standard error.
        """
        self._signals = signals
        self._stop_signal = stop_signal
        self.grace = grace
        pipes = [_pipe() for _ in sinks]
        self._sinks = {reader: sink for (reader, _), sink in zip(pipes, sinks, strict=True)}
        self._open = set(self._sinks)
        try:
            self._main = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=pipes[0][1],
                stderr=pipes[-1][1],
                # With the reading ends too, printing does not kill a job whose guard was killed.
                pass_fds=(*keep_open, *self._sinks),
                start_new_session=True,
                preexec_fn=partial(_confine, nice, group) if nice or group else None,
            )
        except BaseException:
            self._close_pipes()
            raise
        finally:
            for _, writer in pipes:
                os.close(writer)
        self._priority = SessionPriority(self._main.pid, nice)

    @property
    def status(self) -> int | None:
        """The command's exit status once it has ended. Negative for a signal."""
        return self._main.returncode

    def wait(self, should_stop: Callable[[], bool]) -> None:
        """Copy the output until the command has ended or is to be stopped."""
        began = time.monotonic()
        looked = -math.inf
        while reap(self._main) and self.status is None:
            if time.monotonic() - looked >= _TICK_SECONDS or self._signals.terminated:
                looked = time.monotonic()
                if should_stop():
                    return
                # Both import from a file server that may be away. The next tick tries again.
                with suppress(OSError, ImportError):
                    if looked - began > _PRELOAD_SECONDS:
                        # Not only at the stop: by then an upgrade may have replaced the file.
                        import_module(_STOPPING)
                    self._priority.update()
            self._pass_on_signals()
            self._pump(_TICK_SECONDS)

    def left_running(self) -> list[str]:
        """Return the commands that go on in the background, once the command itself has ended."""
        deadline = time.monotonic() + _LINGER_SECONDS
        while reap(self._main):
            if time.monotonic() >= deadline:
                self._load_stopping()
                from sweepflow.guard.stopping import programs_left

                return programs_left()
            self._pump(_TICK_SECONDS)
        return []

    def end(self) -> None:
        """Stop what is left. Whatever goes wrong, every process is gone before this returns or raises."""
        try:
            if reap(self._main):
                self._stop()
        finally:
            self._kill()
            for pipe in self._sinks:
                while self._read(pipe):
                    pass
            self._close_pipes()

    def _stop(self) -> None:
        self._load_stopping()
        from sweepflow.guard.stopping import Shutdown
        from sweepflow.processes import descendants

        signals = self._signals
        grace = self.grace if signals.grace is None else signals.grace
        shutdown = Shutdown(descendants, signals.stop_with or self._stop_signal, grace)
        self._priority.restore()
        while reap(self._main):
            self._priority.update()
            self._pass_on_signals()
            shutdown.advance()
            self._pump(shutdown.pause)

    def _load_stopping(self) -> None:
        """Import it, waiting out storage errors. It is left out at first, since psutil slows a start."""
        deadline = time.monotonic() + _IMPORT_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError, ImportError):
                import_module(_STOPPING)
                return
            self._pump(_TICK_SECONDS)
            invalidate_caches()

    def _pass_on_signals(self) -> None:
        while self._signals.to_pass_on:
            self._load_stopping()
            from sweepflow.guard.stopping import pass_on
            from sweepflow.processes import descendants

            pass_on(descendants(), self._signals.to_pass_on.pop(0))

    def _kill(self) -> None:
        """Kill our children until there are none, with nothing that needs an import. Orphans become ours."""
        while reap(self._main):
            for folder in Path("/proc").glob("[0-9]*"):
                with suppress(OSError, IndexError):
                    if int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(folder.name), signal.SIGKILL)
            time.sleep(_GATHER_SECONDS)

    def _close_pipes(self) -> None:
        for pipe in self._sinks:
            os.close(pipe)

    def _pump(self, seconds: float) -> None:
        wakeup = self._signals.wakeup
        ready = select.select([wakeup, *self._open], [], [], seconds)[0]
        if 0 < sum(self._read(pipe) for pipe in ready if pipe != wakeup) < 32_768:
            ready = select.select([wakeup], [], [], _GATHER_SECONDS)[0]
        if wakeup in ready:
            os.read(wakeup, 4096)

    def _read(self, pipe: int) -> int:
        try:
            data = os.read(pipe, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._sinks[pipe](data)
        else:
            self._open.discard(pipe)
        return len(data)


def _pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    os.set_blocking(reader, False)
    return reader, writer


def _confine(nice: int, group: MemoryGroup | None) -> None:
    if group:
        group.enter()
    with suppress(OSError):
        os.nice(nice)
