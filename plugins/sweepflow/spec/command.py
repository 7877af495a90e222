"""What a job runs: its command and its variables. The plan and a job's start both render them here."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sweepflow.spec import arguments, convert, paths, quoting
from sweepflow.spec.bash import Slot
from sweepflow.spec.entry import variable_name
from sweepflow.spec.problems import Mistake
from sweepflow.spec.script import Script
from sweepflow.spec.values import Raw, as_text, is_unset, shown

_BARE = Slot()


def merged(key: str, layers: Iterable[Any]) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for layer in layers:
        if not is_unset(layer):
            layer = convert.named(key, convert.mapping, layer)
            result = arguments.overlay(result, layer) if result and key == "args" else result | layer
    return result


def command(script: Script, values: Sequence[Any], words: Sequence[Any]) -> str:
    return str(script.fill(values, [_argument(word) for word in words]))


def _argument(word: Any) -> str:
    if isinstance(word, Raw):
        return quoting.quote(word, _BARE)
    if isinstance(word, str):
        return quoting.word(word)
    return "".join(map(_argument, word)) if isinstance(word[-1], Raw) else quoting.word("".join(word))


def environment(declared: Mapping[Any, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The plain variables, and those that secrets fill."""
    env, secrets = {}, {}
    for key, value in declared.items():
        name = variable_name(key)
        if isinstance(value, dict):
            if list(value) != ["secret"] or not isinstance(value["secret"], str) or "\0" in value["secret"]:
                fix = f"write {name}: {{secret: NAME}}; for JSON, use quotes or '| tojson'"
                raise Mistake(f"the variable {name} cannot be {shown(value)}", fix).about(name)
            secrets[name] = str(value["secret"])
        elif isinstance(value, list):
            raise Mistake(
                f"the variable {name} cannot be a list", "write it as one text, or use | join(',')"
            ).about(name)
        elif not is_unset(value):
            env[name] = paths.env_value(value)
    return env, secrets


def without(root: str, value: Any) -> Any:
    """The value with the experiment's folder in the home taken out, before quoting can change its spelling."""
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
    declared: list[Any] = []
    for name, value in env.items():
        # The variables' order counts only where one uses another that is declared before it.
        earlier = [used for used in paths.variables(value) if any(used == other for other, _, _ in declared)]
        declared.append((name, value, earlier))
    parts = [command.rstrip("\n"), sorted(declared), sorted(secrets.items()), cwd, sorted(inputs), late]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def labels(axes: Mapping[str, Any]) -> dict[str, str]:
    return {str(axis): str(as_text(value)) for axis, value in axes.items()}
