"""Counts the steps of one expression, so that none can run for long.

Steps, not seconds: a file must give the same plan on a busy machine as on an idle one.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from sweepflow.spec import limits

# Steps, in rough proportion to the time that they take.
_CALL = 6
_ITEM = 2
_CHARACTERS_A_STEP = 16
_SLOW_CHARACTER = 10
# Filters that go through a text in Python.
_SLOW = ("wordwrap", "wordcount", "urlize", "urlencode", "striptags", "title", "pprint")
# Those that take no longer for a larger value.
_QUICK = ("length", "count", "first", "last", "default", "d", "defined", "undefined", "none", "len")


class _Count(threading.local):
    # None between expressions.
    steps: int | None = None
    most = 0


_count = _Count()


def counted(work: Callable[[Any], Any], argument: Any) -> Any:
    """A `let` that an expression uses counts as part of it."""
    if _count.steps is not None:
        return work(argument)
    _count.steps = _count.most = 0
    try:
        return work(argument)
    finally:
        _count.steps = None


def spend(steps: int) -> None:
    if _count.steps is None:
        return
    _count.steps = spent = _count.steps + steps
    # Most expressions never get so far, and need not look the setting up.
    if spent > _count.most and spent > 1000:
        _count.most = limits.STEPS.value
        limits.STEPS.check(spent, "the expression takes at least")


def spend_on(name: str, values: Iterable[Any]) -> None:
    """For a call of the filter, test, function or operator of that name."""
    steps = _CALL
    for value in () if name in _QUICK else values:
        if isinstance(value, str):
            steps += len(value) * _SLOW_CHARACTER if name in _SLOW else len(value) // _CHARACTERS_A_STEP
        elif isinstance(value, list | dict):
            steps += len(value) * (_SLOW_CHARACTER if name in _SLOW else _ITEM)
    spend(steps)
