"""A task's side of a guard: getting one, handing it an assignment, and hearing how it ended."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress

import psutil

from sweepflow.guard.assignment import Assignment
from sweepflow.guard.environment import SERVER_VARIABLE, inheritable
from sweepflow.guard.server import STATUS_MARK, peer_user
from sweepflow.processes import send
from sweepflow.util.codec import encode

# A server that takes longer than this to fork is frozen.
_FORK_SECONDS = 20.0


class GuardProcess:
    """A guard that has loaded its code and waits for an assignment."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._said = b""
        # Its exit status, once it has ended. Negative if it was killed.
        self.status = 0
        # The server's environment is the scheduler's, and a guard's must not hold a secret.
        forked = None if any(name in os.environ for name in secrets) else _from_the_server()
        self._channel, self._process = forked or self._start(secrets)

    def assign(self, assignment: Assignment) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(json.dumps(encode(assignment)).encode())
            self._channel.shutdown(socket.SHUT_WR)

    def last_words(self, seconds: float | None) -> str | None:
        """Return what the guard said, or None if it has not ended within that time."""
        while self._channel.fileno() >= 0:
            if not select.select([self._channel], [], [], seconds)[0]:
                return None
            data = b""
            with suppress(ConnectionError):
                data = self._channel.recv(65_536)
            self._said += data
            if not data:
                self._channel.close()
        said, mark, status = self._said.partition(STATUS_MARK)
        self.status = self._child.wait() if self._child else int(status) if mark else -signal.SIGKILL
        return said.decode(errors="replace").strip()

    def terminate(self) -> None:
        send([self._process], signal.SIGTERM)

    def dismiss(self) -> None:
        """End a guard that has no assignment."""
        send([self._process], signal.SIGKILL)
        self.last_words(None)

    def _start(self, secrets: Collection[str]) -> tuple[socket.socket, psutil.Process]:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "sweepflow.guard"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.STDOUT,
                env=inheritable(os.environ, secrets),
                cwd="/",
                start_new_session=True,
            )
        return ours, psutil.Process(self._child.pid)


def _from_the_server() -> tuple[socket.socket, psutil.Process] | None:
    if not (name := os.environ.get(SERVER_VARIABLE)):
        return None
    channel = socket.socket(socket.AF_UNIX)
    with suppress(OSError, ValueError, psutil.Error):
        channel.settimeout(_FORK_SECONDS)
        channel.connect(f"\0{name}")
        if peer_user(channel) == os.geteuid():
            process = psutil.Process(int(channel.recv(32)))
            channel.settimeout(None)
            return channel, process
    channel.close()
    return None
