"""`args`: a mapping written as a program's arguments, and a command line read back into one."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import Raw, as_text, is_bool, is_number, is_unset, plain, scalar, shown
from sweepflow.spec.schema import convert

Style = frozenset[str]

STYLES = convert.choice("plain", "equals", "hydra", "dotted", "booleans", "python", "append", "override")
_HYDRA_BARE = re.compile(r"[\w/+.%*@?|:$-]+", re.ASCII).fullmatch

# To Hydra these are numbers, booleans or null, in any case.
_HYDRA_TYPED = re.compile(r"(?i:true|false|null|[-+]?(?:\d[\d_]*\.?|\.\d)[\d_]*(?:e[-+]?[\d_]+)?)").fullmatch
# What argparse takes for a flag. Before Python 3.14 that includes -1e-3.
_LIKE_A_FLAG = re.compile(r"-(?!\d*\.?\d+\Z)[^ ]+").fullmatch

_OPERATORS = ("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>")


class Dashed(str):
    """A value that a program may take for a flag."""

    # Whether it is the only value of a long option.
    can_attach = False


def style(value: Any) -> Style:
    return frozenset(map(STYLES, convert.flat(value)))


def groups(value: Any) -> tuple[tuple[str, ...], ...]:
    """Read `exclusive`: one list of names, or several."""
    listed = value if isinstance(value, list) else [value]
    several = listed if all(isinstance(item, list) for item in listed) else [listed]
    found = tuple(tuple(convert.text(name).lstrip("-") for name in group) for group in several)
    if any(len(group) < 2 for group in found):
        raise Mistake("needs at least two names in a group", "write [dataset_name, train_file]")
    return found


def overlay(base: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """Merge one layer of arguments over another.

    Mappings merge by key, and anything else replaces. A null inside a mapping removes what it covers.
    """
    result = dict(base)
    for key, value in over.items():
        head, dot, rest = as_text(key).partition(".")
        if dot and key not in result and isinstance(base.get(head), dict):
            key, value = head, {rest: value}
        if isinstance(value, dict) and isinstance(below := result.get(key), dict):
            merged = overlay(below, value)
            value = {k: v for k, v in merged.items() if not (is_unset(v) and k in value and k in below)}
        result[key] = value
    return result


def nested(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Turn dotted keys into mappings: `{a.b: 1}` gives `{a: {b: 1}}`."""
    result: dict[Any, Any] = {}
    for key, value in mapping.items():
        *parents, last = key.split(".") if isinstance(key, str) else [key]
        holder = result
        for parent in parents:
            inner = holder.get(parent)
            holder[parent] = dict(inner) if isinstance(inner, dict) else {}
            holder = holder[parent]
        holder[last] = value
    return result


def words(args: Mapping[Any, Any], style: Style) -> list[Any]:
    """Return the arguments, not yet quoted. A nested list of texts is one word made of those parts."""
    prefix = "++" if "override" in style else "+" if "append" in style else ""
    is_hydra = "hydra" in style or bool(prefix)
    flattens = is_hydra or "dotted" in style
    pairs = ((dotted(path), value) for path, value in leaves(args)) if flattens else args.items()
    result: list[Any] = []
    for key, value in pairs:
        if is_unset(value):
            continue
        name = as_text(key)
        if is_hydra:
            name = name if name.startswith(("+", "~")) else prefix + name
            result.append([f"{name}=", value if isinstance(value, Raw) else _hydra(value)])
        else:
            result += _option(name if name.startswith("-") else f"--{name}", value, style)
    return result


def _option(flag: str, value: Any, style: Style) -> list[Any]:
    if "python" in style and (isinstance(value, list | dict) or (is_bool(value) and "booleans" in style)):
        value = repr(plain(value))
    if isinstance(value, list):
        items = [item if isinstance(item, str) else _marked(item) for item in value if not is_unset(item)]
        return [flag, *items] if items else []
    if is_bool(value) and "booleans" not in style:
        return [flag] if value else []
    return [[f"{flag}=", as_text(value)]] if "equals" in style else [flag, _marked(value, flag)]


def _marked(value: Any, flag: str = "") -> str:
    text = as_text(value)
    if isinstance(text, Raw) or not _LIKE_A_FLAG(text):
        return text
    marked = Dashed(text)
    marked.can_attach = flag.startswith("--")
    return marked


def dashed(found: Iterable[Any]) -> list[str]:
    return [word for word in found if isinstance(word, Dashed)]


def attached(found: Sequence[Any]) -> list[Any]:
    """Return the words with each value that looks like a flag joined to its option: `--shift=-1e-3`."""
    result: list[Any] = []
    for word in found:
        result.append(
            [f"{result.pop()}=", str(word)] if isinstance(word, Dashed) and word.can_attach else word
        )
    return result


def leaves(mapping: Mapping[Any, Any], *above: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each value that is not a mapping with keys, after the keys that lead to it."""
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, *above, key)
        else:
            yield (*above, key), value


def dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(as_text, path))


def _hydra(value: Any) -> str:
    """Quote a value for Hydra, to which a bare comma starts a sweep, and a bare '007' is a number."""
    if isinstance(value, list):
        return "[" + ",".join(map(_hydra, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_text(key)}:{_hydra(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str) or (
        _HYDRA_BARE(value) and isinstance(scalar(value), str) and not _HYDRA_TYPED(value)
    ):
        return as_text(value)
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (found[2] and '\\"'), value) + '"'


def split_words(text: str) -> list[str]:
    """Split one simple command into words, as bash would."""
    try:
        found = shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise Mistake(f"the command cannot be split into words: {error}", "check its quotes") from None
    if operator := next((word for word in found if word in _OPERATORS), None):
        raise Mistake(f"the command goes on with {shown(operator)}", "keep only the program and its options")
    return found


def options(found: Sequence[str]) -> dict[str, Any]:
    """Read a command's words as a mapping. Those before the first option are skipped."""
    given: dict[str, list[Any]] = {}
    values: list[Any] = []
    for word in found:
        if not word.startswith("-") or word == "-" or is_number(scalar(word)):
            values.append(_value(word))
            continue
        name, equals, value = word.removeprefix("--").partition("=")
        if name in given:
            raise Mistake(f"the command gives {word.partition('=')[0]} twice", "keep one of them")
        values = given[name] = [_value(value)] if equals else []
    return {name: items[0] if len(items) == 1 else items or True for name, items in given.items()}


def _value(word: str) -> Any:
    """Return a word as a number if it is one. `--fast False` and `--name null` have to stay as they were."""
    number = scalar(word)
    return number if is_number(number) and as_text(number) == word else word


def args_layer(value: Any) -> dict[Any, Any]:
    """Check one `args` mapping, and return a copy."""
    return {} if is_unset(value) else dict(convert.named("args", convert.mapping, value))


def merged_args(layers: Iterable[dict[Any, Any] | None]) -> dict[Any, Any]:
    """Merge layers of arguments, lowest first."""
    result: dict[Any, Any] = {}
    for layer in filter(None, layers):
        result = overlay(result, layer) if result else layer
    return result
