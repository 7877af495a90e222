"""The plans that the systems are given."""

from collections.abc import Callable
from pathlib import Path
from random import Random

from benchmarks import paths, product
from benchmarks.errors import BenchmarkError
from benchmarks.plan import GPUS, Job, Plan, parse


def campaign() -> Plan:
    """A real study: 1- and 2-GPU training runs behind chains of preparation, and a reserved GPU."""
    return product.plan_of(paths.EXPERIMENTS / "tdprm.yaml", "campaign")


def wide() -> Plan:
    """An urgent job for the whole machine, ready just after small ones have filled it."""
    hours = (2.0, 3.0, 4.0, 2.5, 3.5)
    narrow = (Job(f"n{number:02}", 1, 10, hours[number % len(hours)]) for number in range(32))
    return Plan("wide", (Job("prep", 0, 0, 0.5), Job("wide", GPUS, 1, 2.0, ("prep",)), *narrow))


def short() -> Plan:
    """A sweep in which hand-overs count: 1 to 3 hours a job, no two alike, so that few end together."""
    jobs = 64
    hours = (1 + 2 * (number * 39 % jobs) / (jobs - 1) for number in range(jobs))
    return Plan("short", tuple(Job(f"s{number:02}", 1, 0, length) for number, length in enumerate(hours)))


def shares() -> Plan:
    """64 probes that take a quarter of a GPU each, among 16 jobs that take one or two."""
    rng = Random(0)
    probes = (Job(f"p{number:02}", 1, 0, rng.uniform(1, 4), share=0.25) for number in range(64))
    whole = (Job(f"w{number:02}", 1 + number % 4 // 3, 0, rng.uniform(2, 6)) for number in range(16))
    return Plan("shares", tuple(rng.sample(jobs := [*probes, *whole], len(jobs))))


def from_file(file: Path) -> Plan:
    try:
        return parse(file.stem, file.read_text())
    except OSError as error:
        raise BenchmarkError(str(error)) from error


PLANS: dict[str, Callable[[], Plan]] = {"campaign": campaign, "wide": wide, "short": short, "shares": shares}
