"""Starting and stopping the embedded Airflow's processes. Jobs are not among them, and outlive both."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path

import psutil

from sweepflow.catalog.listing import listing_of
from sweepflow.embedded.rest import Api, wait_until
from sweepflow.embedded.settings import Settings, configure, is_free, sqlite_url, stored_settings
from sweepflow.errors import ServiceError, UsageError
from sweepflow.gpus.machine import find_machine, gpu_setting
from sweepflow.guard.environment import SERVICE_VARIABLE
from sweepflow.processes import carrying, end, is_alive, send
from sweepflow.store.activity import active_runs
from sweepflow.store.files import locked, write_text
from sweepflow.store.grants import Desk
from sweepflow.store.home import Home
from sweepflow.store.logs import last_lines

SERVICES = {
    "scheduler": ("scheduler", "--skip-serve-logs"),
    "api-server": ("api-server",),
    "dag-processor": ("dag-processor",),
}
_START_SECONDS = 300
_LOCK_SECONDS = 120


class Services:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._borrowed = home.pids / ".borrowed"

    def exclusively(self) -> AbstractContextManager[None]:
        """Held while starting, stopping or triggering, so that two commands at once do not cross."""
        return locked(self.home.pids / ".lock")

    def alive(self) -> list[str]:
        return [name for name in SERVICES if self._is_alive(name)]

    def settings(self) -> Settings | None:
        """Those of the Airflow that is up, if any part of it is."""
        return stored_settings(self.home) if self.alive() else None

    def prepare(self, say: Callable[[str], None], port: int | None = None) -> Settings:
        """Make the home ready for Airflow's commands."""
        if settings := self.settings():
            _check_same(settings, port)
            return settings
        if port and not is_free(port):
            raise UsageError(f"port {port} is in use", "choose another, or leave --port out")
        self._end_all()
        settings = configure(self.home, port)
        self._migrate(settings, say)
        return settings

    def start(self, say: Callable[[str], None], port: int | None = None) -> Settings:
        """Start whatever is not running, and take up any run that was going."""
        if not self.alive() and not self._pid_file("scheduler").exists():
            write_text(self._borrowed, "", durable=False)
        settings = self.prepare(say, port)
        missing = [name for name in SERVICES if name not in self.alive()]
        if not missing:
            return settings
        say(
            "Starting Airflow"
            if len(missing) == len(SERVICES)
            else f"Starting Airflow's {', '.join(missing)}"
        )
        interrupted = active_runs(self.home)
        for name in missing:
            self._end(name)
            self._spawn(name, settings)
        api = Api(settings)
        wait_until(
            lambda: self._is_ready(api), _START_SECONDS, f"Airflow did not start; see {self.home.logs}"
        )
        for experiment, run in interrupted:
            listing = listing_of(self.home, experiment.name)
            if listing and listing.shown and api.run_state(experiment.name, run.id) is None:
                say(f"Airflow has no record of {experiment.name}'s run, so it is triggered again")
                api.await_dag(experiment.name, None)
                api.trigger(experiment.name, run.id, {})
        return settings

    def revive(self, say: Callable[[str], None]) -> bool:
        """Restart whatever has died. False if somebody said `down`."""
        if len(self.alive()) == len(SERVICES):
            return True
        with self.exclusively():
            if wanted := self._pid_file("scheduler").exists():
                self.start(say)
        return wanted

    def is_borrowed(self) -> bool:
        """Whether it was started for a run, and not by `up`."""
        return self._borrowed.exists()

    def keep_up(self) -> None:
        self._borrowed.unlink(missing_ok=True)

    def stop(self) -> None:
        self._end_all()
        self.keep_up()
        for name in (*SERVICES, "dispatcher"):
            self._pid_file(name).unlink(missing_ok=True)
        Desk(self.home).stop_beating()

    def _is_ready(self, api: Api) -> bool:
        for name in SERVICES:
            if not self._is_alive(name):
                tail = "\n".join(last_lines(self.home.logs / f"{name}.log", 15))
                raise ServiceError(f"Airflow's {name} ended as it started:\n{tail}")
        dispatcher = self._process("dispatcher", mark="scheduler")
        return dispatcher is not None and api.is_ready()

    def _migrate(self, settings: Settings, say: Callable[[str], None]) -> None:
        note, current = self.home.airflow / "migrated", version("apache-airflow")
        database = self.home.airflow / "airflow.db"
        if not settings.database and database.exists() and note.exists() and note.read_text() == current:
            return
        say("Preparing Airflow's database")
        note.unlink(missing_ok=True)
        for leftover in () if database.exists() else self.home.airflow.glob("airflow.db-*"):
            leftover.unlink()
        if self._airflow("migrate", ("db", "migrate"), settings).wait():
            tail = "\n".join(last_lines(self.home.logs / "migrate.log", 15))
            raise ServiceError(f"Airflow's database could not be prepared:\n{tail}")
        write_text(note, current)

    def _spawn(self, name: str, settings: Settings) -> None:
        write_text(self._pid_file(name), f"{self._airflow(name, SERVICES[name], settings).pid}\n")

    def _airflow(self, name: str, arguments: tuple[str, ...], settings: Settings) -> subprocess.Popen[bytes]:
        # Without SPT_NOENV a process that retitles itself wipes its environment, and our mark with it.
        own_env = {SERVICE_VARIABLE: self._mark(name), "SPT_NOENV": "1"}
        if name != "api-server" and not settings.database:
            # These die on a locked SQLite file, and by default wait only 5 s for it. The API server keeps
            # that default: it answers 500 and is asked again, and giving up early frees the lock.
            own_env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = (
                f"{sqlite_url(self.home)}?timeout={_LOCK_SECONDS}"
            )
        self.home.logs.mkdir(exist_ok=True)
        with (self.home.logs / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "airflow", *arguments],
                env={**os.environ, **settings.exports(self.home), **own_env},
                cwd=self.home.airflow,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _end_all(self) -> None:
        for name in (*SERVICES, "migrate"):
            self._end(name)

    def _end(self, name: str) -> None:
        """Asked politely, the scheduler would wait for its tasks, and each task would stop its job."""

        def find() -> list[psutil.Process]:
            return carrying(SERVICE_VARIABLE, self._mark(name), with_children=False)

        found = find()
        if name == "scheduler":
            # Frozen first, so that none of them lives to report the death of another as a failure.
            send(found, signal.SIGSTOP)
            send(found, signal.SIGKILL)
        end(found, find, grace=3)

    def _is_alive(self, name: str) -> bool:
        return self._process(name, mark=name) is not None

    def _process(self, name: str, mark: str) -> psutil.Process | None:
        """By its mark too, since after a reboot the pid is somebody else's."""
        try:
            process = psutil.Process(int(self._pid_file(name).read_text()))
            ours = process.environ().get(SERVICE_VARIABLE) == self._mark(mark)
        except (OSError, ValueError, psutil.Error):
            return None
        return process if ours and is_alive(process) else None

    def _pid_file(self, name: str) -> Path:
        return self.home.pids / f"{name}.pid"

    def _mark(self, name: str) -> str:
        return f"{name}:{self.home.root}"


def _check_same(settings: Settings, port: int | None) -> None:
    fix = "`sweepflow down` first (jobs go on meanwhile), or use another SWEEPFLOW_HOME"
    if port and port != settings.port:
        raise UsageError(f"Airflow is already up on port {settings.port}", fix)
    if os.environ.get("SWEEPFLOW_GPUS") and find_machine().gpus != find_machine(settings.gpus).gpus:
        raise UsageError(f"Airflow is up with SWEEPFLOW_GPUS={settings.gpus}, not {gpu_setting()}", fix)
