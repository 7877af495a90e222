"""The tables of learning curves. A row is one training run, with its numbers separated by spaces."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import BenchmarkError


@dataclass(frozen=True)
class Table:
    name: str
    metric: str
    # The factor between the metric and a loss.
    sign: int
    # A result within this much of the best counts as finding it.
    near: float
    column: str = "values"

    @property
    def label(self) -> str:
        return f"{self.name}, {self.metric}"


TABLES = (
    Table("quicktune", "accuracy", -1, 1.0),
    Table("lora", "perplexity", 1, 0.01),
    Table("lora", "BLEU", -1, 1.0, "bleu"),
    Table("taskset", "loss", 1, 0.01),
    Table("lcbench", "loss", 1, 0.01),
    Table("lcbench", "accuracy", -1, 1.0, "accuracy"),
)


@dataclass(frozen=True)
class Curve:
    losses: list[float]
    seconds: list[float]
    settings: Mapping[str, str]

    @property
    def best(self) -> float:
        return min((each for each in self.losses if math.isfinite(each)), default=math.inf)


def tasks_of(table: Table, folder: Path) -> dict[str, list[Curve]]:
    """Return each task's curves. Where the table has no times, every step takes a second."""
    found: dict[str, list[Curve]] = {}
    path = folder / f"{table.name}.csv"
    try:
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                losses = [table.sign * float(each) for each in row[table.column].split()]
                seconds = [float(each) for each in row.get("seconds", "").split()] or [1.0] * len(losses)
                found.setdefault(row["task"], []).append(Curve(losses, seconds, row))
    except (OSError, KeyError, ValueError) as error:
        raise BenchmarkError(f"cannot read {path}: {error!r}") from None
    return found
