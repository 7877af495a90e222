"""Short jobs on the real scheduler while its parts are killed at random. The jobs keep the evidence."""

import argparse
import json
import random
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks import paths, product
from benchmarks.options import count, positive_number
from benchmarks.processes import call, scratch
from benchmarks.report import Outcome, progress, row, say, table

SERVICES = ("scheduler", "api-server", "dag-processor")
# How often each is chosen.
VICTIMS = {"guard": 6, "task runner": 6, "dispatcher": 3, "scheduler": 1, "api-server": 1, "everything": 1}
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
    kills: Mapping[str, int]
    interrupted: int
    faults: Mapping[str, int]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=count, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=positive_number, default=6, help="mean seconds between kills")


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    rng = random.Random(options.seed)
    with scratch() as folder:
        env, jobs = product.isolated(folder), _jobs(options.jobs, rng)
        (folder / "soak.json").write_text(json.dumps({"jobs": jobs}))
        try:
            call([paths.SWEEPFLOW, "run", folder / "soak.json", "--detach"], env)
            began = time.monotonic()
            kills = _harass(env, rng, options.pause)
            result = _judge(folder, env, jobs, kills, time.monotonic() - began)
        finally:
            call([paths.SWEEPFLOW, "down", "--stop-jobs"], env)
    say(f"## {result.jobs} jobs under random kills (seed {options.seed})")
    killed = ", ".join(f"{victim} {times}" for victim, times in sorted(result.kills.items()))
    say(f"{result.seconds:.0f} s. Killed: {killed}. Attempts cut short and made again: {result.interrupted}.")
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


def _harass(env: Mapping[str, str], rng: random.Random, pause: float) -> Counter[str]:
    kills = Counter[str]()
    while _status(env)["active"]:
        time.sleep(rng.uniform(0, 2 * pause))
        (victim,) = rng.choices(list(VICTIMS), list(VICTIMS.values()))
        if processes := _find(victim, Path(env["SWEEPFLOW_HOME"]), rng):
            progress(f"killing {victim}")
            kills[victim] += 1
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if victim in (*SERVICES, "everything"):
            psutil.wait_procs(processes, timeout=1)
            call([paths.SWEEPFLOW, "up"], env)
    return kills


def _find(victim: str, home: Path, rng: random.Random) -> list[psutil.Process]:
    """Only processes of this home's own services, found from their pid files."""

    def service(name: str) -> psutil.Process:
        return psutil.Process(int((home / "pids" / f"{name}.pid").read_text()))

    try:
        if victim in (*SERVICES, "dispatcher"):
            return [service(victim)]
        family = service("scheduler").children(recursive=True)
        guards = [each for each in family if _is_guard(each)]
        if victim == "everything":
            jobs = {job for guard in guards for job in guard.children(recursive=True)}
            return [*map(service, SERVICES), *(each for each in family if each not in jobs)]
        chosen = rng.sample(guards, min(len(guards), 1))
        return chosen if victim == "guard" else [psutil.Process(guard.ppid()) for guard in chosen]
    except psutil.Error:
        return []


def _is_guard(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "sweepflow.guard" in process.cmdline()
    return False


def _judge(
    folder: Path, env: Mapping[str, str], jobs: list[dict[str, Any]], kills: Counter[str], seconds: float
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
    }
    return Row(len(jobs), seconds, dict(kills), kinds["start"] - kinds["end"], faults)


def _works_in(process: psutil.Process, folder: Path) -> bool:
    with suppress(psutil.Error):
        return Path(process.cwd()) == folder.resolve()
    return False
