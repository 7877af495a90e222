"""`beaker`: the settings of `submit --to beaker`, checked one mapping at a time."""

from typing import Any

from sweepflow.spec import convert
from sweepflow.spec.values import plain

KEYS = ("workspace", "image", "cluster", "budget", "priority", "preemptible", "datasets", "result")


def read(value: Any) -> dict[str, Any]:
    return dict(plain(convert.fields(convert.mapping(value), KEYS)))
