"""Declaring stale results good. The note lies in the result's own record, so it outlasts runs."""

import getpass
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweepflow.plan import Job
from sweepflow.state.best import best_key
from sweepflow.state.graph import upstream
from sweepflow.state.resolve import State
from sweepflow.state.run import RunState
from sweepflow.state.selection import Where, check_choice, matching
from sweepflow.state.staleness import as_then, missing_outputs
from sweepflow.store.files import GLANCE, lock_if_free
from sweepflow.store.inputs import read_inputs
from sweepflow.store.paths import path_variables
from sweepflow.store.records import Acceptance, Freed


@dataclass(frozen=True)
class Accepted:
    """What `accept_stale` did."""

    # Each accepted job -> why it was stale.
    jobs: dict[str, str]
    # Each chosen job whose result still rests on a stale one -> that job.
    behind: dict[str, str]
    # The other chosen jobs: they are not stale, or are about to run again.
    left_alone: tuple[str, ...]


def accept_stale(
    run_state: RunState, patterns: Sequence[str] = (), where: Where | None = None, *, note: str = ""
) -> Accepted:
    """Accept the stale results of the jobs that match, or of all. A further change makes them stale again."""
    jobs = run_state.context.plan.jobs
    check_choice(jobs, patterns, where or {})
    return accept_jobs(run_state, matching(jobs, patterns, where or {}), note=note)


def accept_jobs(run_state: RunState, chosen: Sequence[Job], *, note: str = "") -> Accepted:
    """Accept the stale results of exactly these jobs. A pattern could also name an entry."""
    stale = (job for job in chosen if is_stale(job, run_state))
    done = {job.id: reason for job in stale if (reason := _accept(job, run_state, note))}
    states = run_state.context.run_state(run_state.dag_run, active=run_state.inputs.active).job_states
    sources = {job.id: states[job.id].stale_source for job in chosen if states[job.id].finished}
    behind = {job: source.job for job, source in sources.items() if source and source.job != job}
    return Accepted(
        done, behind, tuple(job.id for job in chosen if job.id not in done and job.id not in behind)
    )


def is_stale(job: Job, run_state: RunState) -> bool:
    """Return whether the job's result is stale.

    A stale result that waits for its redo counts too, since accepting it spares the redo. So does a pruned
    trial that has changed.
    """
    state = run_state.job_states[job.id]
    return state.state is State.STALE or bool(state.outdated and not state.sent)


def _accept(job: Job, run_state: RunState, note: str) -> str:
    """Return the reason that was accepted, or "" if the job has started in the meantime."""
    inputs, state = run_state.inputs, run_state.job_states[job.id]
    folder = inputs.experiment.folder(job.id)
    with lock_if_free(folder.lock, GLANCE) as held:
        record = folder.record()
        if not held or not record.last or record.result != state.result:
            return ""
        last, env = record.last, as_then(job, record.last, inputs.env)
        acceptance = Acceptance(
            time=time.time(),
            user=_user(),
            reason=state.outdated or state.reason,
            fingerprint=job.fingerprint,
            inputs=read_inputs(job, env),
            used={
                each: inputs.result(each) or last.used[each]
                for each in (*upstream(job), best_key(job))
                if each in last.used
            },
            variables=path_variables(job, env),
            note=note,
        )
        freed = last.freed
        if last.succeeded and (missing := tuple(missing_outputs(job, last, folder.path, inputs.env))):
            freed = freed or Freed(str(folder.path))
            freed = replace(freed, files=(*freed.files, *missing), outputs=(*freed.outputs, *missing))
        folder.save_attempt(record, replace(last, acceptances=(*last.acceptances, acceptance), freed=freed))
    return acceptance.reason


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
