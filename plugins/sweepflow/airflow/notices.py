"""Telling people of a failure, a hold, or the end of a run. A notice that fails changes nothing else."""

import logging
import subprocess
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from airflow.sdk import Context

from sweepflow.catalog.listing import find_listing
from sweepflow.guard.environment import inheritable
from sweepflow.plan import Event, Notify
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from sweepflow.store.records import Run

_log = logging.getLogger(__name__)
_COMMAND_SECONDS = 60


def announce(home: Home, run: Run, context: Context, event: Event, message: str) -> None:
    task = context["ti"]
    head = find_listing(home, task.dag_id).stored(home).head()
    job = "" if event == "end" else task.task_id
    message = f"(rehearsal) {message}" if run.request.rehearse else message
    notice = {"event": event, "experiment": task.dag_id, "job_id": job, "message": message}
    env = inheritable(Experiment(home, task.dag_id).env(run.id), head.secrets)
    for notify in (each for each in head.plan.notify if event in each.events):
        try:
            _send(notify, notice, context, env, Path(head.plan.source.path).parent)
        except Exception:  # noqa: BLE001
            # A notifier is somebody else's code, and may raise anything.
            _log.exception("The notice could not be sent")


def _send(notify: Notify, notice: dict[str, str], context: Context, env: dict[str, str], cwd: Path) -> None:
    if notify.notifier:
        resolve_name(notify.notifier)(**notify.arguments)(cast(Context, {**context, "sweepflow": notice}))
    if notify.command:
        subprocess.run(
            ["bash", "-c", notify.command],
            cwd=cwd,
            env=env | {f"SWEEPFLOW_{name.upper()}": value for name, value in notice.items()},
            stdin=subprocess.DEVNULL,
            timeout=_COMMAND_SECONDS,
            check=True,
        )
