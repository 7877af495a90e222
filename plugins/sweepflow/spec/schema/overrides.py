"""`--set`, `--arg` and the trigger form: values that come from outside the file."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sweepflow.spec.parse import limits, yamlfile
from sweepflow.spec.parse.decoding import check_text
from sweepflow.spec.parse.problems import Mistake, Problems, TooLarge, closest, suggest
from sweepflow.spec.parse.values import Place, as_text, is_bool, is_number, plain, scalar, shown
from sweepflow.spec.schema import convert
from sweepflow.spec.shell.arguments import nested

_FOR_A_NUMBER = ("", "all", "auto", "default", "full", "inf", "max", "none", "off", "unlimited")
_AS_TEXT = """; for plain text, put it in two pairs of quotes: '"[text]"'"""


def set_params(
    declared: dict[str, Any], sets: Iterable[str], form: Mapping[str, Any], problems: Problems
) -> dict[str, Any]:
    """Return the params with `--set` applied, and then the trigger form."""
    params = dict(declared)
    for name, text, place in _assignments("--set", sets, "PARAM=VALUE", problems):
        with problems.at(place):
            params = _set(params, [name] if name in params else name.split("."), text, problems)
    for name, value in form.items():
        with problems.at(Place("the trigger form", None)):
            _require(name, params)
            limits.SIZE.check(_form_size(value, 1), f"'{name}' has")
            params[name] = _fit(name, _from_form(value, params[name], problems), params[name])
    return params


def _assignments(
    flag: str, given: Iterable[str], shape: str, problems: Problems
) -> list[tuple[str, str, Place]]:
    seen: dict[str, str] = {}
    found = []
    for typed in given:
        with problems.at(place := Place(f"{flag} {typed}", None)):
            name, text = _split(typed, shape)
            if name not in seen:
                seen[name] = text
                found.append((name, text, place))
            elif seen[name] == text:
                problems.warn(place, f"'{name}' is given twice, with the same value", "remove one of them")
            else:
                message = f"'{name}' is given twice, as {shown(seen[name])} and {shown(text)}"
                raise Mistake(message, "keep one of them; several values go in [...]")
    return found


def _split(typed: str, shape: str) -> tuple[str, str]:
    check_text(typed)
    name, equals, text = typed.partition("=")
    if not equals or not name.strip():
        raise Mistake(
            f"{shown(typed)} is not of the form {shape}", f"write {shape}, with no spaces around the '='"
        )
    return name.strip(), text


def assignment(typed: str, problems: Problems) -> tuple[str, Any]:
    """Parse `KEY=VALUE`."""
    name, text = _split(typed, "KEY=VALUE")
    return name, _read(text, None, problems)


def _require(name: str, params: Mapping[str, Any]) -> None:
    if name not in params:
        raise Mistake(f"there is no param '{name}'", suggest(name, params, "declare it under 'params'"))


def _set(params: dict[str, Any], path: list[str], text: str, problems: Problems) -> dict[str, Any]:
    name, *rest = path
    _require(name, params)
    own = params[name]
    if rest:
        return {**params, name: _set(convert.named(name, convert.mapping, own), rest, text, problems)}
    # A tag says what kind of value is meant.
    return {**params, name: _fit(name, _read(text, own, problems), None if text.startswith("!!") else own)}


def _read(text: str, like: Any, problems: Problems) -> Any:
    """Parse a value as YAML, unless it does not open like YAML: `a #1` and `note: x` lose nothing."""
    if not text and isinstance(like, str):
        return text
    if not text.lstrip().startswith(("[", "{", '"', "'", "!!")) and not isinstance(like, list | dict):
        return scalar(text.strip())
    try:
        return yamlfile.parse(text, "the value", problems)
    except TooLarge as mistake:
        raise Mistake(mistake.message, mistake.fix) from None
    except Mistake as mistake:
        raise Mistake(mistake.message, mistake.fix + _AS_TEXT * isinstance(like, str)) from None


def _form_size(value: Any, depth: int) -> int:
    """Check a form's JSON, which has passed through no reader of ours, and return its size."""
    if isinstance(value, str):
        check_text(value)
        return len(value)
    if not isinstance(value, list | dict):
        return limits.VALUE_WEIGHT
    limits.DEPTH.check(depth, "the nesting reaches")
    limits.ITEMS.check(len(value), "the list or object has")
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return limits.VALUE_WEIGHT + sum(_form_size(item, depth + 1) for item in items)


def _from_form(value: Any, own: Any, problems: Problems) -> Any:
    """Return a form's value with its numbers spelled as in the file, since JSON has lost that."""
    if (value == plain(own) and is_bool(value) == is_bool(own)) or (
        value in ("", None) and own in ("", None)
    ):
        return own
    if isinstance(value, str):
        if own is None or isinstance(own, list | dict):
            return _read(value, own, problems)
        return own if value == as_text(own) else value
    if isinstance(value, list):
        known = own if isinstance(own, list) else []
        return [_from_form(item, _counterpart(item, known), problems) if known else item for item in value]
    if isinstance(value, dict) and isinstance(own, dict):
        return {
            key: _from_form(item, own[key], problems) if key in own else item for key, item in value.items()
        }
    return scalar(repr(value)) if isinstance(value, float) else value


def _counterpart(item: Any, known: list[Any]) -> Any:
    return next((own for own in known if item in (plain(own), as_text(own))), known[0])


def _fit(name: str, value: Any, own: Any) -> Any:
    """Read a value as the kind of thing that the file's own value is."""
    if value is None or value is own:
        return value
    if isinstance(own, list):
        if isinstance(value, str) and "," in value:
            raise Mistake(f"'{name}' is a list, and {shown(value)} is one text", f"write [{value}]")
        items = value if isinstance(value, list) else [value]
        uniform = own and (all(map(is_number, own)) or all(map(is_bool, own)) or all(map(_is_text, own)))
        return [_fit(name, item, own[0]) for item in items] if uniform else items
    if isinstance(own, dict) and isinstance(value, dict):
        return {key: _fit(name, item, own.get(key)) for key, item in value.items()}
    if is_bool(own) and not is_bool(value) and not isinstance(value, list):
        truth = convert.named(name, convert.boolean, value)
        return own if truth == own else truth
    if _is_text(own) and is_number(value):
        return as_text(value)
    if is_number(own) and isinstance(value, str):
        convert.named(name, convert.refuse_decimal_comma, value)
        return number if is_number(number := scalar(value.strip())) else value
    return value


def _is_text(own: Any) -> bool:
    """Return whether a value is text, and no word that stands in for a number."""
    return isinstance(own, str) and "${{" not in own and own.lower() not in _FOR_A_NUMBER


def extra_args(
    typed_args: Iterable[str], own_args: Mapping[str, list[Any]], problems: Problems
) -> dict[str, list[tuple[Any, Place]]]:
    """Return, for each entry, the layers that `--arg` lays over `own_args`, its layers in the file."""
    layers: dict[str, list[tuple[Any, Place]]] = {name: [] for name in own_args}
    for typed, text, place in _assignments("--arg", typed_args, "[JOB.]KEY=VALUE", problems):
        with problems.at(place):
            names, key = _targets(typed, own_args)
            for name in names:
                layers[name].append((_layer(key, text, own_args[name], problems), place))
    return layers


def _targets(key: str, own_args: Mapping[str, list[Any]]) -> tuple[Collection[str], str]:
    if named := [name for name in own_args if key.startswith(name + ".") and key != name + "."]:
        name = max(named, key=len)
        return [name], key[len(name) + 1 :]
    head, dot, _ = key.partition(".")
    written = [layer for layers in own_args.values() for layer in layers if isinstance(layer, dict)]
    if (
        dot
        and not any(head in layer or key in layer for layer in written)
        and (meant := closest(head, own_args))
    ):
        raise Mistake(f"there is no job '{head}'", f"did you mean '{meant}'?")
    return [name for name, layers in own_args.items() if layers] or own_args, key


def _layer(key: str, text: str, own: list[Any], problems: Problems) -> dict[str, Any]:
    """Return one `--arg` as a layer. `opt.lr` reaches into `opt` if that is a mapping, or else is a name."""
    written = {name: item for layer in own if isinstance(layer, dict) for name, item in layer.items()}
    value = _read(text, "", problems)
    if is_bool(written.get(key)) and isinstance(value, str) and "${{" not in value:
        value = convert.named(key, convert.boolean, value)
    elif _is_text(written.get(key)) and is_number(value) and not text.startswith("!!"):
        value = as_text(value)
    elif is_number(written.get(key)):
        convert.named(key, convert.refuse_decimal_comma, value)
    head, *rest = key.split(".")
    limits.DEPTH.check(len(rest) + 1, "the name reaches")
    return nested({key: value}) if isinstance(written.get(head), dict) else {key: value}
