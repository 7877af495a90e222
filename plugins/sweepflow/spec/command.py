"""What a job runs: its command and its variables. The plan and a job's start both render them here."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sweepflow.spec import arguments, convert, paths, quoting
from sweepflow.spec.bash import Slot
from sweepflow.spec.problems import Mistake
from sweepflow.spec.script import Script
from sweepflow.spec.values import Raw, as_text, is_unset, shown

_BARE = Slot()


class Secret(NamedTuple):
    name: str


# None takes a variable out of the layers below.
EnvLayer = dict[str, str | Secret | None]


def args_layer(value: Any) -> dict[Any, Any]:
    return {} if is_unset(value) else dict(convert.named("args", convert.mapping, value))


def merged_args(layers: Iterable[dict[Any, Any] | None]) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for layer in filter(None, layers):
        result = arguments.overlay(result, layer) if result else layer
    return result


def command(script: Script, values: Sequence[Any], words: Sequence[Any]) -> str:
    return str(script.fill(values, [argument(word) for word in words]))


def argument(word: Any) -> str:
    if isinstance(word, Raw):
        return quoting.quote(word, _BARE)
    if isinstance(word, str):
        return quoting.word(word)
    return "".join(map(argument, word)) if isinstance(word[-1], Raw) else quoting.word("".join(word))


def env_layer(value: Any) -> EnvLayer:
    declared = {} if is_unset(value) else convert.named("env", convert.mapping, value)
    return dict(_variable(name, item) for name, item in declared.items())


def _variable(key: Any, value: Any) -> tuple[str, str | Secret | None]:
    name = str(as_text(key))
    if not re.fullmatch(r"[^=\s\0]+", name):
        raise Mistake(f"{shown(name)} cannot be a variable's name", "write NAME: value").about(name)
    if isinstance(value, list):
        fix = "write it as one text, or use | join(',')"
        raise Mistake(f"the variable {name} cannot be a list", fix).about(name)
    if not isinstance(value, dict):
        return name, None if is_unset(value) else paths.env_value(value)
    if list(value) != ["secret"] or not isinstance(secret := value["secret"], str) or "\0" in secret:
        fix = f"write {name}: {{secret: NAME}}; for JSON, use quotes or '| tojson'"
        raise Mistake(f"the variable {name} cannot be {shown(value)}", fix).about(name)
    return name, Secret(str(secret))


def merged_env(layers: Iterable[EnvLayer | None]) -> tuple[dict[str, str], dict[str, str]]:
    """The plain variables, and those that secrets fill."""
    merged = {name: value for layer in layers if layer for name, value in layer.items()}
    env = {name: value for name, value in merged.items() if isinstance(value, str)}
    return env, {name: value.name for name, value in merged.items() if isinstance(value, Secret)}


def without(root: str, value: Any) -> Any:
    """The value with the home taken out of its paths, before quoting can change their spelling."""
    if isinstance(value, str):
        if root not in value:
            return value
        text = value.replace(root, "/SWEEPFLOW_RUNS")
        return Raw(text) if isinstance(value, Raw) else text
    if isinstance(value, list):
        return [without(root, item) for item in value]
    return {key: without(root, item) for key, item in value.items()} if isinstance(value, dict) else value


def fingerprint(
    command: str,
    env: Mapping[str, str],
    secrets: Mapping[str, str],
    cwd: str | None,
    inputs: Iterable[str],
    late: Any = None,
) -> str:
    """Stored results are matched by this, so a change to its recipe makes every done job stale."""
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
        late,
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def labels(axes: Mapping[str, Any]) -> dict[str, str]:
    return {str(axis): str(as_text(value)) for axis, value in axes.items()}
