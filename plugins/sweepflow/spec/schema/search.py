"""The keys that make an entry a search: `goal`, `early_stop` and `budget`."""

from typing import Any

from sweepflow.plan import EarlyStop
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import as_text, is_bool, is_unset, shown
from sweepflow.spec.schema import convert

DIRECTIONS = convert.choice("min", "max", "minimize", "maximize")


def goals(value: Any) -> dict[str, str]:
    """Return "min" or "max" for each metric."""
    return {
        str(as_text(metric)): convert.named(as_text(metric), DIRECTIONS, direction)[:3]
        for metric, direction in convert.mapping(value).items()
        if not is_unset(direction)
    }


def goal(value: Any) -> tuple[str, str]:
    """Return the metric and its direction."""
    if not isinstance(value, dict):
        fix = "write {val_loss: min} or {accuracy: max}"
        raise Mistake(f"must name a metric and its direction, not {shown(value)}", fix)
    if len(found := goals(value)) != 1:
        fix = "name the one that decides, as in {val_loss: min}; list others under report.goals"
        raise Mistake(f"has {len(found)} metrics", fix)
    return next(iter(found.items()))


def early_stop(value: Any) -> EarlyStop | None:
    if is_bool(value) and not value:
        return None
    given = convert.fields(value, ("steps", "min_steps", "keep", "by")) if isinstance(value, dict) else {}
    if "steps" not in given:
        raise Mistake("needs 'steps', the step at which a full run ends", "write {steps: 50}")
    steps = convert.named("steps", _above_zero, given["steps"])
    first = convert.named("min_steps", _above_zero, given["min_steps"]) if "min_steps" in given else None
    if first and first >= steps:
        message = f"has min_steps {first:g} and steps {steps:g}, so it would stop nothing"
        raise Mistake(message, "write a lower 'min_steps'")
    keep = convert.named("keep", _part, given["keep"]) if "keep" in given else None
    by = tuple(convert.named("by", convert.text, axis) for axis in convert.flat(given.get("by")))
    return EarlyStop(steps, first, keep, by)


def budget(value: Any) -> float:
    """Return GPU-hours."""
    if not (found := convert.hours(value)):
        raise Mistake("must be above 0", "write GPU-hours, such as 200h, or leave it out for no limit")
    return found


def _above_zero(value: Any) -> float:
    if (found := convert.number(value)) <= 0:
        raise Mistake(f"must be above 0, not {shown(value)}", "write a step as the job reports it")
    return found


def _part(value: Any) -> float:
    if not 0 < (found := convert.ratio(value)) < 1:
        message = f"is the part of the trials that goes on, and cannot be {shown(value)}"
        raise Mistake(message, "write a part between 0 and 1, such as 0.5 or 1/3")
    return found
