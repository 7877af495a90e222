"""The layers that a job's arguments and config are made of, each with the place that it comes from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweepflow.spec.expr.template import Template
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.parse.document import Sources
from sweepflow.spec.parse.dump import quoted
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import Map, Place, Placeholder, as_text, is_unset, place_of, shown
from sweepflow.spec.schema import convert
from sweepflow.spec.shell import arguments, config
from sweepflow.spec.shell.arguments import dotted, leaves


class Layer(NamedTuple):
    """Values from one source, and where they are written."""

    label: str
    values: dict[Any, Any]
    place: Place
    # As the file has it, for the lines of its keys.
    written: Any
    # Of a base config: the directives that open it.
    header: str = ""


def args_from(draft: Draft, template: Template, sources: Sources) -> list[Layer]:
    """Return the layers that the files and commands of `args_from` give."""
    found = []
    for item in convert.flat(draft.early("args_from", template)):
        if not isinstance(item, dict):
            mapping = sources.mapping(item, template.place)
            found.append(Layer("file", mapping, mapping.place, mapping))
        elif list(item) == ["command"]:
            line = convert.named("command", convert.text, item["command"])
            found.append(
                Layer("command", arguments.options(arguments.split_words(line)), template.place, None)
            )
        else:
            raise Mistake(f"'args_from' cannot hold {shown(item)}", "write a file's path, or {command: TEXT}")
    return found


def bases(draft: Draft, template: Template, sources: Sources) -> list[Layer]:
    """Return the layers of a config's `base`."""
    found = []
    for item in convert.flat(draft.early("base", template)):
        if isinstance(item, dict):
            found.append(Layer("base", item, template.place, template.written))
        else:
            mapping = sources.mapping(item, template.place)
            found.append(Layer("base", mapping, mapping.place, mapping, sources.header(item, template.place)))
    return found


def sets(draft: Draft, template: Template) -> list[Layer]:
    """Return the layers of a config's `set`."""
    found = config.overrides(template.render(draft))
    return [Layer("set", values, template.place, template.written) for values in found]


def line_of(layer: Layer, path: tuple[Any, ...]) -> Place:
    """Return where in a layer the key at `path` is written."""
    place, holder = layer.place, layer.written
    if isinstance(holder, Map) and dotted(path) in holder:
        path = (dotted(path),)
    for key in path:
        if not isinstance(holder, Map) or key not in holder or not layer.place.line:
            break
        place, holder = place_of(holder, key, place), holder[key]
    return place


def refuse_rivals(rivals: tuple[tuple[str, ...], ...], given: dict[Any, Any], layers: list[Layer]) -> None:
    """Refuse two given arguments of one `exclusive` group."""
    present = {as_text(key).lstrip("-"): key for key, value in given.items() if _is_given(value)}
    for group in rivals:
        if len(both := [present[name] for name in group if name in present]) > 1:
            named = " and ".join(f"{shown(key)} ({next(_givers(key, layers), 'config')})" for key in both)
            raise Mistake(f"{named} exclude each other", "set all but one of them to null")


def _is_given(value: Any) -> bool:
    if isinstance(value, Placeholder):
        return False
    return not is_unset(value) and value not in ([], {}) and as_text(value).lower() != "false"


def _givers(key: Any, layers: list[Layer]) -> Iterator[str]:
    return (str(line_of(layer, (key,))) for layer in reversed(layers) if key in layer.values)


@dataclass(frozen=True, slots=True)
class LayerValue:
    """The value that one layer gave a key."""

    layer: str
    place: str
    # None where the layer took the value out.
    value: str | None


@dataclass(frozen=True, slots=True)
class Origin:
    """One argument or config key, with the value that each layer gave it."""

    # "args" or "config".
    part: str
    name: str
    # Lowest first, so the last one counts.
    steps: tuple[LayerValue, ...]


_Merge = Callable[[dict[Any, Any], dict[Any, Any]], dict[Any, Any]]
_MERGES: dict[str, _Merge] = {"base": config.with_base, "set": config.with_set}


def origins(part: str, layers: list[Layer]) -> list[Origin]:
    """Return the history of each key through the layers."""
    steps: dict[tuple[Any, ...], list[LayerValue]] = {}
    merged: dict[Any, Any] = {}
    for layer in layers:
        before = dict(leaves(merged))
        merged = _MERGES.get(layer.label, arguments.overlay)(merged, layer.values)
        after = dict(leaves(merged))
        named = {dotted(path) for path, _ in leaves(layer.values)}
        for path in before | after:
            if dotted(path) in named or path not in before or path not in after:
                gone = path not in after or (part == "args" and is_unset(after[path]))
                value = None if gone else _shown(after[path])
                steps.setdefault(path, []).append(LayerValue(layer.label, str(line_of(layer, path)), value))
    return [Origin(part, dotted(path), tuple(found)) for path, found in steps.items()]


def _shown(value: Any) -> str:
    text = as_text(value)
    return text if text.isprintable() and text else quoted(text)
