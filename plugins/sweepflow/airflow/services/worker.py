"""One GPU node: it announces its GPUs, runs Celery's worker, and clears up after its own jobs."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from sweepflow.airflow.pools import MOST_SHARES
from sweepflow.airflow.services.deployment import pid_file
from sweepflow.airflow.services.lifecycle import Services
from sweepflow.airflow.services.settings import Settings, stored_settings
from sweepflow.catalog.registry import experiment_ref
from sweepflow.errors import SweepflowError, UsageError
from sweepflow.guard.recovery import Recoveries
from sweepflow.guard.verdict import interrupt
from sweepflow.resources.inventory import USUAL_COUNT, WORKERS, find_machine, gpu_setting, machine_of
from sweepflow.resources.leasefiles import keep_folder
from sweepflow.resources.leases import Leases
from sweepflow.resources.nodes import ANY_NODE, NODE_VARIABLE, Node, NodeRegistry, celery_queue
from sweepflow.store.experiment import jobs_on
from sweepflow.store.files import try_lock
from sweepflow.store.home import Home

_BEAT_SECONDS = 2.0
# Beside one for each job: tasks that have nothing to run, and those that are just ending.
_SPARE_TASKS = 4


class Worker:
    def __init__(self, home: Home, name: str, timeout: float, say: Callable[[str], None]) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
            raise UsageError(f"a node cannot be called {name!r}", "give --name letters, digits, '.' and '-'")
        self._home, self._say, self._settings = home, say, _settings_of(home)
        if try_lock(home.nodes / f".{name}.lock") is None:
            raise UsageError(f"a worker called {name} is running already", "give another --name")
        self._services, self._service = Services(home), f"worker {name}"
        self._node_registry = NodeRegistry(home)
        self._found = _this_machine(home, name, timeout)
        self._node = self._node_registry.join(self._found)
        self._leaving = threading.Event()
        self._recoveries = Recoveries()

    def serve(self) -> None:
        """Work until SIGTERM, Ctrl-C or a hang-up. Jobs then get their grace period, and are queued again."""
        name, gpus = self._node.name, self._node.gpus
        os.environ[NODE_VARIABLE] = name
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._leaving.set())
        self._say(f"{name} has joined, with GPU {', '.join(str(gpu.index) for gpu in gpus) or 'none'}.")
        if self._node.trouble:
            self._say(f"Its GPUs wait: {self._node.trouble}.")
        celery = self._start_celery()
        while not self._leaving.is_set():
            if celery.poll() is not None:
                self._say(f"Celery's worker ended with status {celery.returncode}, and is started again.")
                celery = self._start_celery()
            try:
                self._beat()
            except (OSError, SweepflowError) as error:
                self._say(f"The home does not answer: {error}")
            self._leaving.wait(_BEAT_SECONDS)
        with suppress(OSError):
            self._node_registry.announce(replace(self._node, leaving=True))
            self._say(f"{name} is leaving. Its jobs are stopped, and queued again.")
        interrupt(jobs_on(self._home, name))
        celery.terminate()
        with suppress(subprocess.TimeoutExpired):
            celery.wait(10)
        self._services.end(self._service)

    def _follow_gpus(self) -> None:
        """Join again when the node's GPUs have changed, as when one is lost or the driver is back."""
        keep_folder()
        try:
            found = _this_machine(self._home, self._node.name, self._node.patience)
        except UsageError as error:
            found = replace(self._found, trouble=error.message)
        if found != self._found:
            self._node = self._node_registry.join(found)
            self._found = found
            self._say(f"Its GPUs have changed: {machine_of(self._node).describe()}.")

    def _beat(self) -> None:
        self._follow_gpus()
        node, folders = self._node, jobs_on(self._home, self._node.name)
        ours, machine = [folder.record().attempts[-1] for folder in folders], machine_of(node)
        leases, uuids = Leases(self._home, machine), {gpu.index: gpu.uuid for gpu in node.gpus}
        taken = leases.unavailable(set(machine.indices).difference(*(each.gpus for each in ours)))
        shared = leases.shared_by_others({each.token for each in ours})
        self._node_registry.announce(
            replace(
                node,
                taken={uuids[gpu]: why for gpu, why in taken.items()},
                shared={uuids[gpu]: part for gpu, part in shared.items()},
            )
        )
        for folder in filter(self._recoveries.is_due, folders):
            ref = experiment_ref(self._home, folder.parent.name)
            if job := ref and ref.job(self._home, folder.job):
                self._recoveries.start(folder, job)

    def _start_celery(self) -> subprocess.Popen[bytes]:
        """Start Celery's worker, after ending what an earlier one left. Guards do not carry its mark."""
        self._services.end(self._service)
        node, pid = self._node, pid_file(self._home, f"worker-{self._node.name}")
        pid.unlink(missing_ok=True)
        gpus = USUAL_COUNT if machine_of(node).is_uncounted else len(node.gpus)
        usual = gpus + node.cpu_jobs + _SPARE_TASKS
        arguments = (
            *("celery", "worker", "--skip-serve-logs", "--without-mingle", "--without-gossip"),
            f"--queues={celery_queue(node.name)},{ANY_NODE}",
            f"--celery-hostname=sweepflow@{node.name}",
            # It grows for jobs that share GPUs.
            f"--autoscale={gpus * MOST_SHARES + usual},{usual}",
            f"--pid={pid}",
        )
        return self._services.airflow(self._service, arguments, self._settings)


def _settings_of(home: Home) -> Settings:
    settings = stored_settings(home)
    if settings is None or settings.gpus != WORKERS:
        raise UsageError(
            f"{home.root} is not the home of an Airflow that uses workers",
            f"set SWEEPFLOW_HOME to a shared one, where `SWEEPFLOW_GPUS={WORKERS} sweepflow up` has run",
        )
    return settings


def _this_machine(home: Home, name: str, timeout: float) -> Node:
    """Return this machine as a node. One with no GPU takes only the jobs that need none."""
    machine = find_machine("auto" if gpu_setting() == WORKERS else None, home)
    gpus = () if machine.kind == "fallback" else machine.gpus
    kind: Literal["real", "virtual"] = "real" if machine.kind == "real" else "virtual"
    own = machine.capacities[0]
    return Node(
        name, gpus, kind, machine.cpu_jobs, timeout, trouble=machine.trouble, cpus=own.cpus, memory=own.memory
    )
