"""What each job is doing, why it waits, and when the run should end."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sweepflow.campaign.board import Board
from sweepflow.campaign.freshness import why_stale
from sweepflow.campaign.queue import as_it_is, queue_of
from sweepflow.campaign.standing import failure_of
from sweepflow.catalog.listing import Listing
from sweepflow.gpus.machine import Machine
from sweepflow.plan import Job
from sweepflow.results.boards import board_of, other_boards
from sweepflow.schedule import Slot, explain, simulate
from sweepflow.store.activity import is_active
from sweepflow.store.code import code_state
from sweepflow.store.experiment import Experiment
from sweepflow.store.grants import Desk, key_of
from sweepflow.store.home import Home
from sweepflow.store.records import Attempt, Run
from sweepflow.words import clock, count, span

STATES = ("running", "waiting", "held", "failed", "blocked", "cancelled", "stale", "done", "skipped")


@dataclass(frozen=True, slots=True)
class JobStatus:
    id: str
    state: str
    reason: str
    attempts: int
    gpus: tuple[int, ...]
    dir: str
    # Whether the run takes this job in.
    chosen: bool = True
    cause: str = ""
    lines: tuple[str, ...] = ()
    # Seconds since the epoch: of the last attempt, and as forecast.
    started: float | None = None
    ended: float | None = None
    expected_start: float | None = None
    expected_end: float | None = None


@dataclass(frozen=True)
class Status:
    experiment: str
    run_id: str | None
    active: bool
    rehearsal: bool
    jobs: tuple[JobStatus, ...]
    # The jobs that make the run a failure.
    troubles: tuple[str, ...]
    notes: tuple[str, ...]
    expected_end: float | None = None
    first_look: float | None = None


@dataclass(frozen=True)
class _Outlook:
    now: float
    reasons: Mapping[str, str] = field(default_factory=dict)
    slots: Mapping[str, Slot] = field(default_factory=dict)


def status_of(home: Home, listing: Listing, machine: Machine, run: Run | None) -> Status:
    board, now = board_of(home, listing, machine, run), time.time()
    active = run is not None and is_active(Experiment(home, listing.name), run)
    outlook = _look_ahead(board, now) if active else _Outlook(now)
    jobs = tuple(_job_status(job, board, outlook, active) for job in board.campaign.jobs)
    return Status(
        experiment=listing.name,
        run_id=run.id if run else None,
        active=active,
        rehearsal=board.facts.experiment.rehearsal,
        jobs=jobs,
        troubles=tuple(job.id for job in board.troubles()),
        notes=tuple(_notes(home, listing, board, active)),
        expected_end=max((job.expected_end for job in jobs if job.expected_end), default=None),
        first_look=_first_look(board, jobs),
    )


def job_statuses(board: Board) -> list[JobStatus]:
    """Without the forecast, for those who ask only how each job stands."""
    outlook = _Outlook(time.time())
    return [_job_status(job, board, outlook, active=False) for job in board.campaign.jobs]


def tally(states: Iterable[str]) -> str:
    counts = Counter(states)
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state]) or "no jobs"


def _look_ahead(board: Board, now: float) -> _Outlook:
    home, machine = board.facts.experiment.home, board.campaign.machine
    boards = [board, *other_boards(home, machine, beside=board.campaign.plan.name)]
    queue = as_it_is(queue_of(boards, machine, hopeful=True), home, machine)
    slots = {slot.key: slot for slot in simulate(queue, now / 3600).slots}
    return _Outlook(now, explain(queue, now / 3600), slots)


def _job_status(job: Job, board: Board, outlook: _Outlook, active: bool) -> JobStatus:
    standing, record = board.standings[job.id], board.facts.record(job.id)
    last, slot = record.last, outlook.slots.get(key_of(board.campaign.plan.name, job.id))
    state, reason = _state_and_reason(job, board, outlook, active)
    failed = last if last and state == "failed" else None
    return JobStatus(
        id=job.id,
        state=state,
        reason=reason,
        attempts=record.earlier + sum(attempt.outcome != "accepted" for attempt in record.attempts),
        gpus=last.gpus if last and state not in ("waiting", "held", "blocked") else (),
        dir=str(board.facts.experiment.folder(job.id).path),
        chosen=standing.state != "skipped",
        cause=failed.cause if failed else "",
        lines=failed.lines if failed else (),
        started=last.started if last else None,
        ended=last.ended if last else None,
        expected_start=slot.start * 3600 if slot and standing.pending else None,
        expected_end=slot.end * 3600 if slot else None,
    )


def _state_and_reason(job: Job, board: Board, outlook: _Outlook, active: bool) -> tuple[str, str]:
    standing, record = board.standings[job.id], board.facts.record(job.id)
    last, outside = record.last, standing.state == "skipped" or not active
    if last and standing.state == "running":
        return _running(job, last, board, outlook)
    if last and last.succeeded and standing.state in ("done", "skipped"):
        folder = board.facts.experiment.folder(job.id).path
        real = not board.facts.experiment.rehearsal
        if real and (stale := why_stale(job, last, folder, board.facts.result, board.facts.env)):
            return "stale", stale
        return "done", "accepted by hand" if last.outcome == "accepted" else f"took {span(record.seconds)}"
    if standing.state == "failed" and job.allow_failure:
        return "failed", f"{standing.reason} (allowed)"
    if last and outside and last.outcome == "failed" and standing.state in ("waiting", "skipped"):
        return "failed", failure_of(last)
    if standing.state == "skipped":
        return "waiting", standing.reason
    if standing.state == "done":
        return "done", "accepted by hand"
    if standing.state != "waiting":
        return standing.state, standing.reason
    return "waiting", _waiting(job, board, outlook, active)


def _running(job: Job, attempt: Attempt, board: Board, outlook: _Outlook) -> tuple[str, str]:
    folder = board.facts.experiment.folder(job.id)
    if not folder.guarded() and folder.record().running:
        return "waiting", "interrupted: its guard was lost, and it is queued again"
    if why := folder.stop_asked(attempt):
        return "running", f"stopping ({why})"
    end = attempt.started + board.hours[job.id] * 3600
    words = [f"for {span(max(outlook.now - attempt.started, 0))}"]
    words.append(f"until about {clock(end, outlook.now)}" if end > outlook.now else "past its estimate")
    if job.id not in board.campaign.plan.by_id:
        words.append("its entry was removed")
    elif attempt.fingerprint != job.fingerprint:
        words.append("stale: its definition has changed since it started")
    return "running", ", ".join(words)


def _waiting(job: Job, board: Board, outlook: _Outlook, active: bool) -> str:
    standing, last = board.standings[job.id], board.facts.record(job.id).last
    key = key_of(board.campaign.plan.name, job.id)
    before = f"after attempt {last.number} ({last.cause}): " if last and last.cause else ""
    if not active:
        return before + (standing.reason if standing.paused else "no run is going")
    slot = outlook.slots.get(key)
    reason = standing.reason if standing.paused else outlook.reasons.get(key, "starting")
    when = f", about {clock(slot.start * 3600, outlook.now)}" if slot and key in outlook.reasons else ""
    return before + reason + when


def _first_look(board: Board, jobs: Iterable[JobStatus]) -> float | None:
    """When the last of the jobs that still owe a first result should give it."""
    looks = [
        each.expected_end - (1 - fraction) * board.hours[each.id] * 3600
        for each in jobs
        if each.expected_end and (fraction := board.campaign.by_id[each.id].first_look) is not None
    ]
    return max(looks) if looks and max(looks) > time.time() else None


def _notes(home: Home, listing: Listing, board: Board, active: bool) -> Iterable[str]:
    run, pulse = board.facts.run, Desk(home).pulse()
    if listing.error:
        yield f"The file has a mistake, so its last good plan is in force:\n{listing.error}"
    if not active:
        return
    if run.code and run.code != code_state(Path(listing.source.path)):
        yield "The code has changed since this run began; jobs yet to start will use it (see `snapshot`)."
    if run.tester is not None:
        yield "This run is an `airflow dags test`: one job at a time, in Airflow's order."
    elif pulse is None:
        yield "The dispatcher is not running. Jobs that have started go on; `sweepflow up` takes up the rest."
    elif not pulse.admits:
        yield "The dispatcher is switched off, so Airflow's pools decide the order and the forecast is rough."
    elif pulse.restarted:
        times = count(pulse.restarts, "time")
        yield f"The dispatcher died and was restarted {times}, last at {clock(pulse.restarted, time.time())}."
