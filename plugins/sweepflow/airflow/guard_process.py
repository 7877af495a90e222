"""A task's side of a guard: starting its process, and handing it an assignment."""

import json
import os
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress

from sweepflow.guard.assignment import Assignment
from sweepflow.guard.environment import inheritable
from sweepflow.util.codec import encode


class GuardProcess:
    """A guard that has loaded its code and waits for an assignment."""

    def __init__(self, secrets: Collection[str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweepflow.guard"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=inheritable(os.environ, secrets),
            cwd="/",
            start_new_session=True,
        )

    def assign(self, assignment: Assignment) -> None:
        # Not through `communicate`, which after a time-out never sends the rest of its input.
        feed, self.process.stdin = self.process.stdin, None
        assert feed
        with suppress(BrokenPipeError), feed:
            feed.write(json.dumps(encode(assignment)).encode())

    def last_words(self, seconds: float) -> str | None:
        """Return what the guard said, or None if it has not ended within that time."""
        try:
            return self.process.communicate(timeout=seconds)[0].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            return None

    def dismiss(self) -> None:
        """End a guard that has no assignment."""
        self.process.kill()
        self.process.communicate()
