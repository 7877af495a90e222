"""Follows a run to its end: a line for each change, and on a terminal a live summary beneath them."""

import time
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sweepflow.airflow.services.lifecycle import Services
from sweepflow.catalog.registry import find_experiment
from sweepflow.cli.output import gpu_list, headline, print_failures, remarks, say, timeless, why
from sweepflow.cli.target import Target, catch_up
from sweepflow.state.resolve import State
from sweepflow.status.jobs import JobStatus, Status
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from sweepflow.util.words import some

_REFRESH_SECONDS = 0.7
# On a large plan, rest this many times as long as a refresh took.
_REST_FACTOR = 15
_INTERRUPTED = 130


def follow(home: Home, name: str, run_id: str) -> int:
    """Print the run's progress until it ends, and return the command's exit status."""
    experiment, services, seen = Experiment(home, name), Services(home), _Seen()

    run = experiment.run(run_id)

    def read_status() -> Status:
        catch_up(experiment)
        return Target(home, find_experiment(home, name), experiment.run(run_id)).status()

    try:
        status = _watch(read_status, seen, lambda: bool(run and run.cluster) or services.revive())
    except KeyboardInterrupt:
        _take_leave(read_status())
        return _INTERRUPTED
    if status.active:
        say("Airflow was stopped. Running jobs go on, and `sweepflow up` takes up the rest.")
        return 1
    print_failures(status)
    folders = f"Job folders: {experiment.of(experiment.run(run_id)).path}"
    say("\n".join(["", headline(status), *remarks(status), folders]))
    return int(
        any(job.chosen and job.state in (State.WAITING, State.HELD, State.RUNNING) for job in status.jobs)
        or bool(status.troubles)
    )


def _watch(read_status: Callable[[], Status], seen: "_Seen", can_go_on: Callable[[], bool]) -> Status:
    console = Console()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            began = time.process_time()
            status = read_status()
            for line in seen.news(status):
                say(f"{time.strftime('%H:%M:%S')} {line}")
            if not status.active or not can_go_on():
                return status
            if console.is_terminal:
                running = [f"  {_describe(job)}" for job in status.jobs if job.state is State.RUNNING]
                live.update(
                    Text("\n".join(["", headline(status), *remarks(status), *running]), no_wrap=True),
                    refresh=True,
                )
            time.sleep(max(_REFRESH_SECONDS, (time.process_time() - began) * _REST_FACTOR))


class _Seen:
    def __init__(self) -> None:
        self._jobs: dict[str, tuple[str, int]] = {}
        self._notes: set[str] = set()
        self._over_budget = False

    def news(self, status: Status) -> list[str]:
        first, lines = not self._jobs, [note for note in status.notes if timeless(note) not in self._notes]
        self._notes = set(map(timeless, status.notes))
        if (skipped := [job for job in status.jobs if job.over_budget]) and not self._over_budget:
            lines.append(f"skipped {some([job.id for job in skipped])}: {skipped[0].reason}")
        self._over_budget = bool(skipped)
        for job in (job for job in status.jobs if job.chosen):
            # Of the waiting jobs, only those that wait for something outside the queue are worth a line.
            kind = job.reason if job.state is State.WAITING and not job.expected_start else job.state
            kind = job.address or kind
            before, self._jobs[job.id] = self._jobs.get(job.id), (kind, job.earlier_attempts + job.attempts)
            if (
                before != self._jobs[job.id]
                and kind != State.WAITING
                and not (first and kind in (State.DONE, State.PRUNED))
            ):
                lines.append(_describe(job))
        return [headline(status), *lines] if first else lines


def _describe(job: JobStatus) -> str:
    where = f" on GPU {gpu_list(job.gpus, job.share)}" if job.state is State.RUNNING and job.gpus else ""
    last_words = "".join(f"\n{'':16}| {line}" for line in job.lines[-1:])
    return f"{job.state:<7} {job.id}{where}: {why(job)}{last_words}"


def _take_leave(status: Status) -> None:
    name, running = status.experiment, [job.id for job in status.jobs if job.state is State.RUNNING]
    say(f"\nThe run goes on without this terminal. {headline(status)}")
    if running:
        say(f"Still running: {some(running, 8)}")
    say(f"  to come back:  the same command again, or `sweepflow status {name}`")
    say(f"  to stop it:    sweepflow cancel {name}")
