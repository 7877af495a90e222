"""Starts, finds and ends the processes of one home's services. Jobs are not among them."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import IO

import psutil

from sweepflow.airflow.services.deployment import pid_file
from sweepflow.airflow.services.settings import Settings, sqlite_url
from sweepflow.guard.environment import SERVICE_VARIABLE
from sweepflow.processes import carrying, end, is_alive, send
from sweepflow.store.files import locked, write_text
from sweepflow.store.home import Home

SUPERVISOR = "supervisor"
GATED = "--gated"
SERVICES = {
    "scheduler": ("scheduler", "--skip-serve-logs"),
    "api-server": ("api-server",),
    "dag-processor": ("dag-processor",),
}


class ServiceProcesses:
    """Manages the services' processes. Each service is a session of its own, marked in its environment."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def starting(self) -> AbstractContextManager[None]:
        """Return the lock for starting a service, so that `up` and the supervisor never both do."""
        return locked(self.home.pids / ".starting")

    def process(self, name: str, mark: str | None = None) -> psutil.Process | None:
        """Return the live process that the pid file names. After a reboot the pid is somebody else's."""
        # An ended child stays in the process table until it is asked for.
        ours = self._started.get(name)
        running = ours.pid if ours and ours.poll() is None else None
        try:
            process = psutil.Process(int(pid_file(self.home, name).read_text()))
            # The environment of a process that has only just started can read as empty.
            marked = process.pid == running or self._is_marked(process, mark or name)
        except (OSError, ValueError, psutil.Error):
            return None
        return process if marked and is_alive(process) else None

    def restart(self, name: str, settings: Settings, *, gated: bool = False) -> None:
        """End what is left of a service, and start it with its output in its log.

        A `gated` one only loads its code, until `open_gates`. It ends if this process ends first.
        """
        self.end(name)
        with self.log(name) as log:
            if name == SUPERVISOR:
                process = self._spawn(name, self.supervisor_command(), self.environment(name, settings), log)
            else:
                process = self.airflow(name, (*SERVICES[name], *[GATED] * gated), settings, log)
        try:
            write_text(pid_file(self.home, name), f"{process.pid}\n")
        except OSError:
            process.kill()
            raise

    def open_gates(self) -> None:
        for gate in (process.stdin for process in self._started.values() if process.stdin):
            with suppress(BrokenPipeError, ValueError), gate:
                gate.write(b"\n")

    def end(self, name: str) -> None:
        """End a service's processes. Asked politely, the scheduler would wait for its tasks."""
        sessions = self._sessions(name)

        def find() -> list[psutil.Process]:
            return list({*self._marked(name), *in_sessions(sessions)})

        found = find()
        if name == "scheduler":
            # Frozen first, so that none of them lives to report the death of another as a failure.
            send(found, signal.SIGSTOP)
            send(found, signal.SIGKILL)
        end(found, find, grace=3)

    def airflow(
        self, name: str, arguments: Sequence[str], settings: Settings, log: IO[bytes] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a command of Airflow's, marked so that `end` finds all its processes by that name."""
        command = [sys.executable, "-P", "-m", "sweepflow.airflow.launcher", *arguments]
        return self._spawn(name, command, self.environment(name, settings), log)

    def supervisor_command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "sweepflow.airflow.services.supervisor"]

    def environment(self, name: str, settings: Settings) -> dict[str, str]:
        env = {**os.environ, **settings.exports(self.home), SERVICE_VARIABLE: self._mark(name)}
        # Without this a process that retitles itself wipes its environment, and our mark with it.
        env["SPT_NOENV"] = "1"
        if name != SUPERVISOR:
            env.pop("NOTIFY_SOCKET", None)
        if not settings.database:
            # The airflow.cfg in place may be that of an earlier release, which waited only 5 s for the lock.
            env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = sqlite_url(self.home)
        if not settings.compose:
            env["AIRFLOW__API__HOST"] = settings.host
        return env | past_the_proxy(env, settings.host)

    def log(self, name: str) -> IO[bytes]:
        self.home.logs.mkdir(exist_ok=True)
        return (self.home.logs / f"{name}.log").open("ab")

    def _spawn(
        self, name: str, command: Sequence[str], env: Mapping[str, str], log: IO[bytes] | None
    ) -> subprocess.Popen[bytes]:
        self._started[name] = subprocess.Popen(
            command,
            env=env,
            cwd=self.home.airflow,
            stdin=subprocess.PIPE if GATED in command else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        return self._started[name]

    def _sessions(self, name: str) -> set[int]:
        """Return the sessions of a service's processes.

        The mark alone misses some: a worker that has run a task hides its environment from all but root.
        """
        ours = self._started.get(name)
        sessions = {ours.pid} if ours and ours.poll() is None else set()
        if name == SUPERVISOR:
            # In the foreground it shares the session of the user's shell.
            return sessions
        sessions |= {_session(process.pid) for process in self._marked(name)}
        for leader in (ours and ours.pid, self._recorded_leader(name)):
            # No new process is given a pid while a session of that number has members.
            if leader and not _is_alive(leader) and any(map(_is_airflows, in_sessions({leader}))):
                sessions.add(leader)
        return sessions - {0, os.getsid(0)}

    def _recorded_leader(self, name: str) -> int | None:
        file = pid_file(self.home, name)
        with suppress(OSError, ValueError):
            if file.stat().st_mtime > psutil.boot_time():
                return int(file.read_text())
        return None

    def _marked(self, name: str) -> list[psutil.Process]:
        return carrying(SERVICE_VARIABLE, self._mark(name), with_children=False)

    def _is_marked(self, process: psutil.Process, name: str) -> bool:
        return process.environ().get(SERVICE_VARIABLE) == self._mark(name)

    def _mark(self, name: str) -> str:
        return f"{name}:{self.home.root}"


def in_sessions(sessions: set[int]) -> list[psutil.Process]:
    """Return the live processes of these sessions."""
    found = []
    for pid in psutil.pids() if sessions else ():
        if _session(pid) in sessions:
            with suppress(psutil.Error):
                found.append(psutil.Process(pid))
    return list(filter(is_alive, found))


def past_the_proxy(env: Mapping[str, str], host: str) -> dict[str, str]:
    """Return the variables that keep tasks' calls to the API server away from the shell's proxy."""
    if not any(env[name] for name in env if name.lower() in ("http_proxy", "all_proxy")):
        return {}
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if exempt.strip() != "*" and host not in exempt.replace(" ", "").split(","):
        exempt = f"{exempt},{host}".lstrip(",")
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return is_alive(psutil.Process(pid))
    return False


def _is_airflows(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "airflow" in " ".join(process.cmdline())
    return False
