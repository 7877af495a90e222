"""Forks a guard for each task that connects. Loading a guard's code is half of what a short job costs.

The connection is the guard's standard input and output. The server knows nothing of jobs, so it can end
at any time, and tasks then start their guards themselves.
"""

import gc
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import traceback
from collections.abc import Callable
from importlib import import_module

from sweepflow.guard.assignment import Assignment
from sweepflow.guard.environment import SERVER_VARIABLE, inheritable
from sweepflow.store.grants import Grants, Heartbeat
from sweepflow.store.records import Record
from sweepflow.util.codec import prepare

# Comes before the exit status, which is the last thing that a forked guard writes.
STATUS_MARK = b"\0"
_LOADED_FIRST = ("sweepflow.guard.stopping", "sweepflow.guard.tracebacks")
_CREDENTIALS = struct.Struct("3i")


def start_server() -> None:
    """Start a server for the tasks that descend from this process. It ends when this process does."""
    name = f"sweepflow-guards-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [sys.executable, "-P", "-m", "sweepflow.guard", "--serve", str(os.getpid())],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            env=inheritable(os.environ),
            cwd="/",
            start_new_session=True,
        )
    os.environ[SERVER_VARIABLE] = name


def peer_user(connection: socket.socket) -> int:
    """Return the user at the other end. Any user can reach a socket that has no file."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[1])


def serve(parent: int, guard: Callable[[], int]) -> None:
    """Serve the socket on standard input for as long as the parent lives."""
    for module in _LOADED_FIRST:
        import_module(module)
    prepare(Assignment, Grants, Heartbeat, Record)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as listener:
        while os.getppid() == parent:
            if not select.select([listener], [], [], 1.0)[0]:
                continue
            with listener.accept()[0] as connection:
                if peer_user(connection) == os.geteuid() and not os.fork():
                    listener.close()
                    _become_guard(connection, guard)


def _become_guard(connection: socket.socket, guard: Callable[[], int]) -> None:
    status = 1
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in (0, 1, 2):
            os.dup2(connection.fileno(), descriptor)
        connection.close()
        os.write(1, b"%d\n" % os.getpid())
        status = guard()
    except Exception:  # noqa: BLE001
        # As the interpreter would, had it been started for this guard.
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            os.write(1, STATUS_MARK + b"%d" % status)
        finally:
            os._exit(status)
