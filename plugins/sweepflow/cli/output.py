"""Printing: tables and JSON to standard output, and everything beside them to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence

from sweepflow.errors import Problem


def say(message: str) -> None:
    print(message, flush=True)


def remark(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(problems: Iterable[Problem]) -> None:
    for problem in problems:
        remark(f"warning: {problem}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1 if sys.stdout.isatty() else None))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[int] = ()
) -> None:
    """`right` lists the columns that hold numbers."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    layout = "  ".join(f"{{:{'>' if i in right else '<'}{width}}}" for i, width in enumerate(widths))
    print("\n".join(layout.format(*line).rstrip() for line in lines))


def gpu_list(gpus: Iterable[int]) -> str:
    return ",".join(map(str, gpus))
