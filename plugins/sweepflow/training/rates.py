"""How much learning each checkpoint stands for."""

from collections.abc import Iterable
from itertools import pairwise

from sweepflow.training.numbers import TrainingError, real, whole


def checkpoint_lr_weights(
    checkpoint_epochs: Iterable[int] | None, peak_lr: float, epochs: int, warmup_ratio: float
) -> dict[int, float]:
    """Each checkpoint's mean learning rate since the one before, under linear warm-up and linear decay.

    Epochs count from 0, and a checkpoint is taken at its epoch's end. `None` stands for every epoch.
    """
    total, peak = whole("epochs", epochs, 1), real("peak_lr", peak_lr)
    warmup = real("warmup_ratio", warmup_ratio, 1) * total
    ends = [epoch + 1 for epoch in _chosen(checkpoint_epochs, total)]
    return {
        end - 1: peak * (_area(end, warmup, total) - _area(start, warmup, total)) / (end - start)
        for start, end in pairwise([0, *ends])
    }


def _chosen(given: Iterable[int] | None, total: int) -> list[int]:
    if given is None:
        return list(range(total))
    chosen = [whole("a checkpoint's epoch", epoch, 0) for epoch in given]
    for epoch in chosen:
        if epoch >= total:
            raise TrainingError(
                f"a run of {total} epochs has no epoch {epoch}", f"count from 0 to {total - 1}"
            )
    for before, epoch in pairwise(chosen):
        if epoch <= before:
            fault = "is given twice" if epoch == before else f"comes after epoch {before}"
            raise TrainingError(f"epoch {epoch} {fault}", "list each checkpoint once, in rising order")
    return chosen


def _area(time: float, warmup: float, total: int) -> float:
    """Under the schedule from the start until `time`, with a peak of 1. Its two sides are triangles."""
    if time <= warmup:
        return time**2 / (2 * warmup) if time else 0.0
    return total / 2 - (total - time) ** 2 / (2 * (total - warmup))
