"""An experiment of FOB, the Fast Optimizer Benchmark."""

import shlex
from typing import Any

from sweepflow.importers import fob_slurm
from sweepflow.importers.emit import Code
from sweepflow.importers.fob_engine import Engine
from sweepflow.importers.fob_grid import Grid, check_count, grids, named
from sweepflow.importers.reading import Reading, Request, about, expression, field_of
from sweepflow.spec import convert
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import Map, as_text

_SECTIONS = ("task", "optimizer", "engine", "evaluation")
# For a file that leaves them to FOB's command line.
_EXAMPLES = {"task": "mnist", "optimizer": "adamw_baseline"}


def experiment(request: Request, reading: Reading) -> dict[str, Any]:
    top = reading.file(request.file)
    _check_sections(top, reading)
    check_count(*(named(top.get(key)) for key in _EXAMPLES), top.get("engine"))
    chosen = {key: _choices(top, key, reading) for key in _EXAMPLES}
    engine = Engine(
        top,
        request,
        reading,
        {key for each in chosen.values() for grid in each for key in grid} | {*_SECTIONS},
    )
    axes = {key: _axis(each) for key, each in chosen.items()}
    tasks = list(dict.fromkeys(as_text(name) for grid in chosen["task"] for name in _names(grid)))
    table: dict[str, Any] = {}
    resources = engine.resources(tasks, "task.name" if _is_bound(axes["task"]) else "task", table)
    with about(top, "engine"):
        resources["nodes"], slurm = fob_slurm.nodes(engine.fixed), fob_slurm.settings(engine.fixed, reading)
    varying = {key: _in_config(key, values) for key, values in axes.items()}
    train = {
        "matrix": axes | engine.axes,
        "run": Code("python -m pytorch_fob.run_experiment ${{ job.config }}"),
        "config": {
            "base": [{"engine": engine.base}, varying | ({"engine": engine.varying} if engine.axes else {})]
        },
        **{key: value for key, value in resources.items() if value is not None},
    }
    return {
        "vars": table,
        "slurm": slurm,
        "defaults": _defaults(request, reading, engine),
        "jobs": {"train": train, **_plot(top, request, reading, engine)},
    }


def _check_sections(top: Map, reading: Reading) -> None:
    reading.note_others(top, _SECTIONS)
    if not any(key in top for key in _SECTIONS[:3]):
        message = "this is no FOB experiment: it has no 'task', 'optimizer' or 'engine'"
        raise Mistake(message, "check the file, and --from", top.place)


def _choices(top: Map, key: str, reading: Reading) -> list[Grid]:
    if top.get(key) is None:
        reading.note(f"the file names no {key}, so {_EXAMPLES[key]} stands in the matrix: put yours there")
        return [{"name": _EXAMPLES[key]}]
    with about(top, key):
        entries = named(top[key])
        if not entries or any(not all(isinstance(name, str) for name in _names(entry)) for entry in entries):
            raise Mistake(f"each {key} needs a name", f"write {key}: NAME, or a mapping with a 'name'")
        return grids(entries, reading)


def _names(grid: Grid) -> list[Any]:
    return grid["name"] if isinstance(grid["name"], list) else [grid["name"]]


def _axis(choices: list[Grid]) -> list[Any]:
    if all(list(grid) == ["name"] for grid in choices):
        return [name for grid in choices for name in _names(grid)]
    return choices


def _is_bound(values: list[Any]) -> bool:
    return isinstance(values[0], dict)


def _in_config(key: str, values: list[Any]) -> Any:
    if not _is_bound(values):
        return {"name": expression(key)}
    return expression(f"{key} | nested" if any("." in name for grid in values for name in grid) else key)


def _defaults(request: Request, reading: Reading, engine: Engine) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if request.checkout:
        found["cwd"] = str(request.checkout.absolute()).replace("$", "$$")
    else:
        reading.note("jobs run in this file's folder: save it where you ran FOB, or set 'cwd'")
    if template := fob_slurm.template(engine.fixed, request.checkout, reading):
        found["template"] = template
    return found


def _plot(top: Map, request: Request, reading: Reading, engine: Engine) -> dict[str, Any]:
    """FOB finds the results itself, from the original file, in the `output_dir` that the runs keep."""
    with about(top, "engine"):
        wanted = "plot" not in engine.fixed or field_of(engine.fixed, "plot", convert.boolean)
    if not wanted:
        if top.get("evaluation"):
            reading.note("'evaluation' is left out, because 'engine.plot' is false")
        return {}
    file = shlex.quote(str(request.file.absolute()))
    return {
        "plot": {
            "after": "train",
            "run": f"python -m pytorch_fob.evaluate_experiment {file}",
            "estimate": "5m",
        }
    }
