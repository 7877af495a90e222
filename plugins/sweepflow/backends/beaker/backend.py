"""Beaker as a back end, for `submit --to beaker`."""

import math
import time
from contextlib import AbstractContextManager, closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from sweepflow.backends.base import Backend, Refused, SubmitOptions, Terminal
from sweepflow.backends.beaker.model import Unreachable, WorkloadRequest
from sweepflow.backends.beaker.polling import poll
from sweepflow.backends.beaker.sending import Sender, preview
from sweepflow.backends.beaker.specs import SpecRenderer, as_yaml
from sweepflow.backends.handover import Handover
from sweepflow.errors import ServiceError
from sweepflow.state.resolve import State
from sweepflow.store.experiment import Experiment
from sweepflow.store.files import write_text
from sweepflow.util.words import count, first_lines, some

if TYPE_CHECKING:
    from sweepflow.backends.beaker.service import Service

_MOST_NAMED = 10
# Between two polls of `--wait`: just after something has changed, and at most.
_PAUSE_SECONDS = (2.0, 30.0)
_REST_SECONDS = 10.0
# When this process last asked, so that a screen that redraws each second does not.
_asked: dict[Experiment, float] = {}


class BeakerBackend(Backend):
    def submit(self, handover: Handover, options: SubmitOptions, terminal: Terminal) -> int:
        """Send the jobs that can start. Beaker has no dependencies, so `--wait` sends the rest in turn."""
        renderer = SpecRenderer(handover.experiment, handover.compiled)
        # Also before a real send, so that a mistake in the last job shows before the first has gone.
        previews = preview(handover, renderer)
        if keys := _ignored_keys(handover):
            terminal.remark(f"These have no effect on Beaker: {', '.join(keys)}")
        if any(job.resources.is_shared for job in handover.jobs):
            terminal.remark("Beaker gives out whole GPUs only, so each share of a GPU takes one.")
        if options.dry_run or options.out:
            _show(previews, options.out)
        if options.dry_run:
            terminal.remark(f"Rendered {count(len(previews), 'spec')}, and sent none.")
            return 0
        if not handover.jobs and not handover.away:
            terminal.say(f"Nothing to send: {count(len(handover.done), 'job')} done.")
            return int(options.wait and bool(handover.withheld))
        with connect() as service:
            sender = Sender(handover, renderer, service)
            (_wait if options.wait else _send)(terminal, sender, options.out)
            return int(not _say_the_rest(terminal, sender) and options.wait)

    def poll(self, experiment: Experiment, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() - _asked.get(experiment, -math.inf) >= _REST_SECONDS:
            _asked[experiment] = time.monotonic()
            with connect() as service:
                poll(experiment, service)


def connect() -> AbstractContextManager["Service"]:
    if find_spec("beaker") is None:
        raise ServiceError(
            "Beaker's client, beaker-py, is not installed",
            "install sweepflow with its `beaker` extra; in a checkout, `make install-cluster`",
        )
    from sweepflow.backends.beaker.service import Service

    return closing(Service())


def _ignored_keys(handover: Handover) -> list[str]:
    plan = handover.compiled.plan
    unheeded = {
        "snapshot": plan.snapshot,
        "notify": plan.notify,
        "max_parallel": plan.max_parallel or plan.entry_max_parallel,
        "stall": any(job.stall for job in handover.jobs),
        "reservation": any(job.reservation for job in handover.jobs),
        "gpu_memory": any(job.gpu_memory for job in handover.jobs),
        "preemptible (write it under `beaker`)": any(job.preemptible for job in handover.jobs),
    }
    return [key for key, value in unheeded.items() if value]


def _show(submissions: list[WorkloadRequest], out: Path | None) -> None:
    for submission in submissions:
        if out:
            write_text(out.expanduser() / f"{submission.job}.yaml", as_yaml(submission), durable=False)
        else:
            print(f"---\n{as_yaml(submission)}", end="")


def _send(terminal: Terminal, sender: Sender, out: Path | None) -> None:
    def told(submission: WorkloadRequest, experiment_id: str) -> None:
        terminal.say(f"Sent {submission.job}: {sender.service.url(experiment_id)}")
        if out:
            _show([submission], out)

    try:
        sender.send_ready(told)
    except Refused as error:
        queued = list(sender.run_state().inputs.tickets)
        had = (
            f"Already queued, and left there: {some(queued, _MOST_NAMED)}" if queued else "Nothing is queued."
        )
        raise Refused(f"{error.message}\n{had}", error.fix) from None


def _wait(terminal: Terminal, sender: Sender, out: Path | None) -> None:
    """Poll and send until every job has ended. It outlasts a Beaker that is down, since the jobs do."""
    shortest, longest = _PAUSE_SECONDS
    pause, shown = shortest, ""
    while True:
        try:
            poll(sender.experiment, sender.service)
            _send(terminal, sender, out)
            if sender.is_finished():
                return
            line = _tally(terminal, sender)
        except Unreachable as error:
            line = f"{error.message}; still waiting"
        pause = min(2 * pause, longest) if line == shown else shortest
        if line != shown:
            terminal.say(shown := line)
        time.sleep(pause)


def _tally(terminal: Terminal, sender: Sender) -> str:
    job_states = sender.run_state().job_states
    return terminal.tally(job_states[job.id].state for job in sender.chosen())


def _say_the_rest(terminal: Terminal, sender: Sender) -> bool:
    """Print the jobs that are unsent or have failed, and return whether there are none."""
    run_state, jobs = sender.run_state(), sender.chosen()
    here = {job.id: run_state.job_states[job.id] for job in jobs if job.id not in run_state.inputs.tickets}
    unsent = {job: job_state.reason for job, job_state in here.items() if job_state.pending}
    ended = {
        job: f"{job_state.state}, {job_state.reason}"
        for job, job_state in here.items()
        if job_state.ended and job_state.state is not State.DONE
    }
    _name(terminal, unsent, "Not sent yet. A later `submit`, or `--wait`, sends each once it can start:")
    _name(
        terminal, ended, "Ended without a result. `submit` sends these again, once the others have all ended:"
    )
    terminal.say(_tally(terminal, sender))
    return not unsent and not any(job.id in here for job in run_state.troubles())


def _name(terminal: Terminal, reasons: dict[str, str], heading: str) -> None:
    if reasons:
        terminal.say(heading)
    lines = [f"{job}: {reason}" for job, reason in reasons.items()]
    for line in first_lines(lines, _MOST_NAMED, "sweepflow status"):
        terminal.say(f"  {line}")
