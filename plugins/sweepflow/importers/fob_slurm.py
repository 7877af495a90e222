"""The keys of FOB's `engine` that say how runs are started, as `slurm`, `nodes` and `template`."""

from pathlib import Path
from typing import Any

from sweepflow.importers.fob_grid import Grid
from sweepflow.importers.reading import Reading, field_of
from sweepflow.spec import convert, slurm
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import as_text

TIME, _NODES = "sbatch_args.time", "sbatch_args.nodes"
_MODES = {"slurm_array": "array", "slurm_jobs": "jobs"}
_STARTING = ("run_scheduler", "plot", "save_sbatch_scripts", "slurm_log_dir")


def is_starting(key: str) -> bool:
    """Whether it is about starting runs, which is no longer FOB's business."""
    return key in _STARTING or key.startswith("sbatch_")


def settings(engine: Grid, reading: Reading) -> dict[str, Any]:
    scheduler = as_text(engine.get("run_scheduler") or "sequential")
    if scheduler not in (*_MODES, "sequential"):
        reading.note(f"'run_scheduler: {scheduler}' is left out: pick runs with `sweepflow run --only`")
    if engine.get("save_sbatch_scripts"):
        reading.note("'engine.save_sbatch_scripts' is left out: `sweepflow submit` always keeps its scripts")
    own = {
        "mode": _MODES.get(scheduler),
        # Lightning expects Slurm to start one task on each GPU.
        "srun": scheduler in _MODES or None,
        "time_factor": field_of(engine, "sbatch_time_factor", slurm.factor),
        "log_dir": engine.get("slurm_log_dir"),
    }
    return {key: value for key, value in (own | _options(engine, reading)).items() if value is not None}


def _options(engine: Grid, reading: Reading) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in engine.items():
        if key.startswith("sbatch_args.") and key not in (TIME, _NODES):
            option = {key.removeprefix("sbatch_args."): value}
            try:
                slurm.read(option)
                found |= option
            except Mistake as mistake:
                reading.note(f"'{key}' is left out, since 'slurm' {mistake.message}")
    return found


def nodes(engine: Grid) -> int | None:
    count: int | None = field_of(engine, _NODES, convert.positive_count)
    return None if count == 1 else count


def template(engine: Grid, checkout: Path | None, reading: Reading) -> dict[str, str] | None:
    """FOB uses it on Slurm alone."""
    if not (name := engine.get("sbatch_script_template")):
        return None
    path = ((checkout or Path()) / as_text(name)).absolute()
    if engine.get("run_scheduler") not in _MODES:
        reading.note(f"the template {name} is left out, as FOB leaves it out of runs without Slurm")
    elif not path.is_file():
        reading.note(
            f"the template {name} was not found: add template: {{file: PATH, placeholder: __FOB_COMMAND__}}"
        )
    else:
        return {"file": str(path), "placeholder": "__FOB_COMMAND__"}
    return None
