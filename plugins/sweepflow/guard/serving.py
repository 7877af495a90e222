"""The guard's part in services: finding out when one is ready, and when one that a job uses is lost."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from sweepflow.errors import RecordError
from sweepflow.guard import causes
from sweepflow.guard.causes import Failure
from sweepflow.plan import Endpoint, Service
from sweepflow.store.experiment import Experiment
from sweepflow.util.words import span

_LONGEST_PROBE_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 2.0
_WATCH_SECONDS = 1.0
# A server that has broken takes a while to exit, and its users fail at once.
_DYING_SECONDS = 3.0


class ReadyProbe:
    """Runs a service's `ready` command until it succeeds. It never blocks, so the job's output flows on."""

    def __init__(self, service: Service, cwd: Path, env: Mapping[str, str]) -> None:
        self._service = service
        self._cwd = cwd
        self._env = env
        self._began = self._tried = self._due = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        self._last_status = ""

    def is_ready(self) -> bool:
        now = time.monotonic()
        if self._process is None:
            if now >= self._due:
                self._start()
            return False
        assert self._process.stdout
        status: bytes | None = self._process.stdout.read()
        if status is None and now - self._tried < _LONGEST_PROBE_SECONDS:
            return False
        self.close()
        self._last_status = f"gave exit status {status.decode().strip()}" if status else "did not end"
        self._due = now + min((now - self._began) / 20, _LONGEST_PAUSE_SECONDS)
        return status == b"0\n"

    def failure(self) -> Failure | None:
        """Return the failure once the service's time to get ready is over."""
        if time.monotonic() - self._began <= self._service.timeout:
            return None
        waited, last = span(self._service.timeout), self._last_status or "did not end"
        return Failure(causes.NOT_READY, f"after {waited}, its `ready` command {last}")

    def close(self) -> None:
        """End the command that is running, with whatever it has started."""
        if process := self._process:
            assert process.stdin and process.stdout
            # The shell stays until now, so its number is still the group's.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        self._process = None

    def _start(self) -> None:
        # The status comes through the pipe, since the guard reaps every child alike.
        script = 'bash -o pipefail -c "$0" < /dev/null &> /dev/null; echo $?; read -r'
        self._tried = time.monotonic()
        self._process = subprocess.Popen(
            ["bash", "-c", script, self._service.ready],
            cwd=self._cwd,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        assert self._process.stdout
        os.set_blocking(self._process.stdout.fileno(), False)


class ServiceWatch:
    """Tells a job's guard whether the services that the job was given are still there."""

    def __init__(self, experiment: Experiment, services: Mapping[str, Endpoint]) -> None:
        self._experiment = experiment
        self._services = services
        self._due = 0.0

    def lost(self) -> str | None:
        """Return a service that is gone. It looks only now and then."""
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + _WATCH_SECONDS
        return self._first_lost()

    def lost_soon(self, give_up: Callable[[], bool]) -> str | None:
        """Return a service that is gone, or goes within moments: the likely reason for a job's failure."""
        deadline = time.monotonic() + _DYING_SECONDS
        while not (lost := self._first_lost()) and self._services and time.monotonic() < deadline:
            if give_up():
                break
            time.sleep(_DYING_SECONDS / 30)
        return lost

    def _first_lost(self) -> str | None:
        return next((each.job for each in self._services.values() if self._is_lost(each)), None)

    def _is_lost(self, service: Endpoint) -> bool:
        folder = self._experiment.folder(service.job)
        # What cannot be read now is read again at the next look.
        with suppress(OSError, RecordError):
            last = folder.record().last
            if last is None or last.token != service.token or last.outcome != "running":
                return True
            return folder.exit_status(last.number).exists() or folder.stop_asked(last) is not None
        return False
