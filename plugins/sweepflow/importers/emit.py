"""An experiment as YAML that a person would have written: short things on one line, numbers as typed."""

import re
from collections.abc import Iterator
from typing import Any

from sweepflow.spec.values import as_text, scalar
from sweepflow.spec.writing import quoted

_WIDTH = 110
_WORD = re.compile(r"(?!(?i:yes|no|on|off)\Z)(?:-(?=\S)|[\w/.$])[\w./+=@-]*", re.ASCII).fullmatch
_LINE = re.compile(r"(?!.*(?:: | #|[:\s]\Z))[\w/.$][ -~]*", re.ASCII).fullmatch
# Under these, each entry gets a line of its own however short it is.
_SPREAD = ("jobs", "matrix", "args", "let", "point", "axes")


class Code(str):
    """Text in the experiment's own language. In any other text, `${{` is escaped."""


def as_experiment(top: dict[str, Any]) -> str:
    sections = [
        "\n".join(_entry(key, value, "")) for key, value in top.items() if value not in (None, {}, [])
    ]
    spaced = (f"\n{text}\n" if "\n" in text else text for text in sections)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(spaced)).strip("\n") + "\n"


def _entry(key: Any, value: Any, indent: str, spread: bool = False) -> Iterator[str]:
    head = f"{indent}{_flow(key)}:"
    line = f"{head} {_inline(value)}"
    spread = (spread or key in _SPREAD) and isinstance(value, dict)
    rows = isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value)
    if not isinstance(value, dict | list) or not value or (len(line) <= _WIDTH and not spread and not rows):
        yield line
        return
    yield head
    if isinstance(value, list):
        for item in value:
            yield from _item(item, indent + "  ")
    else:
        for name, item in value.items():
            yield from _entry(name, item, indent + "  ", spread=key == "jobs")


def _item(value: Any, indent: str) -> Iterator[str]:
    line = f"{indent}- {_inline(value)}"
    if len(line) <= _WIDTH or not isinstance(value, dict):
        yield line
        return
    first, *rest = (text for key, item in value.items() for text in _entry(key, item, indent + "  "))
    yield from (f"{indent}- {first.lstrip()}", *rest)


def _inline(value: Any) -> str:
    if isinstance(value, str) and _LINE(text := _escaped(value)) and " " in text:
        return text
    return _flow(value)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return as_text(value)
    text = _escaped(value)
    return text if _WORD(text) and isinstance(scalar(text), str) else quoted(text)


def _escaped(text: str) -> str:
    return text if isinstance(text, Code) else literal(text)


def literal(text: str) -> str:
    return text.replace("${{", "${{ '${{' }}")
