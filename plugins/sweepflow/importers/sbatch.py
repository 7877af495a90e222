"""Imports a script for sbatch. Its commands stay as they are, and its array becomes a matrix."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sweepflow.importers import sbatch_options
from sweepflow.importers.common import Code, ImportNotes, ImportOptions, axis, expression, literal
from sweepflow.importers.sbatch_values import INDEX, assignments
from sweepflow.spec.jobs import ids
from sweepflow.spec.jobs.lint import slurm_variables
from sweepflow.spec.parse.document import read_text
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import Map, Place, as_text, is_number, scalar

_SRUN = re.compile(
    r"(?m)^([ \t]*)srun((?:[ \t]+(?:-[nNc] ?\d+|-[ul]|--[\w-]+=\S+|--unbuffered|--label))*)[ \t]+(?![-\\])"
)
_GOES_HOME = re.compile(r"""(?m)^cd +"?\$\{?SLURM_SUBMIT_DIR\}?"?(?: *\|\| *exit *\d*)? *\n""")
_NOT_AXES = ("zip", "sample", "from")


def experiment(request: ImportOptions, reading: ImportNotes) -> dict[str, Any]:
    """Return the experiment for a script."""
    file = str(request.file)
    lines = read_text(request.file, file, Path.read_bytes, Place(file, None)).split("\n")
    if lines[0].startswith("#!") and not re.search(r"\b(?:ba|z|da)?sh\b", lines[0]):
        raise Mistake("this script is not for bash", "write a file whose 'run' calls it", Place(file, 1))
    options = sbatch_options.directives(lines, file, reading)
    script = "\n".join(line for line in lines if not re.match(r"#!|\s*#+ ?SBATCH", line)).strip("\n") + "\n"
    if not options or not re.search(r"(?m)^\s*[^#\s]", script):
        lack = "no command" if options else "no #SBATCH line"
        raise Mistake(
            f"this is no script for sbatch: it has {lack}", "check the file, and --from", Place(file, 1)
        )
    indices, most = sbatch_options.array(options)
    if request.count:
        indices = list(range(request.count))
    elif not indices and INDEX in script:
        raise Mistake(
            f"the script reads {INDEX}, and has no --array",
            "add #SBATCH --array=0-9, or --count 10",
            Place(file, 1),
        )
    keys = sbatch_options.job_keys(options, reading)
    if request.gpus is not None:
        keys["gpus"] = request.gpus
    script = _without_srun(literal(_GOES_HOME.sub("", script)), options, keys, reading)
    script = _with_constants(script, options, keys, indices)
    swept = _swept(script, indices, reading) if indices else {"run": Code(script)}
    for name in slurm_variables(swept["run"]):
        if name != INDEX:
            reading.note(f"${name} is not set outside Slurm")
    if not re.search(r"(?m)^\s*set\s+-\w*e", script):
        reading.note("the job now ends at the first command that fails; `set +e` at its top undoes that")
    name = str(options.get("job-name", ""))
    job = {key: value for key, value in (keys | {"max_parallel": most} | swept).items() if value is not None}
    return {"jobs": {name if ids.is_valid(name) and not name.startswith("x-") else "train": job}}


def _without_srun(script: str, options: Map, keys: dict[str, Any], reading: ImportNotes) -> str:
    """Take out srun where sweepflow can do its work, so that the job runs without Slurm too."""
    tasks = sbatch_options.tasks_per_node(options)
    calls = _SRUN.findall(script)
    on_each_gpu = len(calls) == 1 and tasks == keys["gpus"] and (tasks > 1 or keys["nodes"])
    if on_each_gpu or (tasks == 1 and not keys["nodes"]):
        script = _SRUN.sub(r"\1", script)
        for dropped in dict.fromkeys(flags.strip() for _, flags in calls if flags):
            reading.note(f"srun's options are left out: {dropped}")
    if on_each_gpu:
        kept = {name: value for name, value in (keys["slurm"] or {}).items() if not name.startswith("ntasks")}
        keys["slurm"] = kept | {"srun": True}
        reading.note("on Slurm all of 'run' starts once for each GPU; move what must run once to 'template'")
    if re.search(r"(?m)^[^#\n]*\bsrun\s", script):
        reading.note("the script still calls srun, so it runs only on Slurm")
    return script


def _with_constants(script: str, options: Map, keys: Mapping[str, Any], indices: Sequence[int]) -> str:
    """Replace those of Slurm's variables whose values are known, or that sweepflow has its own for."""
    known = {
        "SLURM_CPUS_PER_TASK": options.get("cpus-per-task"),
        "SLURM_CPUS_ON_NODE": keys["cpus"],
        "SLURM_GPUS_ON_NODE": keys["gpus"],
        "SLURM_NNODES": keys["nodes"] or 1,
        "SLURM_JOB_NUM_NODES": keys["nodes"] or 1,
        "SLURM_ARRAY_TASK_COUNT": len(indices),
        "SLURM_ARRAY_TASK_MIN": str(min(indices, default=0)),
        "SLURM_ARRAY_TASK_MAX": max(indices, default=0),
        "SLURM_SUBMIT_DIR": None if keys["cwd"] or re.search(r"\b(?:cd|pushd)\s", script) else "${PWD}",
        "SLURM_JOB_NAME": name
        if re.fullmatch(r"[\w.-]+", name := str(options.get("job-name"))) and "job-name" in options
        else None,
    }
    # Where the number is computed with, an id that is text will not do.
    if not re.search(
        r"(?:\(\(|expr|\blet\b|\|\s*(?:tail|cut)).*SLURM_(?:ARRAY_)?JOB_?ID|JOB_?ID\}?\"?\s*[|%:]", script
    ):
        known |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_ARRAY_JOB_ID"), "${SWEEPFLOW_JOB_ID}")
    return re.sub(
        r"\$(SLURM_\w+)|\$\{(SLURM_\w+)(?::?-\w*)?\}",
        lambda found: str(known.get(found[1] or found[2]) or found[0]),
        script,
    )


def _swept(script: str, indices: Sequence[int], reading: ImportNotes) -> dict[str, Any]:
    """Return the keys `matrix`, `env` and `run`. Variables that follow from the index become axes."""
    columns: dict[str, list[Any]] = {}
    for each in reversed(assignments(script, indices)):
        before, after = script[: each.start], script[each.end :]
        # A list, a constant or an index that is of no further use is dropped.
        is_used = each.is_exported or re.search(rf"\b{each.name}\b", after)
        varies = isinstance(each.values[0], str) and len(set(map(str, each.values))) > 1
        if not is_used and (varies or isinstance(each.values[0], list) or columns):
            script = before + re.sub(r"\A[ \t]*(?:#.*)?[\n;]", "", after)
        elif varies and not _is_built_from_others(script[each.start : each.end]):
            name = each.name.lower() if each.name.lower() not in (*columns, *_NOT_AXES) else f"{each.name}_"
            columns = {name: [_typed(str(value)) for value in each.values]} | columns
            export = "export " if each.is_exported else ""
            script = f"{before}{export}{each.name}={expression(axis(name))}{after}"
    run = Code(re.sub(r"\n{3,}", "\n\n", script).lstrip("\n"))
    rows = set(zip(*([as_text(value) for value in values] for values in columns.values()), strict=True))
    if INDEX in script or len(rows) < len(indices):
        name = "array_task" if "task" in columns else "task"
        is_range = len(indices) > 4 and indices[-1] - indices[0] + 1 == len(indices)
        listed = expression(f"range({indices[0]}, {indices[-1] + 1})") if is_range else list(indices)
        matrix = {"zip": {name: listed, **columns}} if columns else {name: listed}
        return {"matrix": matrix, "env": {INDEX: expression(name)}, "run": run}
    reading.note(f"{INDEX} is no longer set: the matrix gives each job its values")
    grid = {
        name: list({as_text(value): value for value in values}.values()) for name, values in columns.items()
    }
    is_grid = math.prod(map(len, grid.values())) == len(rows)
    return {"matrix": grid if is_grid else {"zip": columns}, "run": run}


def _is_built_from_others(assignment: str) -> bool:
    """Return whether it only joins other variables, as a run's name does."""
    value = assignment.partition("=")[2].strip('"')
    return not re.fullmatch(rf"\$\{{?{INDEX}(?::?-\w*)?\}}?|\$\(\(.*\)\)|\$\{{\w+\[.*\]\}}", value)


def _typed(text: str) -> Any:
    return number if is_number(number := scalar(text)) and as_text(number) == text else text
