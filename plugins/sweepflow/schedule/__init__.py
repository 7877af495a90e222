"""The queue's one policy, as pure functions. A forecast and a real run decide with the same code."""

from sweepflow.schedule.model import Entry, Forecast, Queue, Running, Slot, Start
from sweepflow.schedule.ordering import reprioritised
from sweepflow.schedule.packing import pack
from sweepflow.schedule.policy import decide
from sweepflow.schedule.reasons import explain
from sweepflow.schedule.simulation import simulate

__all__ = [
    "Entry",
    "Forecast",
    "Queue",
    "Running",
    "Slot",
    "Start",
    "decide",
    "explain",
    "pack",
    "reprioritised",
    "simulate",
]
