"""The `parameters` of a Weights & Biases sweep, as constants and axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sweepflow.importers.reading import Reading, about, axis, distinct, expression, section
from sweepflow.spec import convert, limits
from sweepflow.spec.points import identity
from sweepflow.spec.problems import Mistake, suggest
from sweepflow.spec.values import as_text, scalar

_KEYS = ("value", "values", "probabilities", "distribution", "min", "max", "mu", "sigma", "q", "parameters")
_RANGES = ("uniform", "log_uniform", "log_uniform_values", "inv_log_uniform", "inv_log_uniform_values")
_DISTRIBUTIONS = (*_RANGES, "int_uniform", "normal", "log_normal")
_OURS = ("zip", "sample", "point")


@dataclass
class Space:
    is_grid: bool
    reading: Reading
    # A list of values in a grid, and a distribution in a sample.
    axes: dict[str, Any] = field(default_factory=dict)
    # Values that are mappings, which an axis would take apart. Its axis holds their positions.
    tables: dict[str, list[Any]] = field(default_factory=dict)
    is_nested: bool = False
    # How many different points there are.
    size: float = 1.0

    def point(self, parameters: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
        """Each parameter's value, or the expression that gives it."""
        found = {}
        for key in parameters:
            with about(parameters, key):
                found[as_text(key)] = self._parameter(prefix + as_text(key), parameters[key])
        return found

    def _parameter(self, name: str, body: Any) -> Any:
        if not isinstance(body, dict):
            raise Mistake(f"the parameter '{name}' must be a mapping", "write {value: V} or {values: [A, B]}")
        given = convert.named(name, lambda body: convert.fields(body, _KEYS), body)
        if "parameters" in given:
            self.is_nested = True
            return self.point(section(body, "parameters"), name + ".")
        if "value" in body:
            return body["value"]
        label = name + "_" if name in _OURS else name
        if label in self.axes:
            raise Mistake(f"two parameters are both called '{name}'", "keep one of them")
        if "values" in given:
            return self._listed(label, given)
        drawn = convert.named(name, _distribution, given)
        self._add(label, convert.named(name, _steps, drawn) if self.is_grid else drawn)
        return expression(axis(label))

    def _listed(self, name: str, given: dict[str, Any]) -> Any:
        values, weights = given["values"], given.get("probabilities")
        if not isinstance(values, list) or not values:
            convert.named(name, convert.refuse_decimal_comma, values)
            raise Mistake(f"the 'values' of '{name}' must be a list with something in it", "write [A, B]")
        if self.is_grid:
            values = distinct(values, name, self.reading)
        source = axis(name)
        if any(isinstance(value, dict) for value in values):
            self.tables[name], values = values, list(range(len(values)))
            source = f"vars[{name!r}][{source}]"
        drawn = {"choice": values} | ({"weights": weights} if weights else {})
        self._add(name, values if self.is_grid else drawn)
        return expression(source)

    def _add(self, name: str, values: Any) -> None:
        self.axes[name] = values
        self.size *= _size(values)
        if self.is_grid:
            limits.JOBS.check(int(self.size), "the grid would have at least")


def _distribution(given: dict[str, Any]) -> dict[str, Any]:
    whole = all(isinstance(scalar(as_text(given.get(key)).strip()), int) for key in ("min", "max"))
    written = convert.text(given.get("distribution", "int_uniform" if whole else "uniform")).lower()
    kind = written.removeprefix("q_")
    if kind not in _DISTRIBUTIONS:
        raise Mistake(
            f"has the distribution '{written}', which has no counterpart", suggest(kind, _DISTRIBUTIONS)
        )
    step = {"step": given.get("q", 1)} if kind != written else {}
    if kind.endswith("normal"):
        return {kind: [given.get("mu", 0), given.get("sigma", 1)], **step}
    if "min" not in given or "max" not in given:
        raise Mistake("has no 'value', no 'values', and not both 'min' and 'max'", "give it one of these")
    bounds = [given["min"], given["max"]]
    numbers = [convert.number(bound) for bound in bounds]
    if kind in ("log_uniform", "inv_log_uniform"):
        if max(map(abs, numbers)) > 30:
            raise Mistake(f"is '{written}', whose bounds are exponents", f"did you mean '{written}_values'?")
        bounds = sorted(scalar(f"{math.exp(-n if kind.startswith('inv') else n):.4e}") for n in numbers)
    return {{"uniform": "uniform", "int_uniform": "integer"}.get(kind, "log_uniform"): bounds, **step}


def _steps(drawn: dict[str, Any]) -> list[Any]:
    """A grid takes a range only if that has steps."""
    if "integer" not in drawn and not ("uniform" in drawn and "step" in drawn):
        raise Mistake("is a continuous range, which a grid cannot go through", "list its 'values'")
    return list(
        _through(*map(convert.number, (*(drawn.get("integer") or drawn["uniform"]), drawn.get("step", 1))))
    )


def _through(low: float, high: float, step: float) -> Iterator[Any]:
    if step <= 0 or high < low:
        raise Mistake("has no values between its 'min' and 'max'", "check them, and 'q'")
    count = math.floor((high - low) / step + 1e-9) + 1
    limits.JOBS.check(count, "would give")
    for i in range(count):
        value = low + i * step
        yield int(value) if low.is_integer() and step.is_integer() else scalar(as_text(value))


def _size(drawn: Any) -> float:
    if isinstance(drawn, list):
        return len(drawn)
    if "choice" in drawn:
        weights = (
            drawn.get("weights") if isinstance(drawn.get("weights"), list) else [1] * len(drawn["choice"])
        )
        return len(
            {identity(value) for value, weight in zip(drawn["choice"], weights, strict=False) if weight}
        )
    bounds = drawn.get("integer") or ("step" in drawn and (drawn.get("uniform") or drawn.get("log_uniform")))
    if not bounds:
        return math.inf
    low, high, step = map(convert.number, (*bounds, drawn.get("step", 1)))
    return max(1, round(high / step) - round(low / step) + 1) if step > 0 else math.inf
