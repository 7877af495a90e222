"""The `service` key, which makes a job a server for others."""

from typing import Any

from sweepflow.plan import Service
from sweepflow.spec.parse.values import is_bool
from sweepflow.spec.schema import convert

# Without a `ready`, a service is ready once its port takes a connection.
LISTENS = ": > /dev/tcp/127.0.0.1/${{ job.port }}"


def read(value: Any) -> Service:
    """Return the service. Its `ready` is empty where the value has none."""
    if is_bool(value) and value:
        return Service("")
    given = convert.fields(convert.mapping(value), ("ready", "timeout"))
    ready = convert.named("ready", convert.text, given.get("ready", "")).strip()
    if "timeout" not in given:
        return Service(ready)
    return Service(ready, convert.named("timeout", convert.positive_seconds, given["timeout"]))
