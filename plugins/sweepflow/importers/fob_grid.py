"""FOB's rule that every list, at any depth, is a choice; as the bound axes of a matrix."""

import itertools
import math
from typing import Any

from sweepflow.importers.reading import Reading, about, distinct
from sweepflow.spec import limits
from sweepflow.spec.points import identity
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import as_text

# Dotted key -> a value, or a list of them to go through.
Grid = dict[str, Any]
_COUNTLESS = 10**18


def grids(node: Any, reading: Reading) -> list[Grid]:
    """As few grids as cover all the runs. Only a list of mappings needs more than one."""
    check_count(node)
    return _grids(node, reading, "")


def check_count(*sections: Any) -> None:
    """Before anything is expanded."""
    limits.JOBS.check(math.prod(map(_runs, sections)), "the file would give at least")


def _runs(node: Any) -> int:
    if isinstance(node, list):
        return sum(map(_runs, node)) or 1
    runs = 1
    for item in node.values() if isinstance(node, dict) else ():
        runs = min(runs * _runs(item), _COUNTLESS)
    return runs


def _grids(node: Any, reading: Reading, name: str) -> list[Grid]:
    if isinstance(node, dict) and (node or not name):
        parts = []
        for key, item in node.items():
            with about(node, key):
                parts.append(_grids(item, reading, f"{name}.{as_text(key)}" if name else as_text(key)))
        weight = math.prod(map(len, parts)) * sum(len(part[0]) for part in parts) * limits.VALUE_WEIGHT
        limits.SIZE.check(weight, "written out, its choices would take at least")
        return [
            {key: item for part in row for key, item in part.items()} for row in itertools.product(*parts)
        ]
    if not isinstance(node, list):
        return [{name: node}]
    if not node:
        raise Mistake(f"'{name}' is an empty list, from which FOB makes no runs", "give it a value")
    if any(isinstance(item, dict | list) for item in node):
        return distinct([grid for item in node for grid in _grids(item, reading, name)], name, reading)
    values = distinct(node, name, reading)
    return [{name: values if len(values) > 1 else values[0]}]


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
