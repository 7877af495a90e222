"""Checks of the numbers that the helpers are given."""

import math
import operator
from typing import Any

from sweepflow.errors import SweepflowError


class TrainingError(SweepflowError, ValueError):
    """A helper was asked for something that cannot be."""


def whole(name: str, value: Any, least: int) -> int:
    """3.0 counts, since the Trainer's own `num_train_epochs` is a float."""
    number = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(number, bool) or not hasattr(number, "__index__") or number < least:
        raise TrainingError(f"{name} is {value!r}", f"give a whole number from {least} up")
    return int(operator.index(number))


def real(name: str, value: Any, most: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not hasattr(value, "__float__")
        or not 0 <= value <= most
        or value == math.inf
    ):
        raise TrainingError(
            f"{name} is {value!r}", f"give a number from 0 {'up' if most == math.inf else f'to {most}'}"
        )
    return float(value)
