"""A one-off command's process. It keeps our terminal and our input and output, as if we were not there."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sweepflow.util.children import reap

# They are blocked from the start, and taken one by one, which tells who sent each.
PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_TAKEN = (*PASSED_ON, signal.SIGCHLD)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def block_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)


def next_signal(seconds: float) -> signal.struct_siginfo | None:
    """Wait for a signal. One that we were started to ignore, as by `nohup`, is none."""
    found = signal.sigtimedwait(_TAKEN, seconds)
    return found if found and signal.getsignal(found.si_signo) != signal.SIG_IGN else None


class Process:
    """The running command. We are a subreaper, so all that it starts stays below us."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], keep_open: Sequence[int]) -> None:
        libc = ctypes.CDLL(None)

        def prepare() -> None:
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGHUP, 0, 0, 0)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _TAKEN)

        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        for descriptor in keep_open:
            os.set_inheritable(descriptor, True)
        # What the caller left open stays so, such as the pipe of a `<(...)`.
        self._main = subprocess.Popen(command, env=env, close_fds=False, preexec_fn=prepare)

    @property
    def status(self) -> int | None:
        """Its exit status as a shell gives it, once it has ended."""
        code = self._main.returncode
        return code if code is None or code >= 0 else 128 - code

    def wait(self, seconds: float) -> None:
        """Wait a while, or until a child ends or a signal has been passed on."""
        found = next_signal(seconds)
        # What the terminal sends, as for Ctrl-C, has reached the command too. A hang-up may not have.
        if found and found.si_signo in PASSED_ON and (found.si_code <= 0 or found.si_signo == signal.SIGHUP):
            with suppress(ProcessLookupError):
                os.kill(self._main.pid, found.si_signo)
        reap(self._main)

    def end(self, number: signal.Signals, grace: float) -> None:
        """Stop all that is left, as a job is stopped, and wait until it is gone."""
        if not reap(self._main):
            return
        from sweepflow.guard.stopping import Shutdown
        from sweepflow.processes import descendants

        shutdown = Shutdown(descendants, number, grace)
        while reap(self._main):
            shutdown.advance()
            next_signal(shutdown.pause)
