"""Keeps one dispatcher running for as long as the scheduler that started it lives."""

import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.process import BaseProcess
from typing import NoReturn

import psutil
from setproctitle import setproctitle

from sweepflow.airflow.placement import TaskStarter
from sweepflow.airflow.sync import AirflowSync
from sweepflow.backends.slurm.polling import poll
from sweepflow.catalog.pruning import prune
from sweepflow.errors import SweepflowError
from sweepflow.resources.inventory import find_machine
from sweepflow.scheduler.loop import SchedulerLoop
from sweepflow.store.files import locked, write_text
from sweepflow.store.grants import GrantStore, Heartbeat, dispatcher_is_on
from sweepflow.store.home import Home
from sweepflow.util.stalls import StallDetector

_log = logging.getLogger("sweepflow.dispatcher")
_RESTART_PAUSE = 0.5
_WATCH_SECONDS = 2.0
_PRUNE_SECONDS = 6 * 3600
# The pipe on which a dispatcher that was forked early waits for its scheduler.
_gates: list[int] = []


def fork_beside() -> None:
    """Fork the dispatcher from a scheduler that has no threads yet. That spares it loading Airflow again."""
    scheduler, (reader, writer) = os.getpid(), os.pipe()
    if os.fork():
        os.close(reader)
        _gates.append(writer)
        return
    try:
        os.close(writer)
        setproctitle(f"sweepflow.airflow.dispatcher {scheduler}")
        if os.read(reader, 1):
            main(scheduler)
    finally:
        os._exit(1)


def start_beside() -> None:
    """Start this scheduler's dispatcher. The executor's forks would inherit the locks of a mere thread."""
    if _gates:
        with os.fdopen(_gates.pop(), "wb") as gate:
            gate.write(b"\n")
    else:
        command = [sys.executable, "-P", "-m", "sweepflow.airflow.dispatcher", str(os.getpid())]
        subprocess.Popen(command, stdin=subprocess.DEVNULL)


def main(scheduler: int) -> None:
    home = Home.current()
    threading.Thread(target=_die_with, args=(scheduler,), daemon=True).start()
    with locked(home.dispatcher_lock):
        heartbeat = Heartbeat(dispatcher_is_on(), reads_requests=True)
        while True:
            # Forked, so that a restart need not import Airflow again.
            child = multiprocessing.get_context("fork").Process(
                target=_dispatch, args=(home, heartbeat, os.getpid())
            )
            child.start()
            _watch(child, GrantStore(home))
            _log.warning("The dispatcher ended with status %s, and is started again", child.exitcode)
            heartbeat = replace(heartbeat, restarts=heartbeat.restarts + 1, restarted=time.time())
            time.sleep(_RESTART_PAUSE)


def _watch(child: BaseProcess, grant_store: GrantStore) -> None:
    """Return when the dispatcher has ended, after killing one that hangs."""
    process, detector = psutil.Process(child.pid), StallDetector()
    while child.is_alive():
        if reason := detector.check(grant_store.last_beat(), [process], [process]):
            _log.warning("The dispatcher is replaced: %s", reason)
            child.kill()
        child.join(_WATCH_SECONDS)


def _dispatch(home: Home, heartbeat: Heartbeat, parent: int) -> None:
    # The deciding thread should not wait long for the other to give up the interpreter.
    sys.setswitchinterval(0.001)
    write_text(home.pids / "dispatcher.pid", f"{os.getpid()}\n", durable=False)
    GrantStore(home).save_heartbeat(heartbeat)
    loop = SchedulerLoop(home, TaskStarter(), admits=heartbeat.admits)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    threading.Thread(
        target=_or_die, args=(AirflowSync(home, find_machine(), loop).serve,), daemon=True
    ).start()
    threading.Thread(target=_or_die, args=(partial(_keep_polling, home),), daemon=True).start()
    threading.Thread(target=_or_die, args=(loop.watch_trials,), daemon=True).start()
    threading.Thread(target=_keep_pruning, args=(home,), daemon=True).start()
    loop.serve()


def _keep_polling(home: Home) -> NoReturn:
    """Poll Slurm while it has jobs of ours. It gets a thread of its own, as Slurm can be slow to answer."""
    complaint = ""
    while True:
        try:
            poll(home)
        except (OSError, SweepflowError) as error:
            if str(error) != complaint:
                _log.warning("Slurm will be asked again: %s", complaint := str(error))
        time.sleep(1)


def _keep_pruning(home: Home) -> NoReturn:
    while True:
        try:
            prune(home)
        except (OSError, SweepflowError) as error:
            _log.warning("Old logs and plans could not be deleted: %s", error)
        time.sleep(_PRUNE_SECONDS)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _or_die(work: Callable[[], None]) -> None:
    try:
        work()
    finally:
        _log.exception("A part of the dispatcher has failed")
        os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
