"""What the board in Airflow's UI is sent, as JSON values."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sweepflow.catalog.registry import ExperimentRef
from sweepflow.metrics.files import is_inside
from sweepflow.plan import Job
from sweepflow.report.labels import short_labels
from sweepflow.state.accepting import Accepted, is_stale
from sweepflow.state.actions import ACTIONS, JobAction
from sweepflow.state.provenance import provenance_of
from sweepflow.state.run import RunState
from sweepflow.status.devices import Device, devices, timeline
from sweepflow.status.jobs import JobStatus, failures_by_cause, status_on
from sweepflow.status.outlook import QueueForecast, forecast_queue, is_going
from sweepflow.store.logs import last_lines
from sweepflow.util.words import count, some

Data = dict[str, Any]
_LOG_LINES = 60


@dataclass(frozen=True)
class Rights:
    act: bool
    read_output: bool
    # Experiments that share the queue, and that this user may not see.
    hidden: Collection[str] = ()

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
    pairs = zip(run_state.context.jobs, status.jobs, strict=True)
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
        "shortLabels": _short_labels(run_state.context.jobs),
        "jobs": [_job(job, each, offers.get(job.id, []), rights) for job, each in pairs],
        "failures": [_failure(group, rights) for group in failures_by_cause(status.jobs)],
        "gpus": [_device(each, rights) for each in devices([run_state, *others], going)],
        "timeline": [
            bar._replace(experiment="", job="") if bar.experiment in rights.hidden else bar
            for each in (going if active else [run_state])
            for bar in timeline(each, forecast)
        ],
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
        "attempts": [
            {key: getattr(attempt, key) for key in ("number", "outcome", "started", "ended", "gpus", "cause")}
            for attempt in record.attempts
        ],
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
        if (action == "retry" and not run_state.inputs.run.id) or (action in ("hold", "release") and over):
            continue
        for job in JobAction.of(action, run_state, run_state.context.jobs).jobs:
            if action != "hold" or job.id in waiting:
                offers.setdefault(job.id, []).append(action)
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
    return {
        "id": job.id,
        "entry": _entry(job),
        "labels": list(job.labels.items()),
        "state": status.state if status.chosen or status.state != "waiting" else "skipped",
        "reason": rights.tell(status.reason),
        "width": job.gpus,
        "start": status.expected_start,
        "can": offers,
    }


def _failure(group: list[JobStatus], rights: Rights) -> Data:
    line = group[0].lines[-1] if group[0].lines and rights.read_output else ""
    return {"reason": group[0].reason, "line": line, "jobs": [job.id for job in group]}


def _device(device: Device, rights: Rights) -> Data:
    data = asdict(device) | {"taken": rights.tell(device.taken)}
    if device.tenant and device.tenant.experiment in rights.hidden:
        data["tenant"] |= {"experiment": "", "job": ""}
    data["tenants"] = [data["tenant"]] if device.tenant else []
    return data
