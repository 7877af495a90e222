"""The words for each job's state: what it is doing, or why it waits."""

from sweepflow.plan import Job
from sweepflow.state.resolve import State
from sweepflow.state.room import host_in_words
from sweepflow.state.run import RunState
from sweepflow.status.outlook import QueueForecast
from sweepflow.store.grants import key_of
from sweepflow.store.records import Acceptance, Attempt, Record
from sweepflow.util.words import count, some, span


def state_and_reason(job: Job, run_state: RunState, forecast: QueueForecast) -> tuple[State, str]:
    """Return the job's state, with the words for it that only a person needs."""
    job_state, record = run_state.job_states[job.id], run_state.inputs.record(job.id)
    state, reason, last = job_state.state, job_state.reason, record.last
    if last and state is State.RUNNING:
        return _running(job, last, run_state, forecast)
    if last and state is State.DONE and job.service:
        reason = f"ran for {span(last.seconds)}, until no user was left"
    elif last and state is State.DONE:
        took = f"took {span(record.seconds)}" + (f" in {last.number} attempts" if last.number > 1 else "")
        reason = "accepted by hand" if last.outcome == "accepted" else took + _left_running(last)
        reason += _picks(last) + _since(job, record)
    elif state is State.FAILED:
        reason += _left_running(last) + (" (allowed)" if job.allow_failure else "")
    elif job_state.pending and state is State.WAITING:
        reason = _waiting(job, run_state, forecast)
    return state, reason


def _picks(attempt: Attempt) -> str:
    picks = attempt.late.picks.items() if attempt.late else ()
    return "".join(f"; the best of {entry} was {found[0].id}" for entry, found in picks if found)


def _since(job: Job, record: Record) -> str:
    """Return remarks on what has become of a result."""
    last, remarks = record.attempts[-1], []
    if last.reused_from:
        remarks.append(f"reused from {last.reused_from}")
    if record.remakes:
        remarks.append("made again for files that were deleted")
    if acceptance := acceptance_of(job, last):
        note = f" ({acceptance.note})" if acceptance.note else ""
        remarks.append(f"accepted by {acceptance.user}{note}, although {acceptance.reason}")
    if last.freed:
        remarks.append(f"deleted since: {some(last.freed.files, 2)}")
    return "".join(f"; {remark}" for remark in remarks)


def acceptance_of(job: Job, attempt: Attempt) -> Acceptance | None:
    return next((each for each in reversed(attempt.acceptances) if each.fingerprint == job.fingerprint), None)


def _left_running(attempt: Attempt | None) -> str:
    """Return a remark on what the script left in the background, which may have been all of its work."""
    if not (attempt and attempt.left_running):
        return ""
    first, *others = attempt.left_running
    more = f" and {len(others)} more" if others else ""
    return f"; stopped `{first}`{more}, which its script had left running in the background"


def _running(job: Job, attempt: Attempt, run_state: RunState, forecast: QueueForecast) -> tuple[State, str]:
    folder = run_state.inputs.experiment.folder(job.id)
    if not attempt.ticket and not folder.guarded() and folder.record().running:
        if attempt.node:
            return (
                State.WAITING,
                f"its node {attempt.node} is silent; it is queued again once it cannot still be running",
            )
        return State.WAITING, "interrupted: its guard was lost, and it is queued again"
    if why := folder.stop_asked(attempt):
        return State.RUNNING, f"stopping ({_with_detail(why, folder.stop_detail(attempt))})"
    words = (_serving if job.service else _working)(job, attempt, run_state, forecast)
    if attempt.node:
        words.append(f"on {attempt.node}")
    if attempt.ticket and (ticket := run_state.inputs.tickets.get(job.id)):
        words.append(f"as {ticket.cluster.capitalize()}'s job {ticket.id}")
    if job.id not in run_state.context.plan.by_id:
        words.append("its entry was removed")
    elif attempt.fingerprint != job.fingerprint:
        words.append("stale: its definition has changed since it started")
    return State.RUNNING, ", ".join(words) + _picks(attempt)


def _working(job: Job, attempt: Attempt, run_state: RunState, forecast: QueueForecast) -> list[str]:
    end = attempt.started + run_state.hours[job.id] * 3600
    words = [f"for {span(max(forecast.now - attempt.started, 0))}"]
    if progress := run_state.progress.get(job.id):
        words.append(f"step {progress.step:,.10g} of {progress.total:,.10g}")
    words.append(forecast.until(end) if end > forecast.now else "past its estimate")
    if job.cpus or job.memory:
        words.append(f"with {host_in_words(job.cpus, job.memory)}")
    return words


def _serving(job: Job, attempt: Attempt, run_state: RunState, forecast: QueueForecast) -> list[str]:
    if attempt.ready is None:
        assert job.service
        waited = span(max(forecast.now - attempt.started, 0))
        return [f"not ready yet, after {waited} of {span(job.service.timeout)}"]
    users = [run_state.job_states[each] for each in run_state.context.users[job.id]]
    running = sum(each.state is State.RUNNING for each in users)
    words = [
        f"serves at {attempt.host}:{attempt.port} for {span(max(forecast.now - attempt.ready, 0))}",
        f"{count(running, 'user')} running and {sum(each.pending for each in users)} to come",
    ]
    slot = forecast.slots.get(key_of(run_state.context.plan.name, job.id))
    return [*words, forecast.until(slot.end * 3600)] if slot and slot.end * 3600 > forecast.now else words


def _with_detail(cause: str, detail: str) -> str:
    return f"{cause}: {detail}" if detail else cause


def _before(job: Job, run_state: RunState) -> str:
    """Return what has happened to a waiting job so far."""
    last, words = run_state.inputs.record(job.id).last, []
    if last and last.cause:
        # A failure's detail is in its log. Why the queue stopped a job is nowhere else.
        is_ours = last.outcome == "preempted" or last.next_share
        words.append(
            f"after attempt {last.number} ({_with_detail(last.cause, last.detail if is_ours else '')})"
        )
    if run_state.inputs.requests[job.id].bumped:
        words.append("bumped to the front")
    return f"{', '.join(words)}: " if words else ""


def _waiting(job: Job, run_state: RunState, forecast: QueueForecast) -> str:
    active = run_state.inputs.active
    job_state = run_state.job_states[job.id]
    key = key_of(run_state.context.plan.name, job.id)
    before = _before(job, run_state)
    if run_state.inputs.run.cluster:
        return before + (job_state.reason or "not sent; `sweepflow submit` sends it")
    if active and run_state.context.on_cluster:
        return before + (job_state.reason or "waits for its turn to be sent to Slurm")
    if not active:
        return before + (job_state.reason if job_state.paused else "no run is going")
    slot = forecast.slots.get(key)
    reason = job_state.reason if job_state.paused else forecast.reasons.get(key, "starting")
    when = f", {forecast.at(slot.start * 3600)}" if slot and key in forecast.reasons else ""
    return before + (reason + when if when or job_state.paused else forecast.slow_starts.get(key, reason))
