"""Whether a run is going, judged from the records alone."""

from pathlib import Path

from sweepflow.store.experiment import Experiment
from sweepflow.store.folder import OURS, JobFolder
from sweepflow.store.home import Home
from sweepflow.store.records import Run


def is_active(experiment: Experiment, run: Run | None = None) -> bool:
    """Of the latest run by default. A run stays active while Airflow is down, and goes on when it is up."""
    run = run or experiment.latest_run()
    if run is None:
        return False
    if run.cluster:
        return bool(experiment.tickets())
    if run.tester is not None:
        return Path(f"/proc/{run.tester}").exists()
    mirror = experiment.mirror(run.id)
    return mirror is None or mirror.active


def active_runs(home: Home) -> list[tuple[Experiment, Run]]:
    """Those that Airflow's scheduler runs, each with the folder that holds its jobs."""
    experiments = [Experiment(home, path.name) for path in sorted(home.runs.glob("*"))]
    latest = [(experiment, experiment.latest_run()) for experiment in experiments]
    return [(each.of(run), run) for each, run in latest if run and run.is_scheduled and is_active(each, run)]


def running_jobs(home: Home) -> list[JobFolder]:
    locks = (
        lock for root in (home.runs, home.rehearsals) for lock in sorted(root.glob(f"*/{OURS}/locks/[!.]*"))
    )
    folders = (JobFolder(lock.parents[2], lock.name) for lock in locks)
    return [folder for folder in folders if folder.guarded() and folder.record().running]
