"""JSON text to located values."""

import json
import re
from typing import Any

from sweepflow.spec import limits
from sweepflow.spec.decoding import check_text, put_once
from sweepflow.spec.problems import Mistake, Problems
from sweepflow.spec.values import Map, Place, scalar

_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+(?:"(\s*:)?)?|[][{}]')


def parse(text: str, file: str, problems: Problems) -> Any:
    objects = iter(_object_lines(text, file))
    escapes = "\\u" in text

    def located(pairs: list[tuple[str, Any]]) -> Map:
        start, *lines = next(objects)
        mapping = Map(Place(file, start))
        for (key, value), line in zip(pairs, lines, strict=True):
            place = mapping.place if line == start else Place(file, line)
            for item in (key, *(value if isinstance(value, list) else [value])) if escapes else ():
                if isinstance(item, str):
                    check_text(item, place)
            put_once(mapping, key, value, place, problems)
        return mapping

    if not text.strip():
        return None
    try:
        return json.loads(text, object_pairs_hook=located, parse_float=scalar, parse_int=scalar)
    except json.JSONDecodeError as error:
        fix = "JSON needs double quotes, and has no comments and no comma after the last item"
        raise Mistake(f"this is not valid JSON: {error.msg}", fix, Place(file, error.lineno)) from None


def _object_lines(text: str, file: str) -> list[list[int]]:
    """Each object's first line and the lines of its keys, in the order in which `json` finishes them."""
    finished: list[list[int]] = []
    unfinished: list[list[int]] = []
    line, counted, deepest = 1, 0, limits.DEPTH.value
    for token in _TOKEN.finditer(text):
        line += text.count("\n", counted, token.start())
        counted = token.start()
        if token[1] and unfinished:
            unfinished[-1].append(line)
        elif token[0] in ("{", "["):
            unfinished.append([line])
            if len(unfinished) > deepest:
                raise limits.DEPTH.exceeded(len(unfinished), "the nesting reaches", Place(file, line))
        elif token[0] in ("}", "]") and unfinished:
            lines = unfinished.pop()
            if token[0] == "}":
                finished.append(lines)
    return finished
