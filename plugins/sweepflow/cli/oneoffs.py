"""One-off commands in `status`, `logs` and `cancel`."""

import os
import re
import shlex
import signal
import time
from textwrap import shorten

from sweepflow.cli.output import gpu_list, print_json, print_table, say
from sweepflow.errors import UsageError
from sweepflow.store.home import Home
from sweepflow.store.oneoffs import OneOff, OneOffFiles
from sweepflow.util.words import clock, span

_GRACE_SECONDS = 30.0


def named(text: str) -> OneOffFiles | None:
    """Return the files of the one-off command with this id, if there is one."""
    files = OneOffFiles(Home.current(), text)
    return files if re.fullmatch(r"(exec|shell)-[0-9a-f]+", text) and files.record_file.exists() else None


def as_data(command: OneOff) -> dict[str, object]:
    """Return a live command as `status --json` gives it. The field names are public."""
    fields = ("id", "command", "cwd", "pid", "reason", "queued", "expected_start", "started", "gpus", "share")
    return {"state": "running" if command.started else "waiting"} | {f: getattr(command, f) for f in fields}


def show(files: OneOffFiles, *, as_json: bool) -> None:
    """Print one command's state, and its exit status once it has ended."""
    record = files.record()
    if record is None:
        raise UsageError(f"the record of {files.id} is gone", "`sweepflow status` lists the live commands")
    state = files.state(record)
    ended = files.end(record) if state == "ended" else None
    if as_json:
        outcome = {"state": state, "ended": ended, "exit_code": record.exit_code}
        print_json({"commands": [as_data(record) | outcome]})
    elif ended is None:
        print_one_offs([record])
    else:
        how = "with no exit status" if record.exit_code is None else f"with exit status {record.exit_code}"
        print(f"{files.id} ended {clock(ended, time.time())}, {how}: {shlex.join(record.command)}")


def print_one_offs(commands: list[OneOff]) -> None:
    now = time.time()

    def row(each: OneOff) -> tuple[str, ...]:
        if each.started:
            limit = f", until {clock(each.started + each.limit, now)} at most" if each.limit else ""
            why = f"for {span(now - each.started)}{limit}"
        else:
            why = each.reason + (f", about {clock(each.expected_start, now)}" if each.expected_start else "")
        state = "running" if each.started else "waiting"
        return each.id, state, gpu_list(each.gpus, each.share), shorten(shlex.join(each.command), 40), why

    print_table(("one-off", "state", "GPUs", "command", "why"), map(row, commands))


def cancel(files: OneOffFiles) -> None:
    """Signal the command through its guard. One that does not heed that is killed after a while."""
    import psutil

    from sweepflow.processes import send

    record = files.record()
    if record is None or files.state(record) == "ended":
        return say(f"{files.id} has ended already.")
    # Its lock is held, so the pid is still its guard's.
    guard, deadline = psutil.Process(record.pid), time.monotonic() + _GRACE_SECONDS
    os.kill(record.pid, signal.SIGHUP if files.id.startswith("shell") else signal.SIGTERM)
    while files.state(record) != "ended":
        if time.monotonic() > deadline and guard.is_running():
            send(guard.children(recursive=True), signal.SIGKILL)
        time.sleep(0.05)
    return say(f"Cancelled {files.id}.")
