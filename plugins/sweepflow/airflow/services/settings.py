"""The embedded Airflow's home: its configuration, its login and its DAG files."""

import base64
import configparser
import io
import json
import os
import random
import secrets
import shlex
import shutil
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from sweepflow.airflow.pools import MOST_SHARES
from sweepflow.catalog.pruning import log_days
from sweepflow.catalog.registry import experiment_folders
from sweepflow.errors import UsageError
from sweepflow.resources.inventory import SLURM_FOLLOWERS, WORKERS, Machine, find_machine, gpu_setting
from sweepflow.store.experiment import active_runs
from sweepflow.store.files import read_record, write_record, write_text
from sweepflow.store.grants import dispatcher_is_on
from sweepflow.store.home import Home

USER = "admin"
_HOUR = 3600
# How long a process waits for SQLite's lock. Its holder may be waiting for a core.
_LOCK_SECONDS = 600

MACHINE_VARIABLES = ("SWEEPFLOW_CPUS", "SWEEPFLOW_MEMORY", "SWEEPFLOW_LEASES")

HOST = "127.0.0.1"
# Below the range from which Linux takes the ports of outgoing connections.
_PORTS = range(20_000, 30_000)


def sqlite_url(home: Home) -> str:
    return f"sqlite:///{home.airflow / 'airflow.db'}?timeout={_LOCK_SECONDS}"


def config_text(home: Home, settings: "Settings", machine: Machine) -> str:
    """Return the configuration. Its time limits are long, since on a busy machine all is late.

    A crash is still noticed at once, from evidence: by the supervisor, the plugin and the dispatcher.
    """
    workers = machine.task_slots + SLURM_FOLLOWERS * bool(shutil.which("sbatch"))
    sections: dict[str, dict[str, object]] = {
        "core": {
            "dags_folder": home.loaders,
            "executor": "sweepflow.airflow.executor.SleepingLocalExecutor",
            # The executor starts a worker only when it needs one.
            "parallelism": workers + MOST_SHARES * len(machine.gpus),
            "load_examples": False,
            "fernet_key": settings.fernet_key,
            "execution_api_server_url": f"{settings.url}/execution/",
            "simple_auth_manager_users": f"{USER}:admin",
            "simple_auth_manager_passwords_file": home.airflow / "passwords.json",
            "min_serialized_dag_update_interval": 0,
            "dagbag_import_timeout": _HOUR // 2,
            "task_success_overtime": 600,
        },
        "database": {"sql_alchemy_conn": settings.database or sqlite_url(home)},
        "api": {
            "host": settings.host,
            "port": settings.port,
            "base_url": settings.public_url or settings.url,
            "workers": 1,
            "secret_key": settings.jwt_secret,
        },
        "api_auth": {"jwt_secret": settings.jwt_secret},
        # A task renews its token through the API server, and must outlast that server's absence.
        "execution_api": {"jwt_expiration_time": 24 * _HOUR},
        "scheduler": {
            "scheduler_idle_sleep_time": 0.1,
            "max_tis_per_query": workers,
            "job_heartbeat_sec": 15,
            "scheduler_health_check_threshold": _HOUR,
            "orphaned_tasks_check_interval": 60,
            "task_instance_heartbeat_timeout": _HOUR // 2,
            "task_queued_timeout": _HOUR,
        },
        "dag_processor": {
            # An edit makes the dispatcher touch the DAG files, which is noticed at once.
            "min_file_process_interval": 600,
            "dag_file_processor_timeout": _HOUR,
            "health_check_threshold": 600,
            "print_stats_interval": 0,
        },
        # A task outwaits an API server that is slow or away, however long.
        "workers": {"max_failed_heartbeats": 1_000_000, "execution_api_timeout": 600},
        "logging": {"colored_console_log": False, "namespace_levels": "http.access=WARNING"},
    }
    if not settings.database:
        # A request that waits for a connection gives up after 30 s, and SQLite's cost nothing.
        sections["database"]["sql_alchemy_max_overflow"] = -1
    if settings.gpus == WORKERS:
        sections["core"] |= {"executor": "CeleryExecutor", "parallelism": 4096}
        # A task that was sent to a lost node is taken back soon, however often that happens.
        sections["scheduler"] |= {
            "max_tis_per_query": 64,
            "task_queued_timeout": 40,
            "task_queued_timeout_check_interval": 5,
            "num_stuck_in_queued_retries": 1000,
        }
        # Redis hands out again what has gone unacknowledged for long, and jobs last days.
        sections["celery"] = {"broker_url": settings.broker, "task_acks_late": False, "sync_parallelism": 1}
    parser = configparser.ConfigParser()
    parser.read_dict(
        {s: {k: str(v).replace("%", "%%") for k, v in keys.items()} for s, keys in sections.items()}
    )
    text = io.StringIO()
    text.write("# Written by sweepflow at each start. To change a setting, export AIRFLOW__SECTION__KEY.\n")
    parser.write(text)
    return text.getvalue()


@dataclass(frozen=True)
class Settings:
    port: int
    password: str
    jwt_secret: str
    fernet_key: str
    # Empty for the SQLite file in the home.
    database: str = ""
    # What the services were started with.
    gpus: str = "auto"
    folders: tuple[str, ...] = field(default=())
    dispatcher: bool = True
    # The address that the API server listens on, which workers on other nodes must reach.
    host: str = HOST
    # Celery's, for workers on several nodes.
    broker: str = ""
    # Where a browser finds the API server, if not at `url`.
    public_url: str = ""
    # Whether Compose runs the services, each in a container.
    compose: bool = False
    # Those of `MACHINE_VARIABLES` that were set.
    machine: Mapping[str, str] = field(default_factory=dict)

    def find_machine(self, home: Home) -> Machine:
        """Return the machine as the services see it. This process sees it so from now on."""
        for name, value in self.machine.items():
            os.environ.setdefault(name, value)
        return find_machine(self.gpus, home)

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def greeting(self, *, with_login: bool) -> str:
        """Return where the web UI is. Only `up` gives the login, since other output ends up in log files."""
        login = f"user {USER}, password {self.password}" if with_login else "`sweepflow up` prints the login"
        return f"Airflow is at {self.public_url or self.url} ({login})"

    def exports(self, home: Home) -> dict[str, str]:
        return {
            "AIRFLOW_HOME": str(home.airflow),
            "AIRFLOW_CONFIG": str(home.airflow / "airflow.cfg"),
            "SWEEPFLOW_HOME": str(home.root),
            "SWEEPFLOW_GPUS": self.gpus,
            "SWEEPFLOW_EXPERIMENTS": os.pathsep.join(self.folders),
            "SWEEPFLOW_DISPATCHER": "on" if self.dispatcher else "off",
            **self.machine,
        }


def stored_settings(home: Home) -> Settings | None:
    return read_record(home.airflow / "sweepflow.json", Settings)


def dag_files() -> dict[str, str]:
    """Return the text of each file that any Airflow needs in its DAG folder, by name."""
    folder = files("sweepflow") / "airflow" / "dags"
    return {name: (folder / name).read_text() for name in ("sweepflow_dags.py", "sweepflow_errors.py")}


def configure(
    home: Home, port: int | None = None, host: str | None = None, *, compose: bool = False
) -> Settings:
    """Write the home's files for this shell's settings. The login, keys and port stay as they were."""
    # Checked now, where a person sees the error.
    log_days()
    old = stored_settings(home) or Settings(
        port=0,
        password=secrets.token_urlsafe(12),
        jwt_secret=secrets.token_urlsafe(64),
        fernet_key=base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
    )
    folders = tuple(map(str, experiment_folders()))
    # A run that is going keeps its GPUs and its experiments, even if this shell does not name them.
    kept = stored_settings(home) if active_runs(home) else None
    # Workers go on calling the address that they were given.
    keeps_host = kept or old.gpus == gpu_setting() == WORKERS
    host = host or os.environ.get("AIRFLOW__API__HOST") or (old.host if keeps_host else HOST)
    settings = replace(
        old,
        port=port if port and compose else _port_on(host, port, old.port),
        database=os.environ.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN") or old.database,
        gpus=kept.gpus if kept and not os.environ.get("SWEEPFLOW_GPUS") else gpu_setting(),
        folders=kept.folders if kept and not os.environ.get("SWEEPFLOW_EXPERIMENTS") else folders,
        dispatcher=dispatcher_is_on(),
        host=host,
        broker=os.environ.get("AIRFLOW__CELERY__BROKER_URL") or old.broker,
        public_url=os.environ.get("AIRFLOW__API__BASE_URL", ""),
        compose=compose,
        machine={
            **(kept.machine if kept else {}),
            **{name: value for name in MACHINE_VARIABLES if (value := os.environ.get(name))},
        },
    )
    if settings.gpus == WORKERS:
        _check_for_workers(settings)
    config = config_text(home, settings, settings.find_machine(home))
    home.airflow.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_record(home.airflow / "sweepflow.json", settings, mode=0o600)
    write_text(home.airflow / "airflow.cfg", config, mode=0o600)
    write_text(home.airflow / "passwords.json", json.dumps({USER: settings.password}), mode=0o600)
    for name, text in dag_files().items():
        write_text(home.loaders / name, text)
    for program in ("airflow", "sweepflow"):
        shim = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m {program} "$@"\n'
        write_text(shims(home) / program, shim, mode=0o777)
    return settings


def _check_for_workers(settings: Settings) -> None:
    if find_spec("celery") is None:
        raise UsageError("workers need Celery", "install sweepflow with its `workers` extra")
    if not settings.database.startswith("postgresql") or not settings.broker:
        raise UsageError(
            "workers need Postgres and Redis",
            "set AIRFLOW__DATABASE__SQL_ALCHEMY_CONN and AIRFLOW__CELERY__BROKER_URL",
        )
    if not settings.dispatcher:
        raise UsageError("only the dispatcher places jobs on workers", "unset SWEEPFLOW_DISPATCHER")


def shims(home: Home) -> Path:
    """Return a folder with only `airflow` and `sweepflow`, so that on the PATH it changes no `python`."""
    return home.root / "bin"


def _port_on(host: str, asked: int | None, usual: int) -> int:
    if not _is_free(host, 0):
        raise UsageError(
            f"{host} is not an IPv4 address of this machine", "give `up --host` one that `hostname -I` lists"
        )
    if asked and not _is_free(host, asked):
        raise UsageError(f"port {asked} is in use", "choose another, or leave --port out")
    ports = (asked, usual, *random.SystemRandom().sample(_PORTS, len(_PORTS)))
    return next(port for port in ports if port and _is_free(host, port))


def _is_free(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except (OSError, TypeError):
            return False
    return True
