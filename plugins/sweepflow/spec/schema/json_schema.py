"""A JSON Schema of experiment files, for completion and early warnings in editors.

It accepts whatever the compiler does. It cannot follow expressions or merges, so `check` refuses more.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sweepflow.spec.schema import (
    beaker,
    clusters,
    convert,
    keys,
    resources,
    search,
    settings,
    slurm,
    tracking,
)
from sweepflow.spec.shell import arguments, launcher

Schema = dict[str, Any]

_NULL: Schema = {"type": "null"}
_MAPPING: Schema = {"type": "object"}
_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_NUMERAL: Schema = {"type": "string", "pattern": r"^\s*[-+]?\.?[0-9]"}
_DURATION: Schema = {"type": "string", "pattern": r"^\s*(0\s*$|\.?[0-9].*[a-zA-Z:-])"}


def text() -> str:
    """Return the schema as JSON text."""
    definitions = {
        "expression": {"type": "string", "pattern": r"\$\{\{"},
        "top": _section(keys.TOP, keys.TOP_VALUES, _top_forms()),
        "job": _section(keys.JOB, keys.JOB_VALUES | keys.JOB_FORMS | keys.ENTRY_VALUES, _job_forms()),
        "slurm": _slurm(),
        "beaker": _fields({name: {} for name in beaker.KEYS}),
    }
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "sweepflow experiment",
        "allOf": [_ref("top")],
        "definitions": definitions,
    }
    return _written(schema, "") + "\n"


def _written(value: Any, indent: str) -> str:
    """Return JSON with a line for each key of the file, which keeps it short and its changes readable."""
    if not isinstance(value, dict) or len(indent) == 8:
        return json.dumps(value)
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(key)}: {_written(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _section(about: Mapping[str, str], values: Mapping[str, keys.Key], forms: Mapping[str, Schema]) -> Schema:
    properties = {
        name: {"description": description, **(forms.get(name) or _open(_kind(values[name].convert)))}
        for name, description in about.items()
    }
    return {
        "type": ["object", "null"],
        "properties": properties,
        "patternProperties": {"^x-": True},
        "additionalProperties": False,
    }


def _kind(read: Callable[[Any], Any]) -> Schema:
    """Return the schema of what a converter takes."""
    if isinstance(read, convert.OneOf):
        any_case = _in_any_case(read.words)
        return _any({"enum": list(read.words)}, {"type": "string", "pattern": f"^({any_case})$"})
    if read is convert.stop_signal:
        pattern = rf"^\s*({_in_any_case(['SIG'])})?({_in_any_case(convert.STOP_SIGNALS)})\s*$"
        return _any({"enum": list(convert.STOP_SIGNALS)}, {"type": "string", "pattern": pattern})
    if read is convert.boolean:
        words = {"type": "string", "pattern": r"^\s*([yY][eE][sS]|[nN][oO]|[oO][nNfF]+|[tTfF]\w{3,4})\s*$"}
        return _any({"type": "boolean"}, {"enum": [0, 1]}, words)
    kinds: dict[Callable[[Any], Any], Schema] = {
        convert.text: _TEXT,
        convert.condition: {},
        convert.mapping: _MAPPING,
        convert.count: _any({"type": "integer", "minimum": 0}, _NUMERAL),
        convert.positive_count: _any({"type": "integer", "minimum": 1}, _NUMERAL),
        convert.number: _any({"type": "number"}, _NUMERAL),
        convert.hours: _any({"type": "number", "minimum": 0}, _NUMERAL),
        convert.fraction: _any({"type": "number", "minimum": 0, "maximum": 1}, _NUMERAL),
        convert.seconds: _any({"const": 0}, _DURATION),
        convert.positive_seconds: _DURATION,
        convert.size: _any({"const": 0}, _NUMERAL),
        resources.gpus: _any(
            {"type": "integer", "minimum": 0}, {"type": "number", "minimum": 0, "maximum": 1}, _NUMERAL
        ),
        resources.cpus: _any({"type": "number", "minimum": 0}, _NUMERAL),
        resources.memory: _any({"const": 0}, _NUMERAL),
        search.budget: _any({"type": "number", "exclusiveMinimum": 0}, _NUMERAL),
        slurm.factor: _any({"type": "number", "exclusiveMinimum": 0}, _NUMERAL),
        slurm.line: _TEXT,
    }
    return kinds[read]


def _in_any_case(words: Iterable[str]) -> str:
    return "|".join("".join(f"[{c.lower()}{c.upper()}]" for c in word) for word in words)


def _top_forms() -> dict[str, Schema]:
    gpus = _many(_kind(convert.count))
    notice = {"command": _TEXT, "notifier": _TEXT, "with": _MAPPING, "on": _many(_kind(settings.EVENTS))}
    report = {"repeats": _many(_TEXT), "goals": _named(_open(_kind(search.DIRECTIONS)))}
    report["at"] = _open(_kind(settings.REPORT_AT))
    return _shared_forms() | {
        "name": _open(_TEXT),
        "jobs": {**_named(_ref("job")), "patternProperties": {"^x-": True}},
        "params": _named({}),
        "vars": _named({}),
        "defaults": {"allOf": [_ref("job")]},
        "variants": _named(_ref("top")),
        "extends": _many(_TEXT),
        "reservations": _named(_any(gpus, _fields({"gpus": gpus}))),
        "snapshot": _open(_kind(convert.boolean), _fields({"root": _TEXT, "max_size": _kind(convert.size)})),
        "notify": _many(_TEXT, _fields(notice)),
        "report": _open(_fields(report)),
        "backend": _open(_kind(convert.choice(*clusters.BACKENDS))),
    }


def _job_forms() -> dict[str, Schema]:
    boolean, texts, tools = _kind(convert.boolean), _many(_TEXT), _many(_kind(tracking.TOOLS))
    link = {"job": texts, "where": _MAPPING, "join": texts, "optional": boolean, "if": {}}
    output = dict.fromkeys(("path", "glob", "trainer_state", "command"), texts)
    output |= {"optional": boolean, "at_least": _kind(convert.count), "if": {}}
    config = {"base": _many(_TEXT, _MAPPING), "set": _many(_MAPPING), "file": _TEXT}
    launch = {"name": _kind(launcher.NAMES), "processes": _kind(convert.positive_count)}
    rule = {"steps": _kind(convert.number), "min_steps": _kind(convert.number), "by": texts}
    rule["keep"] = _kind(convert.fraction)
    return _shared_forms() | {
        "goal": _open(_named(_open(_kind(search.DIRECTIONS)))),
        "early_stop": _open({"const": False}, _fields(rule)),
        "service": _open({"type": "boolean"}, _fields({"ready": _TEXT, "timeout": _DURATION})),
        **dict.fromkeys(("run", "cwd", "checkpoint"), _open(_TEXT)),
        **dict.fromkeys(("matrix", "exclude", "include"), _many(_MAPPING)),
        **dict.fromkeys(("needs", "after", "uses", "releases"), _many(_TEXT, _fields(link))),
        **dict.fromkeys(("wait_for", "inputs"), _many(_TEXT, _fields({"path": texts, "if": {}}))),
        "metrics": _many(_TEXT, _fields({"log": texts, "file": _TEXT})),
        "outputs": _many(_TEXT, _fields(output)),
        "args": _open(_MAPPING),
        "args_from": _many(_TEXT, _fields({"command": _TEXT, "if": {}})),
        "args_style": _many(_kind(arguments.STYLES)),
        "exclusive": texts,
        "config": _open(_TEXT, {"type": "array"}, _fields(config)),
        "template": _open(_TEXT, _fields({"file": _TEXT, "placeholder": _TEXT})),
        "launcher": _open(_kind(launcher.NAMES), _fields(launch, others={})),
        "tracking": _any(tools, _fields({"tools": tools, "name": _TEXT, "group": _TEXT})),
    }


def _shared_forms() -> dict[str, Schema]:
    return {
        "let": _named({}),
        "env": _open(_named(_open(_TEXT, _fields({"secret": _TEXT})))),
        **{name: _open(_ref(name)) for name in clusters.READERS},
    }


def _slurm() -> Schema:
    fields = _fields({name: _kind(read) for name, read in slurm.OWN.items()}, others=_many(_TEXT))
    fields["properties"] |= dict.fromkeys(slurm.TAKEN, False)
    return fields


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _any(*forms: Schema) -> Schema:
    flat = [each for form in forms for each in (form["anyOf"] if list(form) == ["anyOf"] else [form])]
    return {"anyOf": [form for i, form in enumerate(flat) if form not in flat[:i]]}


def _open(*forms: Schema) -> Schema:
    """Return a schema that takes these forms, an expression, or the null that unsets a key."""
    return _any(*forms, _ref("expression"), _NULL)


def _many(*forms: Schema) -> Schema:
    """Return a schema that takes one item, or a list of them."""
    return _open(*forms, {"type": "array", "items": _open(*forms, {"type": "array"})})


def _named(item: Schema) -> Schema:
    """Return the schema of a mapping whose keys are the user's own names."""
    return {"type": ["object", "null"], "additionalProperties": item}


def _fields(known: Mapping[str, Schema], others: Schema | bool = False) -> Schema:
    properties = {name: form and _open(form) for name, form in known.items()}
    return {"type": "object", "properties": properties, "additionalProperties": others}
