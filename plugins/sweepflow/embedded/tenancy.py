"""Whose Airflow serves a home. Two at once would each start the same jobs."""

from pathlib import Path
from typing import Literal

import psutil

from sweepflow.embedded.settings import stored_settings
from sweepflow.errors import UsageError
from sweepflow.guard.environment import SERVICE_VARIABLE
from sweepflow.store.files import is_locked
from sweepflow.store.home import Home

# `own`: an Airflow that its user runs, and has added sweepflow to.
Tenant = Literal["embedded", "compose", "own"]


def tenant_of(home: Home) -> Tenant:
    settings = stored_settings(home)
    if settings and settings.compose:
        return "compose"
    # Any scheduler's dispatcher leaves its pid here. The embedded scheduler's lies beside it until `down`.
    if not pid_file(home, "dispatcher").exists():
        return "embedded"
    return "embedded" if pid_file(home, "scheduler").exists() and not _has_stranger(home) else "own"


def has_dispatcher(home: Home) -> bool:
    return is_locked(home.dispatcher_lock)


def pid_file(home: Home, name: str) -> Path:
    return home.pids / f"{name}.pid"


def container_lock(home: Home, name: str) -> Path:
    """Held while that service of Compose's runs. A pid would mean nothing in the next container."""
    return home.pids / f"{name}.lock"


def served_by_own(home: Home) -> UsageError:
    return UsageError(
        f"{home.root} is served by an Airflow that sweepflow did not start",
        "work there: `airflow dags trigger NAME` runs an experiment, and clearing a task retries its job"
        if has_dispatcher(home)
        else "start its scheduler again; or, if it is gone for good, `sweepflow down` frees the home",
    )


def served_by_compose(home: Home) -> UsageError:
    return UsageError(
        f"{home.root} is served by Docker Compose",
        "`docker compose up -d` and `docker compose stop` start and stop it, "
        "and `docker compose exec scheduler sweepflow ...` runs a command there",
    )


def _has_stranger(home: Home) -> bool:
    """Whether the dispatcher that runs now is not the embedded scheduler's, which a crash left on record."""
    try:
        process = psutil.Process(int(pid_file(home, "dispatcher").read_text()))
        # In this order, since a process that is ending shows neither.
        unmarked = SERVICE_VARIABLE not in process.environ()
        return unmarked and "sweepflow.airflow.dispatcher" in process.cmdline() and has_dispatcher(home)
    except (OSError, ValueError, psutil.Error):
        return False
