"""What an entry's command could read, in any branch. It is found without evaluating anything.

The graph depends on it: a job that reads `needs.NAME.best` is joined to NAME in another way.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sweepflow.spec.expr.expression import Expression, Step
from sweepflow.spec.expr.template import Template
from sweepflow.spec.parse.values import Place

PICK_FIELDS = ("id", "dir", "axes", "metrics")
RANKED = ("best", "top")


@dataclass(slots=True)
class BestRead:
    """How an entry reads the best of another."""

    place: Place
    # How many of the best, as far as the indices are written out.
    count: int = 1
    fields: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Reads:
    """The names that some expressions use, also through a `let`."""

    names: set[str] = field(default_factory=set)
    # By entry.
    best: dict[str, BestRead] = field(default_factory=dict)
    # The entries all of whose jobs are read, as by `needs.NAME.dirs`. None stands for any.
    whole: set[Step] = field(default_factory=set)

    @classmethod
    def of(cls, expressions: Iterable[Expression], lets: Mapping[str, Template]) -> "Reads":
        reads, waiting = cls(), list(expressions)
        while waiting:
            expression = waiting.pop()
            for name, *steps in () if expression.error else expression.chains:
                if name == "needs":
                    reads._add_needs([*steps, None, None, None, None], expression.place)
                elif name in lets and name not in reads.names:
                    waiting += lets[str(name)].expressions
                reads.names.add(str(name))
        return reads

    def _add_needs(self, steps: list[Step], place: Place) -> None:
        entry, key, *rest = steps
        if not isinstance(entry, str) or key not in RANKED:
            self.whole.add(entry)
            return
        read = self.best.setdefault(entry, BestRead(place))
        if key == "top" and isinstance(index := rest.pop(0), int):
            read.count = max(read.count, index + 1)
        read.fields.update([str(rest[0])] if rest[0] in PICK_FIELDS else PICK_FIELDS)
