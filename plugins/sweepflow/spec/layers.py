"""The layers that a job's arguments and config are made of, each with the place that it comes from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sweepflow.spec import commandline, config, convert
from sweepflow.spec.draft import Draft
from sweepflow.spec.problems import Mistake
from sweepflow.spec.sources import Sources
from sweepflow.spec.template import Template
from sweepflow.spec.values import Map, Place, as_text, is_unset, place_of, shown


class Layer(NamedTuple):
    label: str
    values: dict[Any, Any]
    place: Place
    # As the file has it, for the lines of its keys.
    written: Any


def args_from(draft: Draft, template: Template, sources: Sources) -> list[Layer]:
    found = []
    for item in convert.flat(draft.early("args_from", template)):
        if not isinstance(item, dict):
            mapping = sources.mapping(item, template.place)
            found.append(Layer("file", mapping, mapping.place, mapping))
        elif list(item) == ["command"]:
            line = convert.named("command", convert.text, item["command"])
            found.append(Layer("command", commandline.options(commandline.words(line)), template.place, None))
        else:
            raise Mistake(f"'args_from' cannot hold {shown(item)}", "write a file's path, or {command: TEXT}")
    return found


def bases(draft: Draft, template: Template, sources: Sources) -> list[Layer]:
    found = []
    for item in convert.flat(draft.early("base", template)):
        if isinstance(item, dict):
            found.append(Layer("base", item, template.place, template.written))
        else:
            mapping = sources.mapping(item, template.place)
            found.append(Layer("base", mapping, mapping.place, mapping))
    return found


def sets(draft: Draft, template: Template) -> list[Layer]:
    found = config.overrides(template.render(draft))
    return [Layer("set", values, template.place, template.written) for values in found]


def line_of(layer: Layer, path: tuple[Any, ...]) -> Place:
    place, holder = layer.place, layer.written
    if isinstance(holder, Map) and (dotted := ".".join(map(as_text, path))) in holder:
        path = (dotted,)
    for key in path:
        if not isinstance(holder, Map) or key not in holder or not layer.place.line:
            break
        place, holder = place_of(holder, key, place), holder[key]
    return place


def refuse_rivals(rivals: tuple[tuple[str, ...], ...], given: dict[Any, Any], layers: list[Layer]) -> None:
    present = {as_text(key).lstrip("-"): key for key, value in given.items() if _is_given(value)}
    for group in rivals:
        if len(both := [present[name] for name in group if name in present]) > 1:
            named = " and ".join(f"{shown(key)} ({next(_givers(key, layers), 'config')})" for key in both)
            raise Mistake(f"{named} exclude each other", "set all but one of them to null")


def _is_given(value: Any) -> bool:
    return not is_unset(value) and value not in ([], {}) and as_text(value).lower() != "false"


def _givers(key: Any, layers: list[Layer]) -> Iterator[str]:
    for layer in reversed(layers):
        if key in layer.values:
            yield str(line_of(layer, (key,)))
