"""FOB's rule that every list, at any depth, is a choice; as the bound axes of a matrix."""

import itertools
import math
from typing import Any

from sweepflow.spec import limits
from sweepflow.spec.points import identity
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import as_text

# Dotted key -> a value, or a list of them to go through.
Grid = dict[str, Any]


def grids(node: Any, name: str = "") -> list[Grid]:
    """As few grids as cover all the runs. Only a list of mappings needs more than one."""
    if isinstance(node, dict) and (node or not name):
        parts = [
            grids(item, f"{name}.{as_text(key)}" if name else as_text(key)) for key, item in node.items()
        ]
        limits.JOBS.check(math.prod(map(len, parts)), "the file would give at least")
        return [
            {key: item for part in row for key, item in part.items()} for row in itertools.product(*parts)
        ]
    if not isinstance(node, list):
        return [{name: node}]
    if not node:
        raise Mistake(f"'{name}' is an empty list, from which FOB makes no runs", "give it a value")
    if any(isinstance(item, dict | list) for item in node):
        return _distinct([grid for item in node for grid in grids(item, name)])
    values = _distinct(node)
    return [{name: values if len(values) > 1 else values[0]}]


def _distinct(values: list[Any]) -> list[Any]:
    """FOB passes over repeats."""
    return list({identity(value): value for value in values}.values())


def named(node: Any) -> list[Any]:
    """The entries of `task` or `optimizer`, in any of the ways that FOB takes them, each with a `name`."""
    if (
        isinstance(node, dict)
        and "name" not in node
        and all(isinstance(v, dict | None) for v in node.values())
    ):
        return [{"name": name, **(body or {})} for name, body in node.items()]
    entries = [
        item if isinstance(item, dict) else {"name": item}
        for item in (node if isinstance(node, list) else [node])
    ]
    return [{"name": entry.get("name"), **entry} for entry in entries]


def split_constants(alternatives: list[Grid]) -> tuple[Grid, list[Grid]]:
    """What all runs share, and what is left of each grid."""
    shared = {
        key: value
        for key, value in alternatives[0].items()
        if not isinstance(value, list)
        and all(key in other and identity(other[key]) == identity(value) for other in alternatives)
    }
    return shared, [{key: value for key, value in grid.items() if key not in shared} for grid in alternatives]
