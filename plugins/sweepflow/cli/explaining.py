"""`plan --explain`: where each of one job's values comes from."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from sweepflow.cli.output import print_json, print_table
from sweepflow.plan import Source
from sweepflow.store.home import Home

if TYPE_CHECKING:
    from sweepflow.spec.explaining import Origin, Step


def print_explanation(source: Source, wanted: str, as_json: bool) -> None:
    from sweepflow.spec.loading import explain

    job, origins = explain(source, Home.current().runs, wanted)
    if as_json:
        return print_json({"id": job.id, "command": job.command, "values": list(map(asdict, origins))})
    folder = f"{Path(source.path).parent}/"
    for part in ("args", "config"):
        if rows := [_row(origin, folder) for origin in origins if origin.part == part]:
            print_table((part, "value", "from", "in place of"), rows)
            print()
    return print(job.command)


def _row(origin: "Origin", folder: str) -> tuple[str, ...]:
    *lower, last = origin.steps
    replaced = (f"{_value(step)} ({_where(step, folder)})" for step in reversed(lower))
    return origin.name, _value(last), _where(last, folder), ", ".join(replaced)


def _value(step: "Step") -> str:
    return "(unset)" if step.value is None else step.value


def _where(step: "Step", folder: str) -> str:
    return step.layer if step.layer == "--arg" else f"{step.layer}, {step.place.removeprefix(folder)}"
