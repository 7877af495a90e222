"""A Beaker spec: its one task's command, variables and cluster settings."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from sweepflow.importers.reading import Reading, about, section
from sweepflow.spec import commandline, convert, launcher
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import Map, as_text

_TASK = ("name", "image", "command", "arguments", "envVars", "datasets", "result", "resources", "context")
_CONTEXT = ("cluster", "priority", "preemptible")
_LAUNCH = re.compile(r"(?<!\S)(accelerate\s+launch|torchrun|deepspeed|python[\d.]*)\s")


@dataclass(frozen=True)
class Task:
    # Bash ahead of the launcher, such as a variable's assignment.
    prefix: str = ""
    script: str = "open_instruct/finetune.py"
    launcher: dict[str, Any] = field(
        default_factory=lambda: {"name": "accelerate", "mixed_precision": "bf16"}
    )
    words: tuple[str, ...] = ()
    gpus: int | None = None
    env: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def task_of(spec: Map, reading: Reading) -> Task:
    tasks = spec["tasks"]
    if not isinstance(tasks, list) or not tasks or not isinstance(task := tasks[0], Map):
        raise Mistake("'tasks' must be a list of mappings", "check the Beaker spec", spec.places["tasks"])
    if len(tasks) > 1:
        reading.note(f"only the first of the spec's {len(tasks)} tasks is imported")
    reading.note_others(spec, ("version", "description", "budget", "tasks"))
    reading.note_others(task, _TASK, "tasks[0].")
    resources = section(task, "resources")
    reading.note_others(resources, ("gpuCount",), "resources.")
    with about(resources, "gpuCount"):
        gpus = resources.get("gpuCount") and convert.named("gpuCount", convert.count, resources["gpuCount"])
    with about(task, "arguments" if "arguments" in task else "command"):
        prefix, script, chosen, words = _command(task, reading)
    return Task(prefix, script, chosen, words, gpus, _env(task), _settings(spec, task, reading))


def _command(task: Map, reading: Reading) -> tuple[str, str, dict[str, Any], tuple[str, ...]]:
    parts = [convert.text(part) for key in ("command", "arguments") for part in convert.flat(task.get(key))]
    line = parts[2] if parts[1:2] in (["-c"], ["-lc"]) and parts[2:] else shlex.join(parts)
    starts = list(_LAUNCH.finditer(line))
    words = commandline.words(line[starts[-1].end() :].replace(" \\ ", " ")) if starts else []
    script = next((i for i, word in enumerate(words) if word.endswith(".py")), None)
    if script is None:
        fix = "it should be like: accelerate launch OPTIONS script.py OPTIONS"
        raise Mistake("the task's command starts no Python script", fix, None if parts else task.place)
    name, options = starts[-1][1].split()[0], commandline.options(words[:script])
    if fitted := [
        key
        for key in options
        if key.replace("-", "_") in (*launcher.FITTED_OPTIONS, *launcher.DEVICE_OPTIONS)
    ]:
        reading.note(
            f"the launcher's {', '.join(fitted)}: left out, since they follow 'gpus', on one machine"
        )
    own = {key: value for key, value in options.items() if key not in fitted}
    if variables := [word for word in (*map(as_text, own.values()), *words[script:]) if "$" in word]:
        reading.note(f"{', '.join(variables)}: now text; write ${{{{ env.NAME }}}} for a variable")
    chosen = {} if name.startswith("python") else {"name": name, **own}
    return line[: starts[-1].start()].lstrip(), words[script], chosen, tuple(words[script + 1 :])


def _env(task: Map) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in convert.flat(task.get("envVars")):
        with about(task, "envVars"):
            if not isinstance(entry, dict) or not entry.get("name"):
                raise Mistake("each of 'envVars' needs a 'name'", "write {name: N, value: V}")
        value = entry.get("value")
        text = value.replace("$", "$$") if isinstance(value, str) else "" if value is None else value
        found[as_text(entry["name"])] = {"secret": entry["secret"]} if entry.get("secret") else text
    return found


def _settings(spec: Map, task: Map, reading: Reading) -> dict[str, Any]:
    context, image = section(task, "context"), section(task, "image")
    reading.note_others(context, _CONTEXT, "context.")
    found = {
        "image": image.get("beaker") or image,
        "budget": spec.get("budget"),
        **{key: context.get(key) for key in _CONTEXT},
        "datasets": task.get("datasets"),
        "result": section(task, "result").get("path"),
    }
    return {key: value for key, value in found.items() if value not in (None, {})}
