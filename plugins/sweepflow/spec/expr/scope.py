"""The names that an expression sees."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sweepflow.spec.expr.expression import Expression
from sweepflow.spec.expr.sandbox import View, unknown
from sweepflow.spec.expr.template import Template
from sweepflow.spec.matrix.points import NO_AXES, Point, with_bound_keys
from sweepflow.spec.parse import values
from sweepflow.spec.parse.problems import Mistake, suggest
from sweepflow.spec.parse.values import Place, shown

RESERVED = frozenset(("params", "vars", "axes", "index", "job", "needs", "env", "attempt"))
# What is known only when a job starts, and what the plan shows meanwhile.
AT_FIRST = {"attempt": 1, "oom_count": 0, "resume": ""}
# Noted among the deferred names where the plan can only guess what an expression will make of a variable.
GUESSED = "env"


def is_decided_later(deferred: str) -> bool:
    """Return whether a search or a service gives this deferred name its value, which no plan can show."""
    return deferred.startswith(("axes.", "needs.", "uses.", "job.port"))


class Params(View):
    """Notes which params are read, which tells the ones that a trigger form may change."""

    label = "params"

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        value = self.given[name]
        self.read.add(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self.given)


class _PendingEnv(View):
    label = "env"

    def __init__(self, deferred: list[str]) -> None:
        self._deferred = deferred

    def __getitem__(self, name: str) -> values.Pending:
        if not isinstance(name, str) or not (name.isidentifier() and name.isascii()) or name == "get":
            raise KeyError(name)
        self._deferred.append(f"env.{name}")
        return values.Pending.of(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name].or_else(default)

    def __iter__(self) -> Iterator[str]:
        raise Mistake(
            "'env' cannot be used whole", "name a variable, as env.HOME; an axis called env is axes.env"
        )

    def missing(self, key: str) -> Any:
        raise Mistake(f"{shown(key)} is not a variable's name", "use letters, digits and '_'")


class _TrialAxes(View):
    """The axes of a TPE trial. Those that are chosen at its start give an example."""

    label = "axes"

    def __init__(self, point: Point, deferred: list[str]) -> None:
        self._point = point
        self._deferred = deferred

    def __getitem__(self, name: str) -> Any:
        if not self._point.chooses(name):
            return {**self._point.axes, **self._point.wholes}[name]
        self._deferred.append(f"axes.{name}")
        return with_bound_keys(self._point.chosen)[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._point.axes, **self._point.wholes, **with_bound_keys(self._point.chosen)})


class Scope:
    """Works a `let` out when it is first used, and keeps track of what was read."""

    __slots__ = ("_globals", "_known", "_working", "deferred", "lets", "point", "varies")

    def __init__(
        self, names: Mapping[str, Any], lets: Mapping[str, Template], point: Point = NO_AXES
    ) -> None:
        self.point = point
        self.lets = lets
        # Each name read so far whose value comes only at the job's start.
        self.deferred: list[str] = []
        # Whether anything so far could come out otherwise at another point.
        self.varies = False
        self._globals = names
        self._known: dict[str | Expression, tuple[Any, list[str]]] = {}
        self._working: dict[str, Place] = {}

    def value(self, expression: Expression) -> Any:
        if expression.source in RESERVED and expression.source in self.point.axes:
            name = expression.source
            raise expression.locate(Mistake(f"'{name}' is a reserved name", f"reach the axis as axes.{name}"))
        if expression in self._known:
            return self._again(expression)
        mark = len(self.deferred)
        try:
            value = expression(self)
        except Mistake as mistake:
            if mistake.certain or not self._read_variable(mark):
                raise
            return self._guess(mark)
        if len(self.deferred) == mark:
            return value
        # A `let` keeps its example, for the expression that computes with it.
        if not self._working and any(map(is_decided_later, self.deferred[mark:])):
            value = values.placeholders(" ".join(expression.source.split()), value)
        elif isinstance(value, str) and values.is_damaged(value):
            return self._guess(mark)
        # It is asked for once more, when the job is frozen.
        self._known[expression] = value, self.deferred[mark:]
        return value

    def _again(self, what: str | Expression) -> Any:
        value, deferred = self._known[what]
        self.deferred += deferred
        return value

    def _read_variable(self, mark: int) -> str:
        return next((name[4:] for name in self.deferred[mark:] if name.startswith("env.")), "")

    def _guess(self, mark: int) -> str:
        """Return a stand-in for an expression that needs a real value, as `vars.disk[env.SITE]` does."""
        self.deferred.append(GUESSED)
        return values.Pending.of(self._read_variable(mark) or "UNKNOWN")

    def lookup(self, name: str) -> Any:
        if name in RESERVED:
            return self._globals[name] if name in self._globals else self.reserved(name)
        point, self.varies = self.point, True
        if name in point.axes:
            return point.axes[name]
        if name in point.wholes:
            return point.wholes[name]
        if point.chooses(name):
            return _TrialAxes(point, self.deferred)[name]
        if name in self.lets:
            return self._let(name)
        return self.other(name)

    def other(self, name: str) -> Any:
        """Return the value of a name that is not reserved, and is no axis and no `let`."""
        return unknown(f"unknown name '{name}'", lambda: self._fix(name), certain=True)

    def reserved(self, name: str) -> Any:
        if name in ("axes", "index"):
            self.varies = True
            if name == "axes" and self.point.space:
                return _TrialAxes(self.point, self.deferred)
            return self.point.index if name == "index" else {**self.point.axes, **self.point.wholes}
        if name == "env":
            return _PendingEnv(self.deferred)
        if name == "attempt":
            self.deferred.append(name)
            return AT_FIRST[name]
        raise Mistake(f"'{name}' does not exist yet here", "use params, vars, let and the axes before this")

    def _let(self, name: str) -> Any:
        if name in self._known:
            return self._again(name)
        mark = len(self.deferred)
        let = self.lets[name]
        value = self.work_out(name, let.place, lambda: let.render(self))
        self._known[name] = value, list(dict.fromkeys(self.deferred[mark:]))
        return value

    def work_out(self, name: str, place: Place, work: Callable[[], Any]) -> Any:
        if name in self._working:
            circle = list(self._working)[list(self._working).index(name) :]
            message = f"'{name}' depends on itself: {' -> '.join((*circle, name))}"
            # The same place wherever the circle is entered, so that it is one problem.
            raise Mistake(message, "break the circle").at(self._working[min(circle)], "circle")
        self._working[name] = place
        try:
            return work()
        finally:
            del self._working[name]

    def _fix(self, name: str) -> str:
        for space in ("params", "vars"):
            if name in list(self._globals.get(space, ())):
                return f"did you mean '{space}.{name}'?"
        if name == "matrix":
            return "an axis goes by its own name: write lr, not matrix.lr"
        for axis in self.point.axes:
            if axis.endswith(f".{name}"):
                return f"two axes have that key: write {axis}"
            if axis.startswith(f"{name}-"):
                return f"write axes['{axis}']"
        if name == "null":
            return "write none"
        return suggest(
            name, (*self.point.axes, *self.point.wholes, *self.point.chosen, *self.lets, *sorted(RESERVED))
        )

    def early(self, key: str, template: Template, in_path: bool = False) -> Any:
        """Render a key that must be settled when the plan is made. A path can wait for a variable."""
        mark = len(self.deferred)
        value = template.render(self)
        if len(self.deferred) == mark:
            return value
        kept = {f"env.{name}" for name in values.names_in(value)} if in_path else set()
        for name in self.deferred[mark:]:
            if name not in kept:
                fix = "use it in 'run', 'args', 'env' or a config's 'set' only" + (
                    ", or use a param" if name.startswith("env") else ""
                )
                if in_path and name.startswith("env"):
                    fix = "a path can hold env.NAME as it is, or with a default; use a param for the rest"
                what = "a value made from a variable" if name == GUESSED else name
                raise Mistake(f"'{key}' cannot use {what}, which is known only when the job starts", fix)
        return value
