"""What an expression may do: Jinja's sandbox, narrowed to plain data, and with a bound on sizes."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Undefined, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sweepflow import training
from sweepflow.spec import arguments, limits
from sweepflow.spec.pending import Pending
from sweepflow.spec.problems import Mistake, suggest
from sweepflow.spec.results import GROWING, check_growth, metered, settle, weight
from sweepflow.spec.values import Raw, Split, as_text, is_bool, is_number, plain, shown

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

    def missing(self, key: str) -> Undefined:
        message = f"'{self.label}' has no {shown(key)}"
        return unknown(message, lambda: suggest(as_text(key), self, "add it"), "\0" not in as_text(key))


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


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
        if name in GROWING:
            args = tuple(map(_listed, args))
            method = getattr(__obj, "__wrapped__", __obj)
            check_growth(name, method.__self__, [*args, *kwargs.values()])
        return super().call(__context, __obj, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            check_growth("format", left, list(right) if isinstance(right, tuple) else [right])
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            times, other = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(other, str | list | tuple):
                limits.SIZE.check(times * weight(other), "the result would have")
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _check_bits((abs(left).bit_length() - 1) * right)
        result = self.binop_table[operator](left, right)
        if isinstance(result, int):
            _check_bits(result.bit_length())
        elif operator == "+" and isinstance(result, str | list) and len(result) > 1000:
            limits.SIZE.check(weight(result), "the result has")
        return result


def _check_bits(bits: int) -> None:
    if bits > _MAX_BITS:
        raise Mistake("the number would have over 3,000 digits, which is the limit", "use a smaller one")


def _range(*args: int) -> list[int]:
    numbers = range(*args)
    size = max(0, (numbers.stop - numbers.start) // numbers.step)
    limits.SIZE.check(size * limits.VALUE_WEIGHT, f"a range of {min(size, 10**18):,} numbers would have")
    return list(numbers)


def _fail(message: Any = "the file refuses these values") -> NoReturn:
    raise Mistake(as_text(settle(message)), "change the values that lead to this fail()")


def _split_batch(*args: Any, **kwargs: Any) -> Split:
    return Split(_helped(training.split_batch, args, kwargs))


def _checkpoint_lr_weights(*args: Any, **kwargs: Any) -> Any:
    if isinstance(epochs := args[2] if len(args) > 2 else kwargs.get("epochs"), int | float):
        limits.SIZE.check(int(epochs) * limits.VALUE_WEIGHT, "the weights could have")
    return _helped(training.checkpoint_lr_weights, args, kwargs)


def _helped(helper: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return helper(*plain(settle(args)), **plain(settle(kwargs)))
    except training.TrainingError as error:
        raise Mistake(error.message, error.fix) from None


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "min": min,
    "max": max,
    "len": len,
    "fail": _fail,
    "split_batch": _split_batch,
    "checkpoint_lr_weights": _checkpoint_lr_weights,
}


def _raw(value: Any) -> Raw:
    value = settle(value)
    return Raw(" ".join(map(as_text, value)) if isinstance(value, list) else as_text(value))


def _concat(parts: list[Any]) -> str:
    texts = [as_text(settle(part)) for part in parts]
    limits.SIZE.check(sum(map(len, texts)), "the result would have")
    return "".join(texts)


def _join(value: Any, d: str = "", attribute: Any = None) -> str:
    items = [item if attribute is None else SANDBOX.getitem(item, attribute) for item in value]
    check_growth("join", items, [d])
    return str(d).join(map(as_text, settle(items)))


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    if isinstance(value, Pending):
        return value.or_else(settle(default_value), boolean)
    return default_value if isinstance(value, Undefined) or (boolean and not value) else value


def _tojson(value: Any, indent: int | None = None) -> str:
    value = settle(value)
    limits.SIZE.check(weight(value) * (indent or 1), "the result would have")
    return json.dumps(plain(value), indent=indent, ensure_ascii=False)


def _bounded(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    # Jinja marks the filters that take its own state as their first argument.
    first = int(hasattr(original, "jinja_pass_arg"))

    @functools.wraps(original)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        check_growth(name, args[first], [*args[first + 1 :], *kwargs.values()])
        return original(*args, **kwargs)

    return bounded


def _numeric(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *args, **kwargs: (
        value if isinstance(value, Pending) else original(value, *args, **kwargs)
    )


def _sandbox() -> Sandbox:
    sandbox = Sandbox(undefined=StrictUndefined, optimized=False)
    sandbox.globals.clear()
    filters: dict[str, Any] = sandbox.filters
    # The same file must always give the same plan.
    del filters["random"]
    filters.update({name: _bounded(name, filters[name]) for name in GROWING & filters.keys()})
    filters.update({name: _numeric(filters[name]) for name in ("int", "float")})
    filters.update(raw=_raw, join=_join, default=_default, d=_default, tojson=_tojson)
    filters["nested"] = lambda mapping: arguments.nested(settle(mapping))
    filters["under"] = lambda mapping, key: {name: {key: item} for name, item in mapping.items()}
    original_map = filters["map"]
    filters["map"] = pass_context(lambda *args, **kwargs: metered(original_map(*args, **kwargs)))
    filters["string"] = lambda value: as_text(settle(value))
    # What `expression` rewrites names, `~` and calls to. The space keeps users from typing them.
    filters[" name"] = lambda scope, name: scope.lookup(name)
    filters[" concat"] = _concat
    filters[" call"] = lambda name, *args, **kwargs: FUNCTIONS[name](*args, **kwargs)
    tests: dict[str, Any] = sandbox.tests
    tests.update(boolean=is_bool, true=lambda v: is_bool(v) and bool(v), false=lambda v: is_bool(v) and not v)
    return sandbox


SANDBOX = _sandbox()
