"""The rules for text and keys that YAML and JSON files share."""

import re
from typing import Any

from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import Map, Place, as_text, shown
from sweepflow.util.text import decode_text

_UNPASSABLE = re.compile("[\0\ud800-\udfff]")


def decode(data: bytes, file: str) -> str:
    """Return a file's text. It has to be Unicode, and within the size limit."""
    limits.SIZE.check(len(data), "the file has", Place(file, None))
    text, is_unicode = decode_text(data)
    if not is_unicode:
        # A misread character would end up in a command.
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise Mistake("this is not UTF-8 or UTF-16 text", "save the file as UTF-8", Place(file, line))
    if text.startswith("```"):
        raise Mistake(
            "the file starts with a Markdown code fence", "remove the lines with ```", Place(file, 1)
        )
    return text


def check_text(text: str, place: Place | None = None) -> None:
    """Refuse text that cannot be passed to a program."""
    if _UNPASSABLE.search(text):
        raise Mistake(
            "this text holds a NUL or a broken character, which no program can be given", "remove it", place
        )


def put_once(mapping: Map, key: Any, value: Any, place: Place, problems: Problems) -> None:
    """Add a key as written. Parsers let the last of two win, which hides the mistake."""
    if not isinstance(key, str) and key in mapping and as_text(key) not in map(as_text, mapping):
        # 3.1 and 3.10 are one number but two keys. A look-up tries the spelling first.
        key = as_text(key)
    if key not in mapping:
        mapping.put(key, value, place)
        return
    message = f"the key {shown(key)} is given twice, on lines {mapping.places[key].line} and {place.line}"
    if as_text(mapping[key]) == as_text(value):
        problems.warn(place, message + ", with the same value", "remove one of them")
    elif problems.lets_last_key_win:
        problems.warn(place, message + ", and the last one counts", "remove one of them")
        mapping.put(key, value, place)
    else:
        problems.error(place, message + ", with different values", "keep one of them")
