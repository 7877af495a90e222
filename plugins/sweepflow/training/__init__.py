"""Helpers for training scripts. They need neither Airflow nor any machine-learning package."""

from sweepflow.training.batches import BatchSplit, split_batch
from sweepflow.training.completeness import is_complete, is_evaluated, newest_checkpoint
from sweepflow.training.numbers import TrainingError
from sweepflow.training.rates import checkpoint_lr_weights

__all__ = [
    "BatchSplit",
    "TrainingError",
    "checkpoint_lr_weights",
    "is_complete",
    "is_evaluated",
    "newest_checkpoint",
    "split_batch",
]
