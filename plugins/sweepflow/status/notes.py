"""What `status` says beside the jobs: trouble with the file, the code or the services."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from sweepflow.catalog.registry import ExperimentRef, experiment_refs
from sweepflow.state.run import RunState
from sweepflow.status.outlook import SLOW_SECONDS, obstacles
from sweepflow.store.code import changed_code
from sweepflow.store.grants import GrantStore
from sweepflow.store.home import Home
from sweepflow.store.liveness import ServiceReport, service_report
from sweepflow.util.words import clock, count, some

_EXPERIMENT_KEY = re.compile(rb"(?m)^(?:jobs|extends) *:")


def notes_on(home: Home, ref: ExperimentRef, run_state: RunState, active: bool) -> Iterable[str]:
    """Yield the notes that `status` adds: a broken file, changed code, trouble in the services."""
    run, heartbeat = run_state.inputs.run, GrantStore(home).heartbeat()
    if ref.error:
        yield f"The file has a mistake, so its last good plan is in force:\n{ref.error}"
    if not active:
        return
    changed = changed_code(run_state.inputs.experiment, run, Path(ref.source.path).parent)
    if names := [name for name, file in changed.items() if not _is_experiment(file, home)]:
        yield (
            f"The code has changed since this run began: {some(names, 5)}. "
            "Jobs yet to start will use it (see `snapshot`)."
        )
    if run.is_scheduled:
        yield from _service_notes(home, run.started)
    if run.cluster:
        yield f"This run is in {run.cluster.capitalize()}'s hands, so there is no forecast."
    elif run.tester is not None:
        yield "This run is an `airflow dags test`: one job at a time, in Airflow's order."
    elif heartbeat is None:
        rest = "its supervisor restarts it" if service_report(home) else "`sweepflow up` takes up the rest"
        yield f"The dispatcher is not running. Jobs that have started go on; {rest}."
    elif not heartbeat.reads_requests:
        yield "An earlier release started this Airflow. Restarting it, as `sweepflow up` does, stops no job."
    elif (silent := time.time() - GrantStore(home).last_beat()) >= SLOW_SECONDS:
        causes = "".join(f"; {cause}" for cause in obstacles(home))
        yield f"The dispatcher has decided nothing for over {silent // 60:.0f} min{causes}."
    elif not heartbeat.admits and not run_state.context.on_cluster:
        yield "The dispatcher is switched off, so Airflow's pools decide the order and the forecast is rough."
    elif heartbeat.restarted:
        times = count(heartbeat.restarts, "time")
        when = clock(heartbeat.restarted, time.time())
        yield f"The dispatcher died and was restarted {times}, last at {when}."


def _is_experiment(file: Path, home: Home) -> bool:
    """Return whether the file is an experiment's.

    An edit of an experiment's file shows in its jobs' definitions, and is no change of code.
    """
    if (
        file.is_file()
        and file.suffix.lower() in (".yaml", ".yml")
        and _EXPERIMENT_KEY.search(file.read_bytes())
    ):
        return True
    is_possible = file.suffix.lower() in (".yaml", ".yml", ".json")
    return is_possible and any(ref.source.path == str(file) for ref in experiment_refs(home))


def _service_notes(home: Home, since: float) -> Iterable[str]:
    report = service_report(home) or ServiceReport()
    for service, trouble in report.troubles.items():
        yield f"Airflow's {service} {trouble}."
    if restarts := [each for each in report.restarts if each.time > since]:
        last = restarts[-1]
        when = clock(last.time, time.time())
        yield f"Airflow's {last.service} was replaced at {when}, since {last.reason}."
