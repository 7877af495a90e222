"""What an expression may do: Jinja's sandbox, narrowed to plain data, and with a bound on sizes."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import StrictUndefined, Undefined
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sweepflow.spec import effort, limits
from sweepflow.spec.problems import Mistake, suggest
from sweepflow.spec.sizes import GROWING, check_growth, settle, weight
from sweepflow.spec.values import Split, as_text, is_number, scalar, shown

_MAX_BITS = 10_000
_NUMBER_METHODS = ("is_integer", "bit_length")


def unknown(message: str, fix: Callable[[], str], certain: bool = False) -> Undefined:
    """A value that `default` and `is defined` can handle, and that is a mistake in any other use."""

    def mistake(text: str) -> Mistake:
        made = Mistake(text, fix())
        made.certain = certain
        return made

    return StrictUndefined(hint=message, exc=mistake)  # type: ignore[arg-type]


class View(Mapping[str, Any]):
    """A namespace such as `job`, whose values are worked out, or noted, when they are read."""

    label = ""

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        """Python's own would put an address, which changes from run to run, into a text."""
        return as_text(settle(self))

    def missing(self, key: str) -> Undefined:
        message = f"'{self.label}' has no {shown(key)}"
        return unknown(message, lambda: suggest(as_text(key), self, "add it"), "\0" not in as_text(key))


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%", "+"))

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key comes before a method, so that a param may be called `items` or `values`."""
        if isinstance(obj, Mapping):
            try:
                return obj[attribute]
            except KeyError:
                if attribute not in ("get", "items", "keys", "values"):
                    return self._missing(obj, attribute)
                return getattr(obj, attribute)
        if isinstance(obj, Undefined):
            obj._fail_with_undefined_error()
        if attribute.startswith("_"):
            raise Mistake(f"the attribute '{attribute}' is out of an expression's reach", "use plain values")
        if self._is_method(obj, attribute):
            return super().getattr(obj, attribute)
        return self._missing(obj, attribute)

    @staticmethod
    def _is_method(obj: Any, name: str) -> bool:
        if isinstance(obj, str):
            return hasattr(str, name) and name != "encode"
        if isinstance(obj, list | tuple):
            return name in ("count", "index", *getattr(obj, "_fields", ()))
        return is_number(obj) and name in _NUMBER_METHODS

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(argument, Undefined):
            argument._fail_with_undefined_error()
        if isinstance(obj, dict) and isinstance(argument, int | float) and as_text(argument) in obj:
            argument = as_text(argument)
        if isinstance(obj, Split) and argument in obj._fields:
            return getattr(obj, argument)
        try:
            return obj[argument]
        except (TypeError, LookupError):
            return self._missing(obj, argument)

    def _missing(self, obj: Any, key: Any) -> Undefined:
        if isinstance(obj, View):
            return obj.missing(key)
        if isinstance(obj, dict):
            message = f"the mapping has no key {shown(key)}"
            return unknown(message, lambda: suggest(as_text(key), obj, "add it"), "\0" not in as_text(key))
        return unknown(f"{shown(settle(obj))} has no {shown(key)}", lambda: "check what kind of value it is")

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        name = getattr(__obj, "__name__", "")
        effort.spend_on(name, (getattr(__obj, "__self__", None), *args))
        if name in GROWING:
            method = getattr(__obj, "__wrapped__", __obj)
            check_growth(name, method.__self__, [*args, *kwargs.values()])
        return super().call(__context, __obj, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            effort.spend_on(operator, (left, right))
        if operator == "%" and isinstance(left, str):
            check_growth("format", left, list(right) if isinstance(right, tuple) else [right])
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            times, other = (left, right) if isinstance(left, int) else (right, left)
            _check_repeat(other, times)
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _check_bits((abs(left).bit_length() - 1) * right)
        result = self.binop_table[operator](left, right)
        if isinstance(result, int):
            _check_bits(result.bit_length())
        elif operator == "+" and isinstance(result, str | list) and len(result) > 1000:
            limits.SIZE.check(weight(result), "the result has")
        return result


def _check_repeat(value: Any, times: int) -> None:
    # Zeros in a row are padding, and still zero.
    if isinstance(value, str) and is_number(number := scalar(value)) and number:
        message = f"{shown(value)} is text, which '*' would repeat and not multiply"
        raise Mistake(message, "remove the quotes around the number, or add '| int' or '| float'")
    if isinstance(value, str | list | tuple):
        limits.SIZE.check(times * weight(value), "the result would have")


def _check_bits(bits: int) -> None:
    if bits > _MAX_BITS:
        raise Mistake("the number would have over 3,000 digits, which is the limit", "use a smaller one")
