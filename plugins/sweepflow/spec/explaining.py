"""Which layer gave each of a job's arguments and config values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sweepflow.spec import arguments, config
from sweepflow.spec.layers import Layer, line_of
from sweepflow.spec.values import as_text, is_unset
from sweepflow.spec.writing import quoted


@dataclass(frozen=True, slots=True)
class Step:
    layer: str
    place: str
    # None where the layer took the value out.
    value: str | None


@dataclass(frozen=True, slots=True)
class Origin:
    # "args" or "config".
    part: str
    name: str
    # Lowest first, so the last one counts.
    steps: tuple[Step, ...]


_Merge = Callable[[dict[Any, Any], dict[Any, Any]], dict[Any, Any]]
_MERGES: dict[str, _Merge] = {"base": config.with_base, "set": config.with_set}


def origins(part: str, layers: list[Layer]) -> list[Origin]:
    steps: dict[tuple[Any, ...], list[Step]] = {}
    merged: dict[Any, Any] = {}
    for layer in layers:
        before = dict(_leaves(merged))
        merged = _MERGES.get(layer.label, arguments.overlay)(merged, layer.values)
        after = dict(_leaves(merged))
        named = {_dotted(path) for path, _ in _leaves(layer.values)}
        for path in before | after:
            if _dotted(path) in named or path not in before or path not in after:
                gone = path not in after or (part == "args" and is_unset(after[path]))
                value = None if gone else _shown(after[path])
                steps.setdefault(path, []).append(Step(layer.label, str(line_of(layer, path)), value))
    return [Origin(part, _dotted(path), tuple(found)) for path, found in steps.items()]


def _leaves(mapping: dict[Any, Any], *above: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, *above, key)
        else:
            yield (*above, key), value


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(as_text, path))


def _shown(value: Any) -> str:
    text = as_text(value)
    return text if text.isprintable() and text else quoted(text)
