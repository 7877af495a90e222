"""Stand-ins for `env.NAME`, whose value is not known until the job starts.

A stand-in is text, so that it survives being joined or formatted. NULs delimit it, since no user's text
can hold one, and its mixed case shows when a filter has tampered with it.
"""

import re
from collections.abc import Callable

from sweepflow.spec.values import as_text

_STAND_IN = re.compile(r"\0eNv ([A-Za-z_]\w*)(?:(:?-)([^\0]*))?\0")


class Pending(str):
    @classmethod
    def of(cls, name: str) -> "Pending":
        return cls(f"\0eNv {name}\0")

    def or_else(self, default: object, also_if_empty: bool = False) -> "Pending":
        text = "" if default is None else as_text(default)
        if "\0" in text or "-" in self:
            return self
        return Pending(f"{self[:-1]}{':-' if also_if_empty else '-'}{text}\0")


def names_in(value: object) -> list[str]:
    """The variables that a value passes on: as stand-ins, or written out for bash already."""
    return re.findall(r"(?:\0eNv |\$\{)(\w+)", as_text(value))


def is_damaged(text: str) -> bool:
    return "\0" in text and "\0" in _STAND_IN.sub("", text)


def substitute(text: str, escape: Callable[[str], str], variable: Callable[[str, str, str], str]) -> str:
    """Escape the text, but write each stand-in as `variable(name, operator, default)`."""
    if "\0" not in text:
        return escape(text)
    parts, start = [], 0
    for found in _STAND_IN.finditer(text):
        if before := text[start : found.start()].replace("\0", ""):
            parts.append(escape(before))
        parts.append(variable(found[1], found[2] or "", found[3] or ""))
        start = found.end()
    if after := text[start:].replace("\0", ""):
        parts.append(escape(after))
    return "".join(parts)
