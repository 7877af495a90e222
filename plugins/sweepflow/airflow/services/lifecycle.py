"""Starts and stops the embedded Airflow. Jobs outlive both."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib.metadata import version

from sweepflow.airflow.services.deployment import (
    claim_home,
    container_lock,
    deployment_of,
    has_dispatcher,
    pid_file,
    refuse_other_host,
    release_home,
    served_by_compose,
    served_by_own,
)
from sweepflow.airflow.services.processes import SERVICES, SUPERVISOR, ServiceProcesses
from sweepflow.airflow.services.rest import Api, wait_until
from sweepflow.airflow.services.settings import MACHINE_VARIABLES, Settings, configure, stored_settings
from sweepflow.catalog.registry import experiment_ref
from sweepflow.errors import ServiceError, UsageError
from sweepflow.resources.inventory import find_machine, gpu_setting
from sweepflow.resources.leases import TOKEN_VARIABLE
from sweepflow.store.experiment import active_runs
from sweepflow.store.files import is_locked, locked, write_text
from sweepflow.store.grants import GrantStore
from sweepflow.store.home import Home
from sweepflow.store.logs import last_lines

# Set in every container of docker-compose.yaml.
CONTAINER_VARIABLE = "SWEEPFLOW_COMPOSE"
_START_SECONDS = 600
# It alone loads while a new database is prepared. The others would only take its core.
_SLOWEST = "api-server"
_INSIDE = (
    "This runs inside `sweepflow shell`, `exec` or a job, whose end will stop Airflow and all its jobs. "
    "To keep them, say `sweepflow down` here and `sweepflow up` in another terminal."
)


class Services(ServiceProcesses):
    """Starts and stops a home's services. It only waits for Compose's, and refuses another Airflow's."""

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._borrowed = home.pids / ".borrowed"

    def exclusively(self) -> AbstractContextManager[None]:
        """Return the lock for starting, stopping or clearing tasks, so that two commands do not cross."""
        return locked(self.home.pids / ".lock")

    def alive(self) -> list[str]:
        match deployment_of(self.home):
            case "compose":
                return [name for name in SERVICES if is_locked(container_lock(self.home, name))]
            case "own":
                return ["scheduler"] if has_dispatcher(self.home) else []
        return [name for name in SERVICES if self.process(name)]

    def require_managed(self) -> None:
        """Raise unless this shell can start the home's Airflow, or speak to it."""
        refuse_other_host(self.home)
        deployment = deployment_of(self.home)
        if deployment == "own":
            raise served_by_own(self.home)
        if deployment == "compose" and not (os.environ.get(CONTAINER_VARIABLE) and self.alive()):
            raise served_by_compose(self.home)

    def prepare(
        self, say: Callable[[str], None], port: int | None = None, host: str | None = None
    ) -> Settings:
        """Make the home ready for Airflow's commands."""
        settings, is_new = self._configure(say, port, host)
        if is_new and self._needs_migration(settings):
            self._migrate(settings, say, lambda: None)
        return settings

    def _configure(
        self, say: Callable[[str], None], port: int | None, host: str | None
    ) -> tuple[Settings, bool]:
        """Return the settings, and whether they were written anew, with no service running."""
        self.require_managed()
        if self.alive() and self.is_outdated() and deployment_of(self.home) == "embedded":
            say("Airflow was started by an earlier release, so it is restarted. Jobs go on.")
        elif self.alive() and (settings := stored_settings(self.home)):
            _check_same(settings, port, host)
            return settings, False
        self._end_all()
        return configure(self.home, port, host), True

    def start(self, say: Callable[[str], None], port: int | None = None, host: str | None = None) -> Settings:
        """Start whatever is not running, and take up any run that was going."""
        settings, is_new = self._configure(say, port, host)
        interrupted, api = active_runs(self.home), Api(settings)
        if settings.compose:
            wait_until(
                lambda: has_dispatcher(self.home) and api.is_ready(),
                _START_SECONDS,
                "Airflow does not answer; see `docker compose ps` and `docker compose logs`",
            )
        else:
            if is_new and self._needs_migration(settings):
                self._migrate(settings, say, partial(self._start_missing, settings, say, gated=True))
                self.open_gates()
                self._start_missing(settings, lambda _: None)
            else:
                self._start_missing(settings, say)
            self._supervise(settings)
            # Also with nothing started here: the supervisor may have replaced a service a moment ago.
            wait_until(
                lambda: self._is_ready(api), _START_SECONDS, f"Airflow did not start; see {self.home.logs}"
            )
        for experiment, run in interrupted:
            ref = experiment_ref(self.home, experiment.name)
            if ref and ref.shown and api.run_state(experiment.name, run.id) is None:
                say(f"Airflow has no record of {experiment.name}'s run, so it is triggered again")
                api.await_dag(experiment.name, None)
                api.trigger(experiment.name, run.id, {})
        return settings

    def revive(self) -> bool:
        """Restart the supervisor if it has died. Return False if somebody said `down`."""
        if deployment_of(self.home) != "embedded":
            return "scheduler" in self.alive()
        if self.process(SUPERVISOR):
            return True
        with self.exclusively():
            settings = stored_settings(self.home)
            if settings is None or not pid_file(self.home, "scheduler").exists():
                return False
            self._supervise(settings)
        return True

    def is_outdated(self) -> bool:
        """Return whether the dispatcher is that of a release which would not see today's requests."""
        heartbeat = GrantStore(self.home).heartbeat()
        return bool(heartbeat and not heartbeat.reads_requests)

    def is_borrowed(self) -> bool:
        """Return whether it was started for a run, and not by `up`."""
        return self._borrowed.exists() and deployment_of(self.home) == "embedded"

    def keep_up(self) -> None:
        self._borrowed.unlink(missing_ok=True)

    def stop(self) -> None:
        refuse_other_host(self.home)
        deployment = deployment_of(self.home)
        if deployment == "compose":
            raise served_by_compose(self.home)
        if deployment == "own" and self.alive():
            raise UsageError(served_by_own(self.home).message, "stop it in the way that it was started")
        self._end_all()
        self._borrowed.unlink(missing_ok=True)
        # The dispatcher's goes first: alone, it would speak of another Airflow.
        for name in ("dispatcher", *SERVICES, SUPERVISOR):
            pid_file(self.home, name).unlink(missing_ok=True)
        GrantStore(self.home).stop_beating()
        release_home(self.home)

    def _start_missing(self, settings: Settings, say: Callable[[str], None], *, gated: bool = False) -> None:
        claim_home(self.home)
        with self.starting():
            names = [name for name in SERVICES if not self.process(name)]
            everything = len(names) == len(SERVICES)
            if names:
                say("Starting Airflow" if everything else f"Starting Airflow's {', '.join(names)}")
            if everything and TOKEN_VARIABLE in os.environ:
                say(_INSIDE)
            if everything and not pid_file(self.home, "scheduler").exists():
                write_text(self._borrowed, "", durable=False)
            for name in [_SLOWEST] if gated else names:
                self.restart(name, settings, gated=gated)

    def _supervise(self, settings: Settings) -> None:
        if not self.process(SUPERVISOR):
            self.restart(SUPERVISOR, settings)

    def _is_ready(self, api: Api) -> bool:
        for name in SERVICES:
            if name in self._started and self._started[name].poll() is not None:
                tail = "\n".join(last_lines(self.home.logs / f"{name}.log", 15))
                raise ServiceError(f"Airflow's {name} ended as it started:\n{tail}")
        return self.process("dispatcher", mark="scheduler") is not None and api.is_ready()

    def _needs_migration(self, settings: Settings) -> bool:
        note, database = self.home.airflow / "migrated", self.home.airflow / "airflow.db"
        is_there = not settings.database and database.exists() and note.exists()
        return not (is_there and note.read_text() == version("apache-airflow"))

    def _migrate(self, settings: Settings, say: Callable[[str], None], meanwhile: Callable[[], None]) -> None:
        note, database = self.home.airflow / "migrated", self.home.airflow / "airflow.db"
        say("Preparing Airflow's database")
        note.unlink(missing_ok=True)
        for leftover in () if database.exists() else self.home.airflow.glob("airflow.db-*"):
            leftover.unlink()
        with self.log("migrate") as log:
            migration = self.airflow("migrate", ("db", "migrate"), settings, log)
        meanwhile()
        if migration.wait():
            self.stop()
            tail = "\n".join(last_lines(self.home.logs / "migrate.log", 15))
            raise ServiceError(f"Airflow's database could not be prepared:\n{tail}")
        write_text(note, version("apache-airflow"))

    def _end_all(self) -> None:
        # The supervisor goes first, or it would start the others again.
        for name in (SUPERVISOR, *SERVICES, "migrate"):
            self.end(name)


def _check_same(settings: Settings, port: int | None, host: str | None) -> None:
    fix = "`sweepflow down` first (jobs go on meanwhile), or use another SWEEPFLOW_HOME"
    if settings.compose:
        fix = "change it in Compose's .env, then `docker compose up -d`"
    if host and host != settings.host:
        raise UsageError(f"Airflow is already up on {settings.host}", fix)
    if port and port != settings.port:
        raise UsageError(f"Airflow is already up on port {settings.port}", fix)
    for name in MACHINE_VARIABLES:
        if (value := os.environ.get(name)) and value != settings.machine.get(name) and not settings.compose:
            raise UsageError(f"Airflow was started without {name}={value}", fix)
    if not os.environ.get("SWEEPFLOW_GPUS"):
        return
    ours, theirs = find_machine(), find_machine(settings.gpus)
    if (ours.gpus, ours.kind) != (theirs.gpus, theirs.kind):
        raise UsageError(f"Airflow is up with SWEEPFLOW_GPUS={settings.gpus}, not {gpu_setting()}", fix)
