"""FOB's `engine`: what goes on to each run, and what becomes a job's GPUs and time."""

from typing import Any

from sweepflow.importers.fob_grid import Grid, grids, split_constants
from sweepflow.importers.fob_slurm import TIME, is_starting
from sweepflow.importers.reading import (
    Reading,
    Request,
    about,
    axis,
    expression,
    is_name,
    refuse_slips,
    section,
)
from sweepflow.spec import convert
from sweepflow.spec.arguments import nested
from sweepflow.spec.problems import Mistake, suggest
from sweepflow.spec.values import Map, as_text, is_number

# Those that decide what is imported. FOB itself passes over a key that it does not know.
_READ = (
    *("devices", "accelerator", "seed", "plot", "run_scheduler", "slurm_log_dir"),
    *("sbatch_args", "sbatch_time_factor", "sbatch_script_template", "save_sbatch_scripts"),
)


class Engine:
    def __init__(self, top: Map, request: Request, reading: Reading, taken: set[str]) -> None:
        """`taken`: the names that the axes of tasks and optimizers have."""
        self._request, self._reading = request, reading
        with about(top, "engine"):
            for written in convert.flat(top.get("engine")):
                refuse_slips(written if isinstance(written, dict) else {}, _READ)
            alternatives = [_checked(grid) for grid in grids(top.get("engine") or {}, reading)]
            if any("" in grid for grid in alternatives):
                raise Mistake("'engine' must be a mapping, or a list of them", "write engine: {seed: 1}")
        self.fixed, self._grids = split_constants(alternatives)
        self._keys = list(dict.fromkeys(key for grid in self._grids for key in grid))
        if varying := [key for key in self._keys if is_starting(key) and key != TIME]:
            message = (
                f"'engine.{varying[0]}' has several values, and says how runs are started, not what they do"
            )
            raise Mistake(message, "give it one value", top.places["engine"])
        self._plain = len(self._grids) == 1 and all(is_name(key) and key not in taken for key in self._keys)

    @property
    def axes(self) -> dict[str, Any]:
        return self._grids[0] if self._plain else {"engine": self._grids}

    @property
    def base(self) -> dict[str, Any]:
        kept = {key: value for key, value in self.fixed.items() if not is_starting(key)}
        return nested(kept) | {"run_scheduler": "sequential", "plot": False}

    @property
    def varying(self) -> Any:
        return (
            {key: expression(axis(key)) for key in self._keys}
            if self._plain
            else expression("engine | nested")
        )

    def _setting(
        self, key: str, by_task: dict[str, Any], task: str, label: str, table: dict[str, Any]
    ) -> Any:
        """The experiment's own value, else each task's, which goes into `table` where they differ."""
        if self.fixed.get(key) is not None:
            return self.fixed[key]
        fallback = next(iter(by_task.values()), None)
        if len(set(map(as_text, by_task.values()))) > 1:
            table[label], source = by_task, f"vars.{label}[{task}]"
        elif key not in self._keys:
            return fallback
        else:
            source = "none" if fallback is None else repr(fallback)
        if key not in self._keys:
            return expression(source)
        own = axis(key) if self._plain else f"engine.get({key!r})"
        always = all(grid.get(key) is not None and None not in _listed(grid[key]) for grid in self._grids)
        return expression(own if always else f"{own} or {source}")

    def resources(self, tasks: list[str], task: str, table: dict[str, Any]) -> dict[str, Any]:
        """`task`: how an expression reaches the task's name."""
        defaults = {name: self._defaults(name) for name in tasks}
        devices = {name: each.get("devices") or 1 for name, each in defaults.items()}
        gpus = self._setting("devices", devices, task, "devices", table)
        if self._request.gpus is not None:
            gpus = self.fixed["devices"] = self._request.gpus
            self.fixed |= {} if gpus else {"devices": 1, "accelerator": "cpu"}
            table.pop("devices", None)
        elif not self._request.checkout and self.fixed.get("devices") is None and "devices" not in self._keys:
            self._reading.note(
                "each run gets 1 GPU: the tasks' own devices and times are known only with --checkout"
            )
        times = {name: each.get(TIME) for name, each in defaults.items()}
        return {
            "gpus": 0 if as_text(self.fixed.get("accelerator")).lower() == "cpu" else gpus,
            "estimate": self._setting(TIME, times, task, "time", table),
        }

    def _defaults(self, task: str) -> Grid:
        if self._request.checkout is None:
            return {}
        package = self._request.checkout / "pytorch_fob"
        files = [package / "engine/default.yaml", package / "tasks" / task / "default.yaml"]
        if not (package / "tasks").is_dir():
            raise Mistake(
                f"{self._request.checkout} has no pytorch_fob/tasks", "give --checkout FOB's top folder"
            )
        if not files[1].is_file():
            known = sorted(path.parent.name for path in package.glob("tasks/*/default.yaml"))
            raise Mistake(f"the checkout has no task '{task}'", suggest(task, known))
        found: Grid = {}
        for top in (self._reading.file(file) for file in files if file.is_file()):
            with about(top, "engine"):
                found |= _checked(grids(section(top, "engine"), self._reading)[0])
        return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _checked(grid: Grid) -> Grid:
    """To FOB a time that is a bare number is seconds, and to `estimate` it would be hours."""
    for devices in convert.flat(grid.get("devices")):
        convert.named("devices", convert.count, devices)
    if grid.get(TIME) is None:
        return grid
    times = [f"{time}s" if is_number(time) else as_text(time) for time in _listed(grid[TIME])]
    for time in times:
        convert.named("time", convert.seconds, time)
    return {**grid, TIME: times if len(times) > 1 else times[0]}
