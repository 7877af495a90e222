"""Starting and stopping the embedded Airflow's processes. Jobs are not among them, and outlive both."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import IO

import psutil

from sweepflow.catalog.listing import listing_of
from sweepflow.embedded.rest import Api, wait_until
from sweepflow.embedded.settings import Settings, configure, sqlite_url, stored_settings
from sweepflow.embedded.tenancy import (
    container_lock,
    has_dispatcher,
    pid_file,
    served_by_compose,
    served_by_own,
    tenant_of,
)
from sweepflow.errors import ServiceError, UsageError
from sweepflow.gpus.machine import find_machine, gpu_setting
from sweepflow.guard.environment import SERVICE_VARIABLE
from sweepflow.processes import carrying, end, is_alive, send
from sweepflow.store.activity import active_runs
from sweepflow.store.files import is_locked, locked, write_text
from sweepflow.store.grants import Desk
from sweepflow.store.home import Home
from sweepflow.store.logs import last_lines

SERVICES = {
    "scheduler": ("scheduler", "--skip-serve-logs"),
    "api-server": ("api-server",),
    "dag-processor": ("dag-processor",),
}
# Set in every container of docker-compose.yaml.
CONTAINER_VARIABLE = "SWEEPFLOW_COMPOSE"
_START_SECONDS = 300
_LOCK_SECONDS = 120


class Services:
    """Where Compose serves the home they are only waited for, and where another Airflow does, refused."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._borrowed = home.pids / ".borrowed"

    def exclusively(self) -> AbstractContextManager[None]:
        """Held while starting, stopping or triggering, so that two commands at once do not cross."""
        return locked(self.home.pids / ".lock")

    def alive(self) -> list[str]:
        match tenant_of(self.home):
            case "compose":
                return [name for name in SERVICES if is_locked(container_lock(self.home, name))]
            case "own":
                return ["scheduler"] if has_dispatcher(self.home) else []
        return [name for name in SERVICES if self._is_alive(name)]

    def refuse_strangers(self) -> None:
        """Raises unless this shell can start the home's Airflow, or speak to it."""
        tenant = tenant_of(self.home)
        if tenant == "own":
            raise served_by_own(self.home)
        if tenant == "compose" and not (os.environ.get(CONTAINER_VARIABLE) and self.alive()):
            raise served_by_compose(self.home)

    def prepare(
        self, say: Callable[[str], None], port: int | None = None, host: str | None = None
    ) -> Settings:
        """Make the home ready for Airflow's commands."""
        self.refuse_strangers()
        if self.alive() and (settings := stored_settings(self.home)):
            _check_same(settings, port, host)
            return settings
        self._end_all()
        settings = configure(self.home, port, host)
        self._migrate(settings, say)
        return settings

    def start(self, say: Callable[[str], None], port: int | None = None, host: str | None = None) -> Settings:
        """Start whatever is not running, and take up any run that was going."""
        settings = self.prepare(say, port, host)
        missing = [name for name in SERVICES if name not in self.alive()]
        if not missing and not settings.compose:
            return settings
        interrupted, api = active_runs(self.home), Api(settings)
        if settings.compose:
            wait_until(
                lambda: has_dispatcher(self.home) and api.is_ready(),
                _START_SECONDS,
                "Airflow does not answer; see `docker compose ps` and `docker compose logs`",
            )
        else:
            self._start(missing, settings, say)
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
        alive = self.alive()
        if len(alive) == len(SERVICES) or tenant_of(self.home) != "embedded":
            return "scheduler" in alive
        with self.exclusively():
            if wanted := pid_file(self.home, "scheduler").exists():
                self.start(say)
        return wanted

    def is_borrowed(self) -> bool:
        """Whether it was started for a run, and not by `up`."""
        return self._borrowed.exists() and tenant_of(self.home) == "embedded"

    def keep_up(self) -> None:
        self._borrowed.unlink(missing_ok=True)

    def stop(self) -> None:
        tenant = tenant_of(self.home)
        if tenant == "compose":
            raise served_by_compose(self.home)
        if tenant == "own" and self.alive():
            raise UsageError(served_by_own(self.home).message, "stop it in the way that it was started")
        self._end_all()
        self.keep_up()
        # The dispatcher's first: alone, it would speak of another Airflow.
        for name in ("dispatcher", *SERVICES):
            pid_file(self.home, name).unlink(missing_ok=True)
        Desk(self.home).stop_beating()

    def end(self, name: str) -> None:
        """Asked politely, the scheduler would wait for its tasks, and each task would stop its job."""

        def find() -> list[psutil.Process]:
            return carrying(SERVICE_VARIABLE, self._mark(name), with_children=False)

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
        # Without SPT_NOENV a process that retitles itself wipes its environment, and our mark with it.
        own_env = {SERVICE_VARIABLE: self._mark(name), "SPT_NOENV": "1"}
        if name != "api-server" and not settings.database:
            # These die on a locked SQLite file, and by default wait only 5 s for it. The API server keeps
            # that default: it answers 500 and is asked again, and giving up early frees the lock.
            own_env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = (
                f"{sqlite_url(self.home)}?timeout={_LOCK_SECONDS}"
            )
        if not settings.compose:
            own_env["AIRFLOW__API__HOST"] = settings.host
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "airflow", *arguments],
            env={**os.environ, **settings.exports(self.home), **own_env},
            cwd=self.home.airflow,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def _start(self, names: list[str], settings: Settings, say: Callable[[str], None]) -> None:
        everything = len(names) == len(SERVICES)
        say("Starting Airflow" if everything else f"Starting Airflow's {', '.join(names)}")
        if everything and not pid_file(self.home, "scheduler").exists():
            write_text(self._borrowed, "", durable=False)
        for name in names:
            self.end(name)
            write_text(pid_file(self.home, name), f"{self._logged(name, SERVICES[name], settings).pid}\n")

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
        if self._logged("migrate", ("db", "migrate"), settings).wait():
            tail = "\n".join(last_lines(self.home.logs / "migrate.log", 15))
            raise ServiceError(f"Airflow's database could not be prepared:\n{tail}")
        write_text(note, current)

    def _logged(self, name: str, arguments: Sequence[str], settings: Settings) -> subprocess.Popen[bytes]:
        self.home.logs.mkdir(exist_ok=True)
        with (self.home.logs / f"{name}.log").open("ab") as log:
            return self.airflow(name, arguments, settings, log)

    def _end_all(self) -> None:
        for name in (*SERVICES, "migrate"):
            self.end(name)

    def _is_alive(self, name: str) -> bool:
        return self._process(name, mark=name) is not None

    def _process(self, name: str, mark: str) -> psutil.Process | None:
        """By its mark too, since after a reboot the pid is somebody else's."""
        try:
            process = psutil.Process(int(pid_file(self.home, name).read_text()))
            ours = process.environ().get(SERVICE_VARIABLE) == self._mark(mark)
        except (OSError, ValueError, psutil.Error):
            return None
        return process if ours and is_alive(process) else None

    def _mark(self, name: str) -> str:
        return f"{name}:{self.home.root}"


def _check_same(settings: Settings, port: int | None, host: str | None) -> None:
    fix = "`sweepflow down` first (jobs go on meanwhile), or use another SWEEPFLOW_HOME"
    if settings.compose:
        fix = "change it in Compose's .env, then `docker compose up -d`"
    if host and host != settings.host:
        raise UsageError(f"Airflow is already up on {settings.host}", fix)
    if port and port != settings.port:
        raise UsageError(f"Airflow is already up on port {settings.port}", fix)
    if not os.environ.get("SWEEPFLOW_GPUS"):
        return
    ours, theirs = find_machine(), find_machine(settings.gpus)
    if (ours.gpus, ours.kind) != (theirs.gpus, theirs.kind):
        raise UsageError(f"Airflow is up with SWEEPFLOW_GPUS={settings.gpus}, not {gpu_setting()}", fix)
