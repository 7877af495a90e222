"""`import`: another tool's sweep as an experiment file."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from sweepflow.cli.output import remark
from sweepflow.util.words import count as counted

Tool = Literal["fob", "wandb", "open-instruct", "sbatch"]


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="The other tool's file.", show_default=False)],
    tool: Annotated[Tool, Option("--from", help="The tool that it was written for.")],
    gpus: Annotated[int | None, Option(min=0, metavar="N", help="GPUs for each run, on each node.")] = None,
    nodes: Annotated[
        int | None, Option(min=1, metavar="N", help="open-instruct: nodes for each run, at the same batch.")
    ] = None,
    count: Annotated[
        int | None,
        Option(min=1, metavar="N", help="wandb: how many points to draw. sbatch: the array's size."),
    ] = None,
    checkout: Annotated[
        Path | None, Option(metavar="DIR", help="fob: its source, for each task's devices and time.")
    ] = None,
    configs: Annotated[
        list[Path] | None, Option("--config", metavar="FILE", help="open-instruct: a training config.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--arg", metavar="KEY=VALUE", help="open-instruct: an override; a list of values is an axis."),
    ] = None,
) -> None:
    """Print an experiment file for a sweep of FOB, Weights & Biases or open-instruct, or an sbatch script."""
    from sweepflow.importers.common import ImportOptions
    from sweepflow.importers.translate import translate

    request = ImportOptions(file, gpus, nodes, count, checkout, tuple(configs or ()), tuple(overrides or ()))
    imported = translate(tool, request)
    # An experiment file is UTF-8, whatever the locale is.
    sys.stdout.buffer.write(imported.text.encode(errors="surrogateescape"))
    sys.stdout.flush()
    for note in imported.notes:
        remark(f"note: {note}")
    remark(f"{file.name}: {counted(len(imported.plan.jobs), 'job')}")
