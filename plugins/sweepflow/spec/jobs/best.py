"""`needs.NAME.best` and `.top` while a plan is made, when only examples of their values exist."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex

from sweepflow.spec.expr.sandbox import View
from sweepflow.spec.jobs.reads import PICK_FIELDS
from sweepflow.spec.matrix.points import Point
from sweepflow.spec.parse.problems import Mistake
from sweepflow.util.words import count


class ExamplePick(View):
    """One of the best settings, with values of the right kinds, so that expressions can be checked."""

    def __init__(self, label: str, job_id: str, folder: str, candidates: Sequence[Point]) -> None:
        self.label = label
        self._texts = {"id": job_id, "dir": folder}
        self._candidates = candidates

    def __getitem__(self, key: str) -> Any:
        if key == "axes":
            return {
                k: v for point in reversed(self._candidates) for k, v in (point.chosen | point.axes).items()
            }
        return _AnyMetrics() if key == "metrics" else self._texts[key]

    def __iter__(self) -> Iterator[str]:
        return iter(PICK_FIELDS)


class _AnyMetrics(View):
    """Which metrics a job reports is not known before it runs."""

    label = "metrics"

    def __getitem__(self, name: str) -> float:
        if name in ("get", "items", "keys", "values"):
            raise KeyError(name)
        return 0.5

    def __iter__(self) -> Iterator[str]:
        return iter(())


class ExampleTop(list[ExamplePick]):
    """The settings by rank. It tells `note` how many of them an expression reads."""

    def __init__(self, pick: ExamplePick, settings: int, note: Callable[[int], None]) -> None:
        super().__init__([pick] * settings)
        self._note = note

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, int) and not -len(self) <= index < len(self):
            message = f"'top' has no place {index}: it ranks {count(len(self), 'setting')}"
            raise Mistake(message, "count from 0, which is the best")
        found = super().__getitem__(index)
        if isinstance(index, slice):
            from_end = any(bound is not None and bound < 0 for bound in (index.start, index.stop))
            self._note(len(self) if from_end else max(range(len(self))[index], default=0) + 1)
        else:
            self._note(int(index) + 1 if int(index) >= 0 else len(self))
        return found

    def __iter__(self) -> Iterator[ExamplePick]:
        self._note(len(self))
        return super().__iter__()

    def __reversed__(self) -> Iterator[ExamplePick]:
        return iter(self)
