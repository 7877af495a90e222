"""The keys of an experiment file: the one table that checking, defaults and the reference's test go by."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sweepflow.spec import arguments, clusters, convert, launcher, tracking
from sweepflow.spec.problems import Problems, closest, suggest
from sweepflow.spec.values import Map, Place, as_text, shown


@dataclass(frozen=True, slots=True)
class Key:
    """A key that holds one value, which becomes the field of the same name in a `Job` or a `Plan`."""

    convert: Callable[[Any], Any]
    default: Any = None
    # Whether it decides what the graph or the queue looks like, which a trigger form cannot change.
    shapes: bool = True


JOB_VALUES = {
    "gpus": Key(convert.count, 0),
    "nodes": Key(convert.positive_count, 1),
    "priority": Key(convert.number, 0.0),
    "reservation": Key(convert.text),
    "hold": Key(convert.boolean, False),
    "allow_failure": Key(convert.boolean, False),
    "retries": Key(convert.count, 0),
    "estimate": Key(convert.hours, shapes=False),
    "first_look": Key(convert.fraction, shapes=False),
    "timeout": Key(convert.positive_seconds, shapes=False),
    "grace": Key(convert.seconds, 30.0, shapes=False),
    "stall": Key(convert.positive_seconds, shapes=False),
    "metrics": Key(convert.text, shapes=False),
}
# These say how the job is made, and are not kept in it.
JOB_FORMS = {
    "if": Key(convert.condition, True),
    "id": Key(convert.text),
    "baseline": Key(convert.mapping, {}),
    "args_style": Key(arguments.style, frozenset(), shapes=False),
    "exclusive": Key(arguments.groups, (), shapes=False),
    "launcher": Key(launcher.read, shapes=False),
    "tracking": Key(tracking.read, shapes=False),
}
JOB_LISTS = ("needs", "after", "releases", "wait_for", "inputs", "outputs", "args_from")
JOB = (
    *("run", "args", "env", "cwd", "let", "matrix", "exclude", "include", "config", "template"),
    *JOB_VALUES,
    *JOB_FORMS,
    *JOB_LISTS,
    *clusters.READERS,
)

TOP_VALUES = {
    "description": Key(convert.text, "", shapes=False),
    "order": Key(convert.choice("priority", "packed"), "priority"),
    "max_parallel": Key(convert.positive_count),
    "cpu_fallback": Key(convert.boolean, False),
    "failure_streak": Key(convert.count, 3),
    "min_free_disk": Key(convert.size, 1_000_000_000),
    "backend": Key(clusters.backend, "local"),
    **{name: Key(read) for name, read in clusters.READERS.items()},
}
TOP = (
    *("name", "jobs", "params", "vars", "let", "env", "defaults", "variants", "extends"),
    *("reservations", "snapshot", "notify", "report"),
    *TOP_VALUES,
)

# What other tools call the same thing.
_SYNONYMS = {
    **dict.fromkeys(("command", "cmd", "script"), "run"),
    **dict.fromkeys(("depends_on", "deps", "dependencies", "requires"), "needs"),
    **dict.fromkeys(("hours", "est_hours", "time"), "estimate"),
    **dict.fromkeys(("tasks", "steps"), "jobs"),
    "environment": "env",
    "parameters": "params",
    "workdir": "cwd",
}


def known(mapping: Map, allowed: Collection[str], problems: Problems) -> Map:
    """The mapping's known keys. A misspelt one is reported and then read as meant, so it is one problem."""
    result = Map(mapping.place)
    for key, value in mapping.items():
        name, place = as_text(key), mapping.places[key]
        if name in allowed:
            result.put(name, value, place)
        elif not name.startswith("x-"):
            meant = _meant(name, allowed)
            problems.error(place, f"unknown key {shown(name)}", _fix(name, meant, allowed))
            if meant and meant not in mapping:
                result.put(meant, value, place)
    return result


def _meant(name: str, allowed: Collection[str]) -> str | None:
    if name in JOB or name in TOP:
        return None
    return _SYNONYMS[name] if _SYNONYMS.get(name) in allowed else closest(name, allowed)


def _fix(name: str, meant: str | None, allowed: Collection[str]) -> str:
    if meant:
        return f"did you mean '{meant}'?"
    if "jobs" not in allowed and "run" not in allowed:
        return suggest(name, allowed)
    if name in JOB:
        return "it is a job's key: move it into a job, or under 'defaults'"
    return "it is a top-level key: remove its indentation" if name in TOP else suggest(name, allowed)


def section(parent: Map, key: str, problems: Problems) -> Iterator[tuple[str, Any, Place]]:
    """The names, values and places in a mapping of the user's own names."""
    if parent.get(key) is None:
        return
    mapping = Map(parent.place)
    with problems.at(parent.places[key]):
        mapping = convert.named(key, convert.mapping, parent[key])
    for name, value in mapping.items():
        yield str(as_text(name)), value, mapping.places[name]
