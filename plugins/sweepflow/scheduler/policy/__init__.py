"""The queue's one policy, as pure functions. A forecast and a real run decide with the same code."""

from sweepflow.scheduler.policy.decision import account, decide, stops
from sweepflow.scheduler.policy.model import (
    OURS,
    Capacity,
    Forecast,
    Loan,
    Owner,
    Queue,
    QueuedJob,
    Running,
    Start,
    StopRequest,
    TimeSlot,
)
from sweepflow.scheduler.policy.packing import pack, reprioritised
from sweepflow.scheduler.policy.reasons import explain
from sweepflow.scheduler.policy.simulation import simulate

__all__ = [
    "OURS",
    "Capacity",
    "Forecast",
    "Loan",
    "Owner",
    "Queue",
    "QueuedJob",
    "Running",
    "Start",
    "StopRequest",
    "TimeSlot",
    "account",
    "decide",
    "explain",
    "pack",
    "reprioritised",
    "simulate",
    "stops",
]
