"""Start programs in a known environment, and stop exactly those."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.errors import BenchmarkError

Command = Sequence[str | Path]

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 600.0
# The caller's own set-up must not reach the systems under test.
_FOREIGN = ("AIRFLOW", "_AIRFLOW", "SWEEPFLOW", "SNAKEMAKE", "HQ_", "CUDA_VISIBLE_DEVICES", "PYTHONPATH")


def environment(**variables: str | Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    return inherited | {name: str(value) for name, value in variables.items()}


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {PATIENCE_SECONDS:.0f} s in vain for {what}")
        time.sleep(POLL_SECONDS)


def call(command: Command, env: Mapping[str, str], cwd: Path | None = None) -> str:
    """Run a program to its end, and return its standard output."""
    try:
        done = subprocess.run(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchmarkError(str(error)) from error
    if done.returncode:
        raise _failure(command, done.returncode, done.stdout + done.stderr)
    return done.stdout


class Background:
    """A program that runs in its log's folder until it ends or is stopped."""

    def __init__(self, command: Command, env: Mapping[str, str], log: Path) -> None:
        self._command = command
        self._log = log
        try:
            with log.open("w") as output:
                self._process = subprocess.Popen(
                    command,
                    env=env,
                    cwd=log.parent,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            raise BenchmarkError(str(error)) from error

    def finished(self) -> bool:
        """Whether it has ended well. Raises if it has ended badly."""
        code = self._process.poll()
        if code:
            raise _failure(self._command, code, self._log.read_text(errors="replace"))
        return code == 0

    def stop(self) -> None:
        if self._process.poll() is not None:
            return
        root = psutil.Process(self._process.pid)
        # Listed first: once the root is gone, its children can no longer be traced to it.
        tree = [root, *root.children(recursive=True)]
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()


def _failure(command: Command, code: int, output: str) -> BenchmarkError:
    name = " ".join(Path(word).name for word in command[:2])
    tail = "\n".join(f"    {line}" for line in output.strip().splitlines()[-12:])
    return BenchmarkError(f"`{name}` exited with {code}:\n\n{tail}")
