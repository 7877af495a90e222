"""How large input may be, and the settings that allow more."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sweepflow.spec.parse.problems import Mistake, TooLarge
from sweepflow.spec.parse.values import Place

# What one value weighs beside its text, so that a million empty lists count as large too.
VALUE_WEIGHT = 8
# From here on a message gives no exact figure.
PAST_COUNTING = 10**18
_SAMPLES = 16
_WORTH_SAMPLING = 200

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Limit:
    """A limit on input, and the environment variable that changes it."""

    setting: str
    default: int
    unit: str
    # The setting can raise the limit from here, but not lower it.
    least: int = 0

    @property
    def value(self) -> int:
        typed = os.environ.get(self.setting, "").replace("_", "").replace(",", "").strip()
        if not typed:
            return self.default
        if not typed.isdecimal() or len(typed) > 18:
            message = f"{self.setting} is '{typed}', which is not a whole number"
            raise Mistake(message, f"set it to a number of {self.unit}, or unset it")
        return max(int(typed), self.least)

    def check(self, amount: int, what: str, place: Place | None = None) -> None:
        if amount > self.value:
            raise self.exceeded(amount, what, place)

    def exceeded(self, amount: int, what: str, place: Place | None = None) -> TooLarge:
        said = (
            f"{what} {amount:,}" if amount < PAST_COUNTING else f"{what.removesuffix(' at least')} over 10^18"
        )
        return TooLarge(
            f"{said} {self.unit}; the limit is {self.value:,}",
            f"make it smaller, or raise the limit with {self.setting}",
            place,
        )


def foreseen(items: Sequence[T], measure: Callable[[T], int]) -> int:
    """Estimate a total from the smallest of a few items, to refuse a large plan before it is made."""
    if len(items) < _WORTH_SAMPLING:
        return 0
    return len(items) * min(map(measure, random.Random(0).sample(items, _SAMPLES)))


def read_capped(path: Path) -> bytes:
    """Read a file, but at most one byte past the size limit: a pipe may have no end."""
    with path.open("rb") as file:
        return file.read(SIZE.value + 1)


SIZE = Limit("SWEEPFLOW_MAX_BYTES", 10_000_000, "bytes")
DEPTH = Limit("SWEEPFLOW_MAX_DEPTH", 64, "levels")
JOBS = Limit("SWEEPFLOW_MAX_JOBS", 100_000, "jobs")
# Of one list or mapping as it is written, so that a huge axis or list of jobs is not read to its end.
ITEMS = Limit(JOBS.setting, JOBS.default, "items", least=JOBS.default)
LINKS = Limit("SWEEPFLOW_MAX_DEPENDENCIES", 2_000_000, "dependencies")
STEPS = Limit("SWEEPFLOW_MAX_STEPS", 2_000_000, "steps")
PLAN_SIZE = Limit("SWEEPFLOW_MAX_PLAN_BYTES", 200_000_000, "bytes")
