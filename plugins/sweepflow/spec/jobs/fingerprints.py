"""A job's fingerprint: a hash of its definition that is the same in any home."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from sweepflow.spec.expr import paths
from sweepflow.spec.parse.values import Raw


def portable(root: str, value: Any) -> Any:
    """Return the value with the home taken out of its paths, before quoting changes their spelling."""
    if isinstance(value, str):
        if root not in value:
            return value
        text = value.replace(root, "/SWEEPFLOW_RUNS")
        return Raw(text) if isinstance(value, Raw) else text
    if isinstance(value, list):
        return [portable(root, item) for item in value]
    return {key: portable(root, item) for key, item in value.items()} if isinstance(value, dict) else value


def of(
    command: str,
    env: Mapping[str, str],
    secrets: Mapping[str, str],
    cwd: str | None,
    inputs: Iterable[str],
    more: Any = None,
) -> str:
    """Return the fingerprint of a job's definition.

    Stored results are matched by this, so a change to its recipe makes every done job stale.
    """
    declared: dict[str, Any] = {}
    for name, value in env.items():
        # The variables' order counts only where one uses another that is declared before it.
        declared[name] = value, [used for used in paths.variables(value) if used in declared]
    parts = [
        command.rstrip("\n"),
        sorted(declared.items()),
        sorted(secrets.items()),
        cwd,
        sorted(inputs),
        more,
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def combined(own: str, services: Iterable[str]) -> str:
    """Return the fingerprint of a job that uses services, given theirs."""
    return hashlib.sha256(" ".join([own, *sorted(services)]).encode()).hexdigest()[:32]
