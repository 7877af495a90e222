"""Translates another tool's file to an experiment, which is compiled before it is shown."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepflow import spec
from sweepflow.errors import SpecError, UsageError
from sweepflow.importers import fob, open_instruct, sbatch, wandb
from sweepflow.importers.common import ImportNotes, ImportOptions, as_experiment
from sweepflow.plan import Plan, Source
from sweepflow.spec.parse.problems import Mistake, Problems

# Each tool's importer, and the fields of a request that mean something to it.
_TOOLS: dict[str, tuple[Callable[[ImportOptions, ImportNotes], dict[str, Any]], tuple[str, ...]]] = {
    "fob": (fob.experiment, ("checkout",)),
    "wandb": (wandb.experiment, ("count",)),
    "sbatch": (sbatch.experiment, ("count",)),
    "open-instruct": (open_instruct.experiment, ("nodes", "configs", "overrides")),
}
_OPTIONS = {
    "nodes": "--nodes",
    "checkout": "--checkout",
    "count": "--count",
    "configs": "--config",
    "overrides": "--arg",
}


@dataclass(frozen=True)
class Imported:
    """The new experiment's text, notes on what it leaves out, and its plan."""

    text: str
    # What has no counterpart, or was guessed. The text opens with them too.
    notes: tuple[str, ...]
    plan: Plan


def translate(tool: str, request: ImportOptions) -> Imported:
    importer, takes = _TOOLS[tool]
    for name, option in _OPTIONS.items():
        if getattr(request, name) and name not in takes:
            raise UsageError(f"{option} means nothing with --from {tool}", "leave it out")
    reading, top = ImportNotes(Problems(str(request.file))), {}
    try:
        top = importer(request, reading)
    except Mistake as mistake:
        reading.problems.report(mistake)
    if reading.problems.found:
        raise reading.problems.as_error()
    notes = (*reading.notes, *(warning.message for warning in reading.problems.warnings))
    text = _heading(f"Imported from {request.file.name} ({tool}).", notes) + as_experiment(top)
    return Imported(text, notes, _compiled(text, request.file))


def _heading(title: str, notes: tuple[str, ...]) -> str:
    lines = textwrap.wrap(title, 108)
    for note in notes:
        lines += textwrap.wrap(note, 108, initial_indent="- ", subsequent_indent="  ", break_long_words=False)
    return "".join(f"# {line}\n" for line in lines)


def _compiled(text: str, origin: Path) -> Plan:
    path = Path.cwd() / "imported.yaml"
    try:
        return spec.load(
            Source(str(path)),
            path.parent,
            read=lambda file: text.encode() if file == path else file.read_bytes(),
        )
    except SpecError as error:
        faults = "; ".join(problem.message for problem in error.problems)
        raise UsageError(f"{origin}: it gives no valid experiment: {faults}", error.problems[0].fix) from None
