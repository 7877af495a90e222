"""A fine-tuning job of open-instruct: a Beaker spec, training configs and overrides, in rising order."""

import shlex
from functools import reduce
from typing import Any

from sweepflow.importers import beaker
from sweepflow.importers.emit import Code, literal
from sweepflow.importers.reading import Reading, Request, about, axis, expression, refuse_slips
from sweepflow.spec import arguments, commandline, convert, overrides
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import Map, Place, as_text, is_bool, scalar

_DATASETS = ["dataset_name", "dataset_mixer_list", "train_file"]
_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
# What open-instruct's configs are written for.
_NODE = 8


def experiment(request: Request, reading: Reading) -> dict[str, Any]:
    files = [reading.file(path, old_booleans=False) for path in (request.file, *request.configs)]
    specs = [file for file in files if "tasks" in file]
    if len(specs) > 1:
        raise Mistake("this is a second Beaker spec", "give one spec, and training configs", specs[1].place)
    task = beaker.task_of(specs[0], reading) if specs else beaker.Task()
    if not specs:
        _require_model(files)
        reading.note(f"with no Beaker spec, the command is `accelerate launch {task.script}`")
    config = _as_args(
        reduce(arguments.overlay, (file for file in files if "tasks" not in file), Map(files[0].place))
    )
    lower = commandline.options(task.words) | config
    matrix, own = _overrides(request, lower, reading)
    gpus = next(count for count in (request.gpus, task.gpus, _NODE) if count is not None)
    nodes = request.nodes or task.nodes
    params, lets = _batch(lower | own, gpus, task.nodes, nodes, reading)
    if lets:
        own |= dict(zip(_BATCH, map(expression, ("batch.per_device", "batch.accumulation")), strict=True))
    if "output_dir" not in own:
        reading.note("'output_dir' is now each job's own folder")
    reading.note("jobs run in this file's folder: save it at the top of open-instruct, or set 'cwd'")
    train = {
        "matrix": matrix,
        "let": lets,
        "run": Code(literal(f"{task.prefix}python {shlex.quote(task.script)}")),
        "launcher": task.launcher,
        "gpus": expression("params.gpus"),
        "nodes": expression("params.nodes"),
        "timeout": task.timeout,
        "args_from": task.words and {"command": shlex.join(task.words)},
        "args": {"output_dir": expression("job.dir")} | own,
        "exclusive": _DATASETS,
    }
    return {
        "description": specs[0].get("description") if specs else None,
        "params": {"gpus": gpus, "nodes": nodes, **params},
        "env": task.env,
        "beaker": task.settings,
        "defaults": config and {"args": config},
        "jobs": {"train": {key: value for key, value in train.items() if value}},
    }


def _require_model(configs: list[Map]) -> None:
    if not any("model_name_or_path" in config for config in configs):
        refuse_slips(configs[0], ("tasks", "model_name_or_path"))
        message = (
            "this is neither a Beaker spec nor a training config: it has no 'tasks' or 'model_name_or_path'"
        )
        raise Mistake(message, "check the file, and --from", configs[0].place)


def _as_args(config: dict[Any, Any]) -> dict[Any, Any]:
    """False is spelled out, because leaving the flag off would give some options their default of true."""
    found = {}
    for key, value in config.items():
        if key == "dataset_mixer":
            with about(config, key):
                mixture = value and convert.named(key, convert.mapping, value)
            found["dataset_mixer_list"] = mixture and [part for pair in mixture.items() for part in pair]
        else:
            found[key] = "False" if is_bool(value) and not value else value
    return found


def _overrides(
    request: Request, lower: dict[Any, Any], reading: Reading
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A list in place of a single value is an axis."""
    matrix, own = {}, {}
    for typed in request.overrides:
        try:
            key, value = overrides.assignment(typed, reading.problems)
        except Mistake as mistake:
            raise mistake.at(Place(f"--arg {typed}", None)) from None
        key = key.lstrip("-")
        takes_list = isinstance(lower.get(key), list) or key in ("dataset_mixer_list", "report_to")
        if isinstance(value, list) and not takes_list:
            matrix[key] = ["False" if is_bool(item) and not item else item for item in value]
            own[key] = expression(axis(key))
        else:
            own |= _as_args({key: value})
    return matrix, own


def _batch(
    args: dict[Any, Any], gpus: int, written_for: int, nodes: int, reading: Reading
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The params and the `let` that keep the global batch on other GPUs and nodes, or in less memory."""
    per_device, steps = scalar(as_text(args.get(_BATCH[0]))), scalar(as_text(args.get(_BATCH[1]) or 1))
    if not isinstance(per_device, int) or not isinstance(steps, int):
        reading.note("the batch is not one fixed number for each device, so it will not adapt to the GPUs")
        return {}, {}
    if per_device * steps * written_for % nodes:
        # Too small to be shared among that many, so the config is one for them all.
        written_for = nodes
    total = per_device * steps * max(gpus, 1) * written_for
    reading.note(
        f"the global batch is {per_device} per device x {steps} steps x {gpus * written_for} GPUs = {total}; "
        "if the config was written for another number of GPUs, change 'global_batch'"
    )
    call = "split_batch(params.global_batch, params.max_per_device, job.gpus * job.nodes, job.oom_count)"
    return {"global_batch": total, "max_per_device": per_device}, {"batch": expression(call)}
