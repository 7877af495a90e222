"""The GPUs that a home has lent. They are kept in the home, so a loan lasts over a reboot."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sweepflow.store.files import read_record, write_record
from sweepflow.store.home import Home


@dataclass(frozen=True, slots=True)
class LentGpu:
    uuid: str
    # Seconds since the epoch.
    until: float
    to: str = ""
    # Whether the home's jobs that run there are stopped.
    now: bool = False


@dataclass(frozen=True, slots=True)
class Loans:
    gpus: tuple[LentGpu, ...] = ()


def loans_file(home: Home) -> Path:
    return home.queue / "loans.json"


def lent_gpus(home: Home) -> tuple[LentGpu, ...]:
    """Return the loans that are in force."""
    loans = read_record(loans_file(home), Loans) or Loans()
    return tuple(each for each in loans.gpus if each.until > time.time())


def save_loans(home: Home, gpus: Iterable[LentGpu]) -> None:
    write_record(loans_file(home), Loans(tuple(gpus)))
