"""What the board in Airflow's UI is sent, as JSON values."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

from sweepflow.catalog.registry import ExperimentRef
from sweepflow.metrics.files import is_inside
from sweepflow.plan import Job
from sweepflow.report.labels import short_labels
from sweepflow.search.trials import with_values
from sweepflow.state.accepting import Accepted, is_stale
from sweepflow.state.actions import ACTIONS, JobAction
from sweepflow.state.provenance import provenance_of
from sweepflow.state.room import in_words
from sweepflow.state.run import RunState
from sweepflow.status.devices import (
    Device,
    Occupant,
    devices,
    host_use,
    occupants,
    others_timeline,
    others_waiting,
    timeline,
)
from sweepflow.status.jobs import JobStatus, failures_by_cause, status_on
from sweepflow.status.machine import machine_state
from sweepflow.status.outlook import QueueForecast, forecast_queue, is_going
from sweepflow.store.logs import last_lines
from sweepflow.util.words import count, some

Data = dict[str, Any]
_LOG_LINES = 60
_OF_AN_ATTEMPT = (
    *("number", "outcome", "started", "ended", "gpus", "cause"),
    *("share", "peak_gpu_memory", "peak_memory", "gpu_percent"),
)
_asks = lru_cache(1024)(in_words)


@dataclass(frozen=True)
class Rights:
    act: bool
    read_output: bool
    # Experiments that share the queue, and that this user may not see.
    hidden: Collection[str] = ()
    lend: bool = False

    def tell(self, text: str) -> str:
        for name in self.hidden:
            text = re.sub(rf"(?<![^ ]){re.escape(name)}/[^\s,;]+", "a job of another experiment", text)
        # What has changed is told by quoting the command.
        return text if self.read_output else re.sub(r"(?s)(?<=has changed): .*", "", text)


def board_data(run_state: RunState, others: Sequence[RunState], ref: ExperimentRef, rights: Rights) -> Data:
    active = is_going(run_state)
    going = [run_state, *others] if active else list(others)
    forecast = replace(forecast_queue(going), remote=True) if active else QueueForecast(time.time())
    status = status_on(run_state, ref, forecast if active else None)
    offers = _offers(run_state, status.jobs, active) if rights.act else {}
    jobs = with_values(
        replace(run_state.context.plan, jobs=run_state.context.jobs), run_state.inputs.experiment
    ).jobs
    pairs = zip(jobs, status.jobs, strict=True)
    running = occupants([run_state, *others], forecast)
    everyone = machine_state(run_state.inputs.experiment.home, run_state.context.machine)
    bars = [
        bar._replace(experiment="", job="") if bar.experiment in rights.hidden else bar
        for each in (going if active else [run_state])
        for bar in timeline(each, forecast)
    ]
    if active and bars:
        bars += others_timeline(everyone, forecast, min(b.start for b in bars), max(b.end for b in bars))
    return {
        "experiment": status.experiment,
        "description": run_state.context.plan.description,
        "now": forecast.now,
        "run": status.run_id,
        "active": active,
        "rehearsal": status.rehearsal,
        "expectedEnd": status.expected_end,
        "firstLook": status.first_look,
        "notes": status.notes,
        "mayReadOutput": rights.read_output,
        "plan": ref.plan,
        "shortLabels": _short_labels(jobs),
        "jobs": [_job(job, each, offers.get(job.id, []), rights) for job, each in pairs],
        "failures": [_failure(group, rights) for group in failures_by_cause(status.jobs)],
        "gpus": [_device(each, rights) for each in devices([run_state, *others], going, running, everyone)],
        "onCpu": [_occupant(each, rights) for each in running.get(None, ())],
        "hosts": list(map(asdict, host_use([run_state, *others], everyone))),
        "advice": [each.text for each in status.advice],
        "timeline": bars,
        "othersWaiting": list(map(asdict, others_waiting(everyone, forecast))),
        "mayLend": rights.lend and run_state.context.machine.kind != "workers" and bool(everyone.gpus),
    }


def job_data(run_state: RunState, job: Job) -> Data:
    folder, record = run_state.inputs.experiment.folder(job.id), run_state.inputs.record(job.id)
    log = folder.log(record.last.number) if record.last else None
    readable = log is not None and log.is_file() and is_inside(log, folder.path)
    then = record.last and provenance_of(folder.path, record.last.number)
    return {
        "id": job.id,
        "environment": then.environment() if then else None,
        "acceptances": [
            {key: getattr(each, key) for key in ("time", "user", "reason", "note")}
            for each in (record.last.acceptances if record.last else ())
        ],
        "command": job.command,
        "folder": f"{folder.parent.parent.name}/{folder.parent.name}/{job.id}",
        "log": last_lines(log, _LOG_LINES) if log and readable else [],
        "attempts": [{key: getattr(attempt, key) for key in _OF_AN_ATTEMPT} for attempt in record.attempts],
    }


def accepted_in_words(done: Accepted) -> list[str]:
    lines = [f"Accepted {count(len(done.jobs), 'job')}: {some(list(done.jobs), 8)}"] if done.jobs else []
    if done.behind:
        lines.append(f"Still stale, and used by these: {some(list(dict.fromkeys(done.behind.values())), 8)}")
    if done.left_alone:
        lines.append(f"Left alone: {count(len(done.left_alone), 'job')}, not stale")
    return lines


def _offers(run_state: RunState, statuses: Sequence[JobStatus], active: bool) -> dict[str, list[str]]:
    """Of the actions that would apply to each job, those that are worth a button."""
    waiting = {each.id for each in statuses if each.state == "waiting" and each.chosen}
    over = run_state.inputs.experiment.rehearsal and not active
    offers: dict[str, list[str]] = {}
    for action in ACTIONS:
        if (action == "retry" and not run_state.inputs.run.id) or (
            action in ("hold", "pause", "release") and over
        ):
            continue
        for job in JobAction.of(action, run_state, run_state.context.jobs).jobs:
            if action not in ("hold", "bump") or job.id in waiting:
                offers.setdefault(job.id, []).append(action)
    # Retrying pruned jobs has its own button, so that retrying failures never undoes a search's savings.
    for each in statuses if run_state.inputs.run.id else ():
        if each.state == "pruned" and each.chosen:
            offers.setdefault(each.id, []).append("finish")
    for job in run_state.context.plan.jobs:
        if is_stale(job, run_state):
            offers.setdefault(job.id, []).append("accept")
    return offers


def _entry(job: Job) -> str:
    return job.name if job.name != job.id else ""


def _short_labels(jobs: Iterable[Job]) -> Data:
    """Return, by entry and axis, the labels that have a shorter form. As pairs, which keep any key."""
    entries: dict[str, list[Mapping[str, str]]] = {}
    for job in jobs:
        entries.setdefault(_entry(job), []).append(job.labels)
    return {
        entry: [
            (axis, [pair for pair in forms.items() if pair[0] != pair[1]])
            for axis, forms in short_labels(labels).items()
        ]
        for entry, labels in entries.items()
    }


def _job(job: Job, status: JobStatus, offers: list[str], rights: Rights) -> Data:
    rare = {"service": job.service is not None, "uses": job.uses, "preemptible": job.preemptible}
    return {
        "id": job.id,
        "entry": _entry(job),
        "labels": list(job.labels.items()),
        "state": status.state if status.chosen or status.state != "waiting" else "skipped",
        "reason": rights.tell(status.reason),
        "width": job.gpus,
        "start": status.expected_start,
        "can": offers,
        "asks": _asks(job.resources),
    } | {key: value for key, value in rare.items() if value}


def _failure(group: list[JobStatus], rights: Rights) -> Data:
    line = group[0].lines[-1] if group[0].lines and rights.read_output else ""
    return {"reason": group[0].reason, "line": line, "jobs": [job.id for job in group]}


def _occupant(occupant: Occupant, rights: Rights) -> Data:
    return asdict(
        replace(occupant, experiment="", job="") if occupant.experiment in rights.hidden else occupant
    )


def _device(device: Device, rights: Rights) -> Data:
    tenants = [_occupant(each, rights) for each in device.tenants]
    told = {"taken": rights.tell(device.taken), "tenants": tenants, "tenant": next(iter(tenants), None)}
    return asdict(device) | told
