"""A global batch, shared among devices and accumulation steps."""

import math
from typing import NamedTuple

from sweepflow.training.numbers import TrainingError, whole

_LARGEST = 10**12


class BatchSplit(NamedTuple):
    per_device: int
    accumulation: int


def split_batch(global_batch: int, max_per_device: int, devices: int = 1, halvings: int = 0) -> BatchSplit:
    """The largest device batch for which per_device × accumulation × devices is exactly `global_batch`.

    A job with no GPU is one process, so 0 devices count as 1. Each of `halvings` at least halves the device
    batch itself, down to 1: halving the limit would change nothing where the batch was already far below it.
    """
    total, count = whole("global_batch", global_batch, 1), whole("devices", devices, 0) or 1
    if total > _LARGEST:
        raise TrainingError(f"global_batch is over {_LARGEST:,}", "count examples, not tokens")
    share, rest = divmod(total, count)
    if rest:
        near = " or ".join(str(n * count) for n in (share, share + 1) if n)
        raise TrainingError(
            f"a global batch of {total} does not divide among {count} devices",
            f"use a batch of {near}, or another number of devices",
        )
    per_device = _largest_divisor(share, whole("max_per_device", max_per_device, 1))
    for _ in range(min(whole("halvings", halvings, 0), per_device.bit_length())):
        per_device = _largest_divisor(share, max(1, per_device // 2))
    return BatchSplit(per_device, share // per_device)


def _largest_divisor(number: int, most: int) -> int:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return max(n for n in (*small, *(number // n for n in small)) if n <= most)
