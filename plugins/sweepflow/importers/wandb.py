"""A Weights & Biases sweep."""

from typing import Any

from sweepflow.importers import wandb_command
from sweepflow.importers.reading import Reading, Request, expression, field_of, section
from sweepflow.importers.wandb_space import Space
from sweepflow.spec import convert
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import Map, as_text

_KNOWN = (
    *("program", "command", "method", "parameters", "metric", "run_cap"),
    *("name", "description", "project", "entity"),
)
_METHOD = convert.choice("grid", "random", "bayes")
_GOAL = convert.choice("minimize", "maximize", "min", "max")


def experiment(request: Request, reading: Reading) -> dict[str, Any]:
    top = reading.file(request.file)
    reading.note_others(top, _KNOWN)
    if not section(top, "parameters"):
        raise Mistake("this is no W&B sweep: it has no 'parameters'", "check the file, and --from", top.place)
    if top.get("method") is None:
        raise Mistake("the sweep names no 'method'", "add method: grid, random or bayes", top.place)
    method = field_of(top, "method", _METHOD)
    if method == "bayes":
        reading.note(
            "Bayesian search has no counterpart: the points are drawn at random from the same ranges"
        )
    space = Space(method == "grid", reading)
    point = space.point(top["parameters"])
    keys = wandb_command.job_keys(top, reading, space.is_nested)
    if "args" in keys and _has_null([point, space.axes]):
        reading.note("a parameter that is null gives no argument, where W&B would have passed None")
    if request.gpus is None:
        reading.note("a sweep does not say how many GPUs a run needs, so each gets 1: change 'gpus'")
    train = {
        "matrix": _matrix(top, space, request, reading),
        "let": {"point": point},
        **keys,
        # Where an agent tells wandb.init the values for wandb.config.
        "env": {} if "file" in keys["config"] else {"WANDB_SWEEP_PARAM_PATH": expression("job.config")},
        "tracking": {"tools": "wandb", "group": top["name"]} if top.get("name") else "wandb",
        "gpus": 1 if request.gpus is None else request.gpus,
    }
    return {
        "description": top.get("description"),
        "vars": space.tables,
        "env": {
            f"WANDB_{key.upper()}": as_text(top[key]).replace("$", "$$")
            for key in ("project", "entity")
            if top.get(key)
        },
        "report": _report(top, space, reading),
        "jobs": {"train": {key: value for key, value in train.items() if value != {}}},
    }


def _has_null(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_has_null, inner))


def _matrix(top: Map, space: Space, request: Request, reading: Reading) -> dict[str, Any]:
    count = request.count or field_of(top, "run_cap", convert.count)
    if space.is_grid or not space.axes:
        if count and count < space.size:
            reading.note(
                f"the limit of {count} runs is left out: a grid always has all of its {space.size:.0f}"
            )
        return space.axes
    if not count:
        message = "this search has no end, so it needs a count"
        raise Mistake(message, "add --count N, or 'run_cap' to the sweep", top.places["method"])
    if count > space.size:
        reading.note(f"there are only {space.size:.0f} different points, not {count}, and each runs once")
    return {"sample": {"count": int(min(count, space.size)), "seed": 0, "axes": space.axes}}


def _report(top: Map, space: Space, reading: Reading) -> dict[str, Any]:
    metric = section(top, "metric")
    reading.note_others(metric, ("name", "goal"), "metric.")
    found: dict[str, Any] = {}
    if repeats := [name for name in space.axes if name.replace(".", "_").split("_")[-1] == "seed"]:
        found["repeats"] = repeats
    if metric.get("name"):
        found["goals"] = {metric["name"]: field_of(metric, "goal", _GOAL) or "minimize"}
    return found
