"""Short jobs on the real scheduler through random troubles. The jobs keep the evidence."""

import argparse
import itertools
import json
import random
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import paths, product
from benchmarks.options import count, positive_number
from benchmarks.processes import call, scratch, wait_until
from benchmarks.report import Outcome, progress, row, say, table
from benchmarks.troubles import Troubles, on_a_disk_of_its_own

# Children inherit the locks, so an orphan is caught by the next job that gets its GPU.
JOB = """
note() { echo "$SWEEPFLOW_JOB_ID $1" >> events; }
exec {lock}> "$SWEEPFLOW_JOB_ID.lock"; flock -n $lock || note twice
for gpu in ${CUDA_VISIBLE_DEVICES//,/ }; do exec {lock}> gpu-$gpu.lock; flock -n $lock || note shared; done
trap 'exit 0' TERM
note start; sleep SECONDS & wait $!; note end
"""


@dataclass(frozen=True)
class Row:
    jobs: int
    seconds: float
    troubles: Mapping[str, int]
    interrupted: int
    faults: Mapping[str, int]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=count, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=positive_number, default=1, help="mean seconds between troubles")


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    rng = random.Random(options.seed)
    with scratch() as folder, on_a_disk_of_its_own(folder / "home"):
        troubles, jobs = Troubles(folder, product.isolated(folder), rng), _jobs(options.jobs, rng)
        env = troubles.env
        (folder / "soak.json").write_text(json.dumps({"jobs": jobs}))
        (folder / "events").touch()
        try:
            call([paths.SWEEPFLOW, "run", folder / "soak.json", "--detach"], env)
            began = time.monotonic()
            met = _harass(troubles, folder / "events", rng, options.pause)
            result = _judge(folder, env, jobs, met, time.monotonic() - began)
        finally:
            call([paths.SWEEPFLOW, "down", "--stop-jobs"], env)
    say(f"## {result.jobs} jobs under random troubles (seed {options.seed})")
    listed = ", ".join(f"{name} {times}" for name, times in sorted(result.troubles.items()))
    say(f"{result.seconds:.0f} s: {listed}. Attempts cut short and made again: {result.interrupted}.")
    table("fault", "times")
    for fault, times in result.faults.items():
        row(fault, str(times))
    return Outcome([result], [fault for fault, times in result.faults.items() if times])


def _jobs(number: int, rng: random.Random) -> list[dict[str, Any]]:
    return [
        {
            "id": f"j{index}",
            "gpus": rng.choice((0, 1, 1, 1, 2, 3)),
            "est_hours": 2 / 3600,
            "deps": [f"j{rng.randrange(index)}"] if index and rng.random() < 0.3 else [],
            "command": JOB.replace("SECONDS", f"{rng.uniform(0.5, 3.5):.2f}"),
        }
        for index in range(number)
    ]


def _status(env: Mapping[str, str]) -> dict[str, Any]:
    return dict(json.loads(call([paths.SWEEPFLOW, "status", "soak", "--json"], env)))


def _harass(troubles: Troubles, events: Path, rng: random.Random, pause: float) -> Counter[str]:
    """Each trouble waits until jobs start again after the one before, so that it meets a working system."""
    met = Counter[str]()
    for name, trouble in itertools.chain.from_iterable(troubles.deck() for _ in itertools.count()):
        wait_until(partial(_has_moved_on, troubles.env, events, events.stat().st_size), "a job to start")
        time.sleep(rng.uniform(0, 2 * pause))
        if not _status(troubles.env)["active"]:
            break
        progress(name)
        with suppress(psutil.NoSuchProcess):
            met[name] += trouble()
    return met


def _has_moved_on(env: Mapping[str, str], events: Path, size: int) -> bool:
    time.sleep(1)
    with events.open() as file:
        file.seek(size)
        return " start" in file.read() or not _status(env)["active"]


def _judge(
    folder: Path, env: Mapping[str, str], jobs: list[dict[str, Any]], met: Counter[str], seconds: float
) -> Row:
    events = [tuple(line.split()) for line in (folder / "events").read_text().splitlines()]
    seen, kinds = Counter(events), Counter(kind for _, kind in events)
    shown = _status(env)["jobs"]
    done = {job["id"] for job in shown if job["state"] == "done"}
    first = {event: place for place, event in reversed(list(enumerate(events)))}
    needs = [(str(job["id"]), need) for job in jobs for need in job["deps"]]
    faults = {
        "a GPU shared": kinds["shared"],
        "a job run twice at once": kinds["twice"],
        "an orphan left": sum(_works_in(process, folder) for process in psutil.process_iter()),
        "a false success": sum(not seen[job, "end"] for job in done),
        "finished work repeated": sum(times - 1 for (_, kind), times in seen.items() if kind == "end"),
        "a job before what it needs": sum(
            first.get((job, "start"), len(events)) < first.get((need, "end"), len(events))
            for job, need in needs
        ),
        "a job not done": len(jobs) - len(done),
        "a kind of trouble that never struck": sum(not times for times in met.values()),
    }
    for job in (job for (job, kind), times in seen.items() if kind == "end" and times > 1):
        progress(f"repeated: {(folder / 'home/runs/soak' / job / '.sweepflow/record.json').read_text()}")
    return Row(len(jobs), seconds, dict(met), kinds["start"] - kinds["end"], faults)


def _works_in(process: psutil.Process, folder: Path) -> bool:
    with suppress(psutil.Error):
        return Path(process.cwd()) == folder.resolve()
    return False
