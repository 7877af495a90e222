"""`sample`: points drawn at random, or the ranges from which TPE chooses them later.

The draw is the same whenever the file is read. A value depends on the seed, the draw's number and the
axis's name alone. So a higher count, or one more axis, leaves the values that there were.
"""

import hashlib
import itertools
import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sweepflow.plan import Distribution
from sweepflow.spec.matrix.points import SearchSpace, identity
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import as_text, is_number, plain, scalar, shown
from sweepflow.spec.schema import convert

# From a number between 0 and 1 to a value.
Draw = Callable[[float], Any]

METHODS = ("random", "tpe")
_KINDS = ("uniform", "log_uniform", "integer", "choice", "normal", "log_normal")
_DIGITS = 4
# After so many repeats in a row there are no other points, for all practical purposes.
_MOST_REPEATS = 20_000


def is_sample(name: str, value: Any) -> bool:
    """Return whether a key draws samples. An ordinary axis may be called `sample` too."""
    return name == "sample" and isinstance(value, dict)


@dataclass(frozen=True, slots=True)
class _Axis:
    """One axis of a sample: how to draw from it, and what a search may choose from it."""

    draw: Draw
    # None where the values are not equally welcome, or have no bounds.
    distribution: Distribution | None


@dataclass(frozen=True, slots=True)
class Sample:
    """A checked `sample`."""

    count: int
    seed: int
    method: str
    axes: dict[str, _Axis]

    @classmethod
    def of(cls, value: dict[Any, Any]) -> "Sample":
        given = convert.fields(value, ("count", "seed", "method", "axes"))
        if "count" not in given or not given.get("axes"):
            fix = "write {count: 20, axes: {lr: {log_uniform: [1e-5, 1e-3]}}}"
            raise Mistake("needs a 'count' and 'axes'", fix)
        count = convert.named("count", convert.positive_count, given["count"])
        limits.JOBS.check(count, "would give")
        seed = convert.named("seed", convert.count, given.get("seed", 0))
        method = convert.named("method", convert.choice(*METHODS), given.get("method", "random"))
        axes = {
            str(as_text(name)): convert.named(as_text(name), _axis, body)
            for name, body in convert.named("axes", convert.mapping, given["axes"]).items()
            if body is not None
        }
        return cls(count, seed, method, axes)

    def rows(self) -> list[dict[str, Any]]:
        """Draw the points."""
        return _distinct({name: axis.draw for name, axis in self.axes.items()}, self.count, self.seed)

    def space(self) -> SearchSpace:
        """Return the axes as what a search chooses from."""
        chosen, typed = {}, {}
        for name, axis in self.axes.items():
            if (found := axis.distribution) is None:
                fix = "use 'uniform', 'log_uniform', 'integer' or a plain list; or 'method: random'"
                raise Mistake(f"has 'method: tpe', which takes no weights or normal as in '{name}'", fix)
            typed[name] = found.choices or (axis.draw(0.5),)
            chosen[name] = replace(found, choices=tuple(map(plain, found.choices)))
        return SearchSpace(chosen, self.seed, typed)


def _distinct(draws: dict[str, Draw], count: int, seed: int) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    number = last_new = 0
    while len(found) < count:
        row = {name: draw(_chance(seed, number, name)) for name, draw in draws.items()}
        if found.setdefault(identity(row), row) is row:
            last_new = number
        elif number - last_new > _MOST_REPEATS:
            message = f"finds only {len(found)} different points, and 'count' is {count}"
            raise Mistake(message, "lower the count, or make the axes a grid")
        number += 1
    return list(found.values())


def _chance(seed: int, number: int, axis: str) -> float:
    digest = hashlib.sha256(f"{seed} {number} {axis}".encode()).digest()
    return (int.from_bytes(digest[:6]) + 0.5) / 2**48


def _axis(body: Any) -> _Axis:
    body = {"choice": body} if isinstance(body, list) else convert.mapping(body)
    body = {as_text(key).replace("-", "_"): item for key, item in body.items()}
    given = convert.fields(body, (*_KINDS, "step", "weights"))
    kinds = [kind for kind in _KINDS if kind in given]
    if len(kinds) != 1:
        raise Mistake(f"has {len(kinds)} distributions", f"give it one of: {', '.join(_KINDS)}")
    kind = kinds[0]
    convert.fields(given, (kind, "weights" if kind == "choice" else "step"))
    if kind == "choice":
        return _choice(given[kind], given.get("weights"))
    first, second = _pair(kind, given[kind])
    step = convert.named("step", convert.number, given.get("step", 1))
    if step <= 0:
        raise Mistake(f"has the step {step:g}", "write a step above 0")
    if kind == "integer":
        return _integer(first, second, step)
    draw = _normal(kind, first, second) if kind.endswith("normal") else _between(kind, first, second)
    if "step" in given:
        return _stepped(kind, draw, first, second, step)
    bounds = Distribution(low=first, high=second, log=kind == "log_uniform")
    return _Axis(draw, None if kind.endswith("normal") else bounds)


def _stepped(kind: str, draw: Draw, low: float, high: float, step: float) -> _Axis:
    """Round each draw to the nearest multiple of `step` that the distribution holds."""
    least, most = (1 if kind.startswith("log") else -math.inf), math.inf
    if not kind.endswith("normal"):
        # 0.3 / 0.1 is a little under 3.
        least = max(least, math.ceil(round(low / step, 9)))
        most = math.floor(round(high / step, 9))
        if least > most:
            message = f"has no multiple of its step {step:g} between {low:g} and {high:g}"
            raise Mistake(message, "write a smaller step")

    def rounded(chance: float) -> Any:
        return _number(min(max(round(draw(chance) / step), least), most) * step, step)

    if kind.endswith("normal"):
        return _Axis(rounded, None)
    low, high = (float(_number(multiple * step, step)) for multiple in (least, most))
    return _Axis(rounded, Distribution((), low, high, kind == "log_uniform", step, step.is_integer()))


def _pair(kind: str, value: Any) -> tuple[float, float]:
    shape = "[mean, deviation]" if kind.endswith("normal") else "[low, high]"
    if not isinstance(value, list) or len(value) != 2:
        raise Mistake(f"has {kind}: {shown(value)}", f"write {kind}: {shape}")
    first, second = (convert.named(kind, convert.number, item) for item in value)
    if second < (0 if kind.endswith("normal") else first):
        raise Mistake(f"has {kind}: {shown(value)}, whose second number is too low", f"write {shape}")
    return first, second


def _choice(values: Any, weights: Any) -> _Axis:
    if not isinstance(values, list) or not values:
        raise Mistake("has nothing to choose from", "write choice: [a, b]")
    shares = [1] * len(values) if weights is None else list(convert.flat(weights))
    if (
        len(shares) != len(values)
        or not all(is_number(w) and 0 <= w < math.inf for w in shares)
        or not any(shares)
    ):
        raise Mistake(f"has the weights {shown(weights)}", "give each choice a weight from 0 up")
    ends = list(itertools.accumulate(shares))
    distinct = tuple({identity(value): value for value in values}.values())
    return _Axis(
        lambda chance: values[bisect_right(ends, chance * ends[-1])],
        Distribution(distinct) if len(set(shares)) == 1 else None,
    )


def _integer(low: float, high: float, step: float) -> _Axis:
    if not all(number.is_integer() for number in (low, high, step)):
        raise Mistake("is 'integer', and has a number that is not whole", "use 'uniform' with a 'step'")
    values = range(int(low), int(high) + 1, int(step))
    bounds = Distribution(low=low, high=float(values[-1]), step=step, integer=True)
    return _Axis(lambda chance: values[int(chance * len(values))], bounds)


def _between(kind: str, low: float, high: float) -> Draw:
    if kind == "log_uniform" and low <= 0:
        raise Mistake(f"is 'log_uniform' from {low:g}", "write the values themselves, above 0, not exponents")

    def draw(chance: float) -> Any:
        value = low * (high / low) ** chance if kind == "log_uniform" else low + (high - low) * chance
        scale = min(value, high - low) if kind == "log_uniform" else (high - low) / 10
        return _number(min(max(_short(value, scale), low), high))

    return draw


def _normal(kind: str, mean: float, deviation: float) -> Draw:
    from statistics import NormalDist

    if kind == "log_normal" and abs(mean) + 8 * deviation > 700:
        raise Mistake(
            "is 'log_normal' beyond what a number holds", "give the mean and deviation of the logarithm"
        )

    def draw(chance: float) -> Any:
        value = mean + deviation * NormalDist().inv_cdf(chance)
        if kind == "normal":
            return _number(_short(value, deviation / 10))
        return _number(_short(math.exp(value), math.exp(value) * min(deviation, 1)))

    return draw


def _short(value: float, scale: float) -> float:
    """Round to few digits, which keeps ids readable, and the same where the last digit of `exp` differs."""
    return round(value, _DIGITS - 1 - math.floor(math.log10(scale))) if scale else value


def _number(value: float, step: float = 0.5) -> Any:
    return int(value) if step.is_integer() else scalar(as_text(float(value)))
