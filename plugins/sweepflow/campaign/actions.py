"""Changing how a run's jobs stand. Each action is a record, so it works with Airflow up or down."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sweepflow.campaign.graph import upstream
from sweepflow.catalog.listing import Listing
from sweepflow.plan import Job
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import lock_if_free
from sweepflow.store.folder import JobFolder
from sweepflow.store.home import Home
from sweepflow.store.records import Attempt, Controls, Ending, Stop


def hold(experiment: Experiment, run_id: str, jobs: Iterable[str]) -> None:
    ids = set(jobs)
    experiment.change_controls(run_id, lambda old: replace(old, held=tuple(sorted({*old.held, *ids}))))


def release(experiment: Experiment, run_id: str, jobs: Iterable[Job]) -> None:
    jobs = list(jobs)
    ids = {job.id for job in jobs}

    def change(old: Controls) -> Controls:
        streaks = dict(old.streaks)
        for name, streak in old.streaks.items():
            if freed := [job.id for job in jobs if job.name == name]:
                streaks[name] = replace(streak, count=0, released=(*streak.released, *freed))
        return replace(
            old,
            held=tuple(job for job in old.held if job not in ids),
            released=tuple(sorted({*old.released, *(job.id for job in jobs if job.hold)})),
            streaks=streaks,
        )

    experiment.change_controls(run_id, change)


def end(experiment: Experiment, run_id: str, jobs: Iterable[str], ending: Ending) -> None:
    end_each(experiment, run_id, dict.fromkeys(jobs, ending))


def end_each(experiment: Experiment, run_id: str, endings: Mapping[str, Ending]) -> None:
    experiment.change_controls(run_id, lambda old: replace(old, endings={**old.endings, **endings}))


def cancel(experiment: Experiment, run_id: str, jobs: Iterable[str]) -> None:
    jobs = list(jobs)
    end(experiment, run_id, jobs, Ending("cancelled", "cancelled by hand"))
    withdraw(experiment, jobs, "cancelled")
    for folder in map(experiment.folder, jobs):
        record = folder.record()
        if record.running:
            folder.ask_to_stop(record.attempts[-1], "cancelled")
        else:
            give_up_redo(folder)


def withdraw(experiment: Experiment, jobs: Iterable[str], why: Stop) -> None:
    """Ask for those that a cluster has. Whoever looks after the tickets next tells the cluster."""
    if wanted := experiment.tickets().keys() & set(jobs):
        with experiment.changing_tickets() as tickets:
            for job in wanted & tickets.keys():
                tickets[job] = replace(tickets[job], stop=tickets[job].stop or why)


def give_up_redo(folder: JobFolder) -> None:
    if folder.record().replaces:
        with lock_if_free(folder.lock) as held:
            if held:
                folder.undo_redo()


def reopen(experiment: Experiment, run_id: str, jobs: Iterable[Job]) -> None:
    """Forget how these jobs ended, and that their entries kept failing."""
    jobs = list(jobs)
    ids, names = {job.id for job in jobs}, {job.name for job in jobs}
    experiment.change_controls(
        run_id,
        lambda old: replace(
            old,
            endings={job: ending for job, ending in old.endings.items() if job not in ids},
            streaks={name: streak for name, streak in old.streaks.items() if name not in names},
        ),
    )


def accept(home: Home, listing: Listing, run_id: str, job_id: str, max_tries: int) -> None:
    """Record that a person marked the task a success. A running job's guard does so once it has stopped."""
    experiment = Experiment(home, listing.name)
    run = experiment.run(run_id)
    job = listing.stored(home).with_params(run.request.params if run else {}).job(job_id)
    if job is None:
        return
    experiment = experiment.of(run)
    folder = experiment.folder(job.id)
    record = folder.record()
    if record.running:
        folder.ask_to_stop(record.attempts[-1], "marked success")
        return
    with lock_if_free(folder.lock) as held:
        if held and not record.result:
            now, token = time.time(), os.urandom(8).hex()
            used = {before: experiment.folder(before).record().result for before in upstream(job)}
            number = len(record.attempts) + 1
            attempt = Attempt(
                number, token, run_id, "accepted", now, job.fingerprint, now, max_tries, used=used
            )
            folder.save_attempt(record, attempt)
