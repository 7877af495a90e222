"""Imports a Weights & Biases sweep."""

import math
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from sweepflow.importers import wandb_search
from sweepflow.importers.common import (
    Code,
    ImportNotes,
    ImportOptions,
    about,
    axis,
    distinct,
    expression,
    field_of,
    literal,
    section,
)
from sweepflow.spec.matrix.points import identity
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake, suggest
from sweepflow.spec.parse.values import Map, as_text, scalar
from sweepflow.spec.schema import convert

_KEYS = ("value", "values", "probabilities", "distribution", "min", "max", "mu", "sigma", "q", "parameters")
_RANGES = ("uniform", "log_uniform", "log_uniform_values", "inv_log_uniform", "inv_log_uniform_values")
_DISTRIBUTIONS = (*_RANGES, "int_uniform", "normal", "log_normal")
_OURS = ("zip", "sample", "point", "trial")

_DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
_STYLES = {
    "args": ["equals", "booleans", "python"],
    "args_no_boolean_flags": ["equals", "python"],
    "args_no_equals": ["booleans", "python"],
    "args_no_hyphens": ["hydra"],
    "args_append_hydra": ["hydra", "append"],
    "args_override_hydra": ["hydra", "override"],
}
_WORDS = {
    "interpreter": "python",
    "args_json": "${{ point | tojson }}",
    "args_json_file": "${{ job.config }}",
}
_MACRO = re.compile(r"\$\{(env|program|interpreter|args\w*|envvar:\w+)\}", re.ASCII)

_KNOWN = (
    *("program", "command", "method", "parameters", "metric", "run_cap", "early_terminate"),
    *("name", "description", "project", "entity"),
)
_METHOD = convert.choice("grid", "random", "bayes")
_GOAL = convert.choice("minimize", "maximize", "min", "max")


@dataclass
class Space:
    """Collects the axes and tables of a sweep's `parameters`."""

    is_grid: bool
    reading: ImportNotes
    # A list of values in a grid, and a distribution in a sample.
    axes: dict[str, Any] = field(default_factory=dict)
    # Values that are mappings, which an axis would take apart. Its axis holds their positions.
    tables: dict[str, list[Any]] = field(default_factory=dict)
    is_nested: bool = False
    # How many different points there are.
    size: float = 1.0

    def point(self, parameters: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
        """Return each parameter's value, or the expression that gives it."""
        found = {}
        for key in parameters:
            with about(parameters, key):
                found[as_text(key)] = self._parameter(prefix + as_text(key), parameters[key])
        return found

    def _parameter(self, name: str, body: Any) -> Any:
        if not isinstance(body, dict):
            raise Mistake(f"the parameter '{name}' must be a mapping", "write {value: V} or {values: [A, B]}")
        given = convert.named(name, lambda body: convert.fields(body, _KEYS), body)
        if "parameters" in given:
            self.is_nested = True
            return self.point(section(body, "parameters"), name + ".")
        if "value" in body:
            return body["value"]
        label = name + "_" if name in _OURS else name
        if label in self.axes:
            raise Mistake(f"two parameters are both called '{name}'", "keep one of them")
        if "values" in given:
            return self._listed(label, given)
        drawn = convert.named(name, _distribution, given)
        self._add(label, convert.named(name, _steps, drawn) if self.is_grid else drawn)
        return expression(axis(label))

    def _listed(self, name: str, given: dict[str, Any]) -> Any:
        values, weights = given["values"], given.get("probabilities")
        if not isinstance(values, list) or not values:
            convert.named(name, convert.refuse_decimal_comma, values)
            raise Mistake(f"the 'values' of '{name}' must be a list with something in it", "write [A, B]")
        if self.is_grid:
            values = distinct(values, name, self.reading)
        source = axis(name)
        if any(isinstance(value, dict) for value in values):
            self.tables[name], values = values, list(range(len(values)))
            source = f"vars[{name!r}][{source}]"
        drawn = {"choice": values} | ({"weights": weights} if weights else {})
        self._add(name, values if self.is_grid else drawn)
        return expression(source)

    def _add(self, name: str, values: Any) -> None:
        self.axes[name] = values
        self.size *= _size(values)
        if self.is_grid:
            limits.JOBS.check(int(self.size), "the grid would have at least")


def _distribution(given: dict[str, Any]) -> dict[str, Any]:
    whole = all(isinstance(scalar(as_text(given.get(key)).strip()), int) for key in ("min", "max"))
    written = convert.text(given.get("distribution", "int_uniform" if whole else "uniform")).lower()
    kind = written.removeprefix("q_")
    if kind not in _DISTRIBUTIONS:
        raise Mistake(
            f"has the distribution '{written}', which has no counterpart", suggest(kind, _DISTRIBUTIONS)
        )
    step = {"step": given.get("q", 1)} if kind != written else {}
    if kind.endswith("normal"):
        return {kind: [given.get("mu", 0), given.get("sigma", 1)], **step}
    if "min" not in given or "max" not in given:
        raise Mistake("has no 'value', no 'values', and not both 'min' and 'max'", "give it one of these")
    bounds = [given["min"], given["max"]]
    numbers = [convert.number(bound) for bound in bounds]
    if kind in ("log_uniform", "inv_log_uniform"):
        if max(map(abs, numbers)) > 30:
            raise Mistake(f"is '{written}', whose bounds are exponents", f"did you mean '{written}_values'?")
        bounds = sorted(scalar(f"{math.exp(-n if kind.startswith('inv') else n):.4e}") for n in numbers)
    return {{"uniform": "uniform", "int_uniform": "integer"}.get(kind, "log_uniform"): bounds, **step}


def _steps(drawn: dict[str, Any]) -> list[Any]:
    """Return the values of a range, which a grid takes only if it has steps."""
    if "integer" not in drawn and not ("uniform" in drawn and "step" in drawn):
        raise Mistake("is a continuous range, which a grid cannot go through", "list its 'values'")
    low, high, step = map(convert.number, (*(drawn.get("integer") or drawn["uniform"]), drawn.get("step", 1)))
    if step <= 0 or high < low:
        raise Mistake("has no values between its 'min' and 'max'", "check them, and 'q'")
    count = math.floor((high - low) / step + 1e-9) + 1
    limits.JOBS.check(count, "would give")
    values = (low + i * step for i in range(count))
    return [int(each) if low.is_integer() and step.is_integer() else scalar(as_text(each)) for each in values]


def _size(drawn: Any) -> float:
    if isinstance(drawn, list):
        return len(drawn)
    if "choice" in drawn:
        weights = (
            drawn.get("weights") if isinstance(drawn.get("weights"), list) else [1] * len(drawn["choice"])
        )
        return len(
            {identity(value) for value, weight in zip(drawn["choice"], weights, strict=False) if weight}
        )
    bounds = drawn.get("integer") or ("step" in drawn and (drawn.get("uniform") or drawn.get("log_uniform")))
    if not bounds:
        return math.inf
    low, high, step = map(convert.number, (*bounds, drawn.get("step", 1)))
    return max(1, round(high / step) - round(low / step) + 1) if step > 0 else math.inf


def job_keys(top: Map, reading: ImportNotes, is_nested: bool) -> dict[str, Any]:
    """Return the job's keys for the sweep's `command`."""
    with about(top, "command"):
        written = top.get("command") or list(_DEFAULT)
        if not isinstance(written, list):
            raise Mistake("'command' must be a list of words", "write one word on each line, after a '- '")
        words = [convert.named("command", convert.text, word) for word in written]
        styles = [word[2:-1] for word in words if word in map("${{{}}}".format, _STYLES)]
        own = [_word(word, top) for word in words if word != "${env}" and word[2:-1] not in styles]
        if len(styles) > 1 or not own:
            raise Mistake("'command' needs a program, and at most one macro for the arguments", "correct it")
    keys: dict[str, Any] = {"run": Code(" ".join(own))}
    if styles:
        keys |= {"args": expression("point"), "args_style": _STYLES[styles[0]] + ["dotted"] * is_nested}
        if words[-1][2:-1] != styles[0]:
            reading.note(f"${{{styles[0]}}} now comes last in the command, after the words that followed it")
        if is_nested:
            reading.note("nested parameters are passed with dotted names, such as optimizer.lr")
    return keys | {"config": _config(words, reading)}


def _config(words: list[str], reading: ImportNotes) -> dict[str, Any]:
    if any("${args_json_file}" in word for word in words):
        reading.note("the parameters are in the JSON file alone, and not in wandb.config")
        return {"file": "parameters.json", "base": expression("point")}
    return {"base": expression("point | under('value')")}


def _word(word: str, top: Map) -> str:
    """Return one word of the command as bash. The agent uses no shell, so all but the macros is text."""
    parts = _MACRO.split(word)
    texts = [
        _macro(part, top) if i % 2 else literal(shlex.quote(part)) for i, part in enumerate(parts) if part
    ]
    return "".join(texts) or "''"


def _macro(name: str, top: Map) -> str:
    if name.startswith("envvar:"):
        return f'"${{{name.removeprefix("envvar:")}}}"'
    if name in _WORDS:
        return _WORDS[name]
    if name != "program":
        fix = "give it a line of its own" if name in (*_STYLES, "env") else suggest(name, (*_STYLES, *_WORDS))
        raise Mistake(f"the macro ${{{name}}} cannot be used here", fix)
    if top.get("program") is None:
        raise Mistake("the sweep names no 'program'", "add program: train.py", top.place)
    return literal(shlex.quote(convert.named("program", convert.text, top["program"])))


def experiment(request: ImportOptions, reading: ImportNotes) -> dict[str, Any]:
    """Return the experiment for a sweep."""
    top = reading.file(request.file)
    reading.note_others(top, _KNOWN)
    if not section(top, "parameters"):
        raise Mistake("this is no W&B sweep: it has no 'parameters'", "check the file, and --from", top.place)
    if top.get("method") is None:
        raise Mistake("the sweep names no 'method'", "add method: grid, random or bayes", top.place)
    method = field_of(top, "method", _METHOD)
    space = Space(method == "grid", reading)
    point = space.point(top["parameters"])
    keys = job_keys(top, reading, space.is_nested)
    matrix = _matrix(top, space, request, reading)
    if method == "bayes" and space.axes and wandb_search.can_use_tpe(top, space.axes, reading):
        matrix["sample"] = {"method": "tpe", **matrix["sample"]}
        keys["config"] = wandb_search.config_at_start(keys["config"], point)
    early_stop = wandb_search.early_stop(top, point, reading)
    if early_stop or "method" in matrix.get("sample", ()):
        reading.note("the metric is read from a job's files or output, not from wandb.log: set 'metrics'")
    if "args" in keys and _has_null([point, space.axes]):
        reading.note("a parameter that is null gives no argument, where W&B would have passed None")
    if request.gpus is None:
        reading.note("a sweep does not say how many GPUs a run needs, so each gets 1: change 'gpus'")
    train = {
        "matrix": matrix,
        "let": {"point": point},
        **keys,
        # Where an agent tells wandb.init the values for wandb.config.
        "env": {} if "file" in keys["config"] else {"WANDB_SWEEP_PARAM_PATH": expression("job.config")},
        "tracking": {"tools": "wandb", "group": top["name"]} if top.get("name") else "wandb",
        "gpus": 1 if request.gpus is None else request.gpus,
        "early_stop": early_stop,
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


def _matrix(top: Map, space: Space, request: ImportOptions, reading: ImportNotes) -> dict[str, Any]:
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


def _report(top: Map, space: Space, reading: ImportNotes) -> dict[str, Any]:
    metric = section(top, "metric")
    reading.note_others(metric, ("name", "goal"), "metric.")
    found: dict[str, Any] = {}
    if repeats := [name for name in space.axes if name.replace(".", "_").split("_")[-1] == "seed"]:
        found["repeats"] = repeats
    if metric.get("name"):
        found["goals"] = {metric["name"]: field_of(metric, "goal", _GOAL) or "minimize"}
    return found
