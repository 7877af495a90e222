"""Whether a run is going, judged from the records alone."""

from pathlib import Path

from sweepflow.store.experiment import Experiment, experiments_in
from sweepflow.store.folder import JobFolder, ever_guarded, tethered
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
    return not experiment.has_ended(run.id)


def active_runs(home: Home) -> list[tuple[Experiment, Run]]:
    """Those that Airflow's scheduler runs, each with the folder that holds its jobs."""
    latest = [(experiment, experiment.latest_run()) for experiment in experiments_in(home)]
    return [(each.of(run), run) for each, run in latest if run and run.is_scheduled and is_active(each, run)]


def running_jobs(home: Home) -> list[JobFolder]:
    """Leaves out those that a cluster runs."""
    guarded = (
        folder for root in (home.runs, home.rehearsals) for folder in ever_guarded(root) if folder.guarded()
    )
    records = ((folder, folder.record()) for folder in guarded)
    return [folder for folder, record in records if record.running and not record.attempts[-1].ticket]


def jobs_on(home: Home, node: str) -> list[JobFolder]:
    """Those on record as running on that worker node."""
    records = ((folder, folder.record()) for folder in (*tethered(home.runs), *tethered(home.rehearsals)))
    return [folder for folder, record in records if record.running and record.attempts[-1].node == node]
