"""What the soak does to a home: kills, freezes, busy cores, a full disk and I/O errors."""

import errno
import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks import paths
from benchmarks.busy import busy_cores
from benchmarks.processes import call, wait_until
from benchmarks.report import progress
from tests.guard.faults import Faults

_SERVICES = ("scheduler", "api-server", "dag-processor")
_GUARD = re.compile(r"-m sweepflow\.guard\b")
_RUNNER = re.compile(r"^airflow worker -- [0-9a-f-]{36}")
_BUSY_PROCESSES = 25
_BUSY_SECONDS = 45
_FULL_SECONDS = 20
_FAULT_SECONDS = 3


@contextmanager
def on_a_disk_of_its_own(home: Path) -> Iterator[None]:
    """Mount a file system that can be filled. That takes root, and without it no disk is filled."""
    home.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1200m", "tmpfs", home]).returncode == 0
    try:
        yield
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", home], check=True)


class Troubles:
    """Touches only processes of this home's own services, found from their pid files."""

    def __init__(self, folder: Path, env: Mapping[str, str], rng: random.Random) -> None:
        self._home = Path(env["SWEEPFLOW_HOME"])
        self._rng = rng
        self._faults = Faults(folder)
        # What the services must be started with.
        self.env = {**env, **self._faults.env}

    def deck(self) -> list[tuple[str, Callable[[], bool]]]:
        """Return one round of troubles, shuffled. Each returns whether it found something to harm."""
        deck: list[tuple[str, Callable[[], bool]]] = [
            *[("killed guard", partial(self._kill_one, self._guards))] * 5,
            *[("killed task runner", partial(self._kill_one, self._runners))] * 5,
            *[("I/O errors", self._fail_guards)] * 3,
            *((f"killed {name}", partial(self._kill, name)) for name in (*_SERVICES, "dispatcher")),
            *((f"frozen {name}", partial(self._freeze, name)) for name in (*_SERVICES, "dispatcher")),
            ("killed everything", self._kill_everything),
            ("busy cores", self._take_the_cores),
            ("full disk", self._fill_the_disk),
        ]
        self._rng.shuffle(deck)
        return deck

    def _service(self, name: str) -> psutil.Process:
        return psutil.Process(int((self._home / "pids" / f"{name}.pid").read_text()))

    def _guards(self) -> list[psutil.Process]:
        """Return the guards, but not their server, which is the scheduler's own child."""
        return self._below_the_scheduler(_GUARD, without=self._service("scheduler").children())

    def _runners(self) -> list[psutil.Process]:
        return self._below_the_scheduler(_RUNNER)

    def _below_the_scheduler(
        self, title: re.Pattern[str], without: Collection[psutil.Process] = ()
    ) -> list[psutil.Process]:
        found = []
        for process in self._service("scheduler").children(recursive=True):
            with suppress(psutil.Error):
                if process not in without and title.search(" ".join(process.cmdline())):
                    found.append(process)
        return found

    def _kill(self, name: str) -> bool:
        self._service(name).kill()
        return True

    def _freeze(self, name: str) -> bool:
        """It is never resumed, so the soak goes on only if something replaces it."""
        process = self._service(name)
        process.suspend()
        began = time.monotonic()
        wait_until(lambda: not process.is_running(), f"the frozen {name} to be replaced")
        progress(f"replaced after {time.monotonic() - began:.0f} s")
        return True

    def _kill_one(self, find: Callable[[], list[psutil.Process]]) -> bool:
        if found := find():
            self._rng.choice(found).kill()
        return bool(found)

    def _kill_everything(self) -> bool:
        """As a reboot would, but for the jobs, which must be found and stopped. Only this takes an `up`."""
        services = list(map(self._service, ("supervisor", *_SERVICES)))
        jobs = {job for guard in self._guards() for job in guard.children(recursive=True)}
        victims = [*services, *set(self._service("scheduler").children(recursive=True)) - jobs]
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(victims, timeout=1)
        call([paths.SWEEPFLOW, "up"], self.env)
        return True

    def _take_the_cores(self) -> bool:
        with busy_cores(_BUSY_PROCESSES):
            time.sleep(_BUSY_SECONDS)
        return True

    def _fill_the_disk(self) -> bool:
        if not self._home.is_mount():
            return False
        filler, until = self._home / "filler", time.monotonic() + _FULL_SECONDS
        with filler.open("wb") as file:
            while time.monotonic() < until:
                with suppress(OSError):
                    size = filler.stat().st_size + shutil.disk_usage(self._home).free
                    os.posix_fallocate(file.fileno(), 0, size)
                time.sleep(0.05)
        filler.unlink()
        return True

    def _fail_guards(self) -> bool:
        self._faults.fail(self._home, self._rng.choice((errno.EIO, errno.ESTALE, errno.ENOSPC)))
        time.sleep(_FAULT_SECONDS)
        self._faults.heal()
        return bool(self._faults.failures())
