"""Results go to standard output as Markdown, a line at a time; progress goes to standard error."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """What a benchmark hands back: dataclasses for `--json`, and whatever makes it exit 1."""

    rows: Sequence[object]
    problems: Sequence[str] = ()


def say(paragraph: str) -> None:
    print(f"\n{paragraph}", flush=True)


def progress(message: str) -> None:
    print(f"[{message}]", file=sys.stderr, flush=True)


def table(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def figure(value: float | None, template: str) -> str:
    return "–" if value is None else template.format(value)


def ratio(ours: float | None, theirs: float | None) -> str:
    return figure(ours / theirs if ours is not None and theirs else None, "{:.3g} ×")
