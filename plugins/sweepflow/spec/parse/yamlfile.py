"""Parses YAML to values that remember their place.

Only the parser is PyYAML's. Building the values from its events lets us read scalars our own way, run no
tags, and stop at a limit before the input has been taken in.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from sweepflow.spec.parse import limits
from sweepflow.spec.parse.decoding import check_text, put_once
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import (
    COMMA_NUMBER,
    Float,
    Map,
    Place,
    Seq,
    Written,
    is_number,
    scalar,
    shown,
)

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_CORE + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_TEXT_TAGS = ("!", _CORE + "str")
_LIKE_A_HASH = re.compile(r"(?=.{7})[0-9]+e[0-9]+").fullmatch
_KEY_AND_SPECIAL_SPACE = re.compile(r"[\w.-]+:[^\S \t]").match
_OPENS_TEXT = re.compile(r"[|>][-+0-9]*\s*$").search
_SPECIAL_SPACE = "this line has a no-break or other special space, as text from a web page often does"
_NO_KEY, _MERGE = object(), object()
# The weight from which a file takes a noticeable time to read.
_DENSE = 1_000_000
_OLD_BOOLEANS = {spell(word) for word in ("yes", "no", "on", "off") for spell in (str, str.title, str.upper)}

# Gives the meaning of an unquoted value that YAML 1.1 took for a boolean, in a file that was made for that.
OnWord = Callable[[str, Place], Any]


def explain(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> Mistake:
    """Return a YAML error in plain words, with a fix."""
    given = filter(None, (error.problem_mark, error.context_mark))
    marks = [min(mark.line, len(lines) - 1) for mark in given] or [0]
    line, problem, context = lines[marks[0]], error.problem or "", error.context or ""
    place = Place(file, marks[0] + 1)
    if re.match(r" *\t", line):
        return Mistake("this line is indented with a tab", "indent with spaces", place)
    for number in (marks[0], max(marks[0] - 1, 0), marks[-1]):
        if re.search(r"(?:^ *|[:-])[^\S \t]", lines[number]):
            return Mistake(_SPECIAL_SPACE, "type plain spaces instead", Place(file, number + 1))
    if "flow" in context and re.search(r"(?<![\"'])\$\{\{", line):
        fix = 'quote it: {lr: "${{ lr }}"}'
        return Mistake("an expression inside {...} or [...] needs quotes", fix, place)
    if "mapping values" in problem:
        fix = "check the indentation; if the ': ' is part of a value, quote the value or write it under '|'"
        return Mistake("YAML does not allow a ': ' here", fix, place)
    if "unknown escape character" in problem:
        return Mistake("a \\ in double quotes starts an escape", "put the text in single quotes", place)
    if "end of stream" in problem or "expected ':'" in problem:
        place = Place(file, marks[-1] + 1)
    where = f" {context} that starts on line {marks[-1] + 1}" if context.startswith("while") else ""
    return Mistake(
        f"this is not valid YAML: {problem}{where}", "check the indentation, quotes and brackets", place
    )


def parse(text: str, file: str, problems: Problems, on_word: OnWord | None = None) -> Any:
    """Return the one document in the text, or None if there is none."""
    lines = re.split("[\n\x85\u2028\u2029]", text)
    _refuse_long_blocks(lines, file)
    builder = _Builder(file, lines, problems, on_word)
    try:
        for event in yaml.parse(text, _LOADER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise explain(error, lines, file) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Mistake("this line holds a control character", "remove it", Place(file, line)) from None
    return builder.root


def _refuse_long_blocks(lines: list[str], file: str) -> None:
    """Refuse a list or a mapping with too many items by its indentation, which is far quicker to read."""
    most = limits.ITEMS.value
    # For each open block: its depth, where it starts, and its items so far. A dash is half a step deeper.
    blocks, text_depth = [[-1, 0, 0]], None
    for number, line in enumerate(lines if len(lines) > most else (), 1):
        rest = line.lstrip(" ")
        depth = 2 * (len(line) - len(rest)) + rest.startswith("- ")
        if not rest or rest[0] in "#]}" or (text_depth is not None and depth > text_depth):
            continue
        text_depth = depth if _OPENS_TEXT(rest[-4:]) else None
        while depth < blocks[-1][0]:
            blocks.pop()
        if depth > blocks[-1][0]:
            blocks.append([depth, number, 0])
        blocks[-1][2] += depth % 2 or ":" in rest
        if blocks[-1][2] > most:
            kind = "list" if depth % 2 else "mapping"
            raise limits.ITEMS.exceeded(most + 1, f"the {kind} has at least", Place(file, blocks[-1][1]))


@dataclass(slots=True)
class _Open:
    """A mapping or a list whose end has not come yet."""

    value: Map | Seq
    anchor: str | None
    weight_before: int
    braced: bool
    depth: int = 1
    key: Any = _NO_KEY
    key_place: Place | None = None
    merged: list[Map] = field(default_factory=list)


class _Builder:
    def __init__(self, file: str, lines: list[str], problems: Problems, on_word: OnWord | None) -> None:
        self._on_word = on_word
        self._lines = lines
        self.root: Any = None
        self._file = file
        self._problems = problems
        self._open: list[_Open] = []
        # Anchor -> its value, with the weight and the depth that an alias of it adds.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._weight = 0
        self._aliased = 0
        # Of the matrices so far: by entry, and in all.
        self._points: dict[Any, int] = {}
        self._all_points = 0
        self._previous: Any = None
        self._place = Place(file, 1)
        self._deepest = limits.DEPTH.value
        self._longest = limits.ITEMS.value

    def take(self, event: Any) -> None:
        place = self._place
        if (line := event.start_mark.line + 1) != place.line:
            place = self._place = Place(self._file, line)
        if isinstance(event, yaml.ScalarEvent):
            self._scalar(event, place)
        elif isinstance(event, yaml.CollectionStartEvent):
            _check_tag(event.tag, place)
            if len(self._open) >= self._deepest:
                raise limits.DEPTH.exceeded(len(self._open) + 1, "the nesting reaches", place)
            value = Map(place) if isinstance(event, yaml.MappingStartEvent) else Seq(place)
            self._open.append(
                _Open(value, event.anchor, self._weight, isinstance(value, Map) and bool(event.flow_style))
            )
            self._weight += limits.VALUE_WEIGHT
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())
        elif isinstance(event, yaml.AliasEvent):
            self._alias(str(event.anchor), place)
        self._previous = event

    def _scalar(self, event: Any, place: Place) -> None:
        if event.tag:
            _check_tag(event.tag, place)
        value = text = event.value
        if event.style == '"':
            check_text(text, place)
        if "${{" in text:
            value = Written(text)
            value.is_block = event.style in ("|", ">")
            value.place = Place(place.file, event.start_mark.line + 1 + value.is_block)
        elif event.tag not in _TEXT_TAGS if event.tag else not event.style:
            value = _MERGE if text == "<<" and self._wants_key() else scalar(text)
            if self._on_word and text in _OLD_BOOLEANS and not self._wants_key():
                value = self._on_word(text, place)
            if "," in text and COMMA_NUMBER(text):
                fix = f'write {text.replace(",", ".")} for a number, or "{text}" for the text'
                self._problems.warn(place, f"{text} is text, not a number with a decimal comma", fix)
            elif "e" in text and type(value) is Float and _LIKE_A_HASH(text):
                self._problems.warn(
                    place, f"{text} is read as a number", f'write "{text}" if it is a hash or an id'
                )
            elif not text.isascii() and self._is_a_lost_key(text, event.start_mark):
                raise Mistake(_SPECIAL_SPACE, "type plain spaces instead, or quote the text", place)
            elif not text:
                self._require_colon(Place(place.file, self._previous.start_mark.line + 1))
        weight = limits.VALUE_WEIGHT + len(text)
        self._weight += weight
        if event.anchor:
            self._anchors[event.anchor] = (value, weight, 0)
        self._add(value, place, 0)

    def _wants_key(self) -> bool:
        return bool(self._open) and isinstance(self._open[-1].value, Map) and self._open[-1].key is _NO_KEY

    def _is_a_lost_key(self, text: str, mark: Any) -> bool:
        """Return whether a line was meant as `key: value`, which YAML takes for text with such a space."""
        return bool(_KEY_AND_SPECIAL_SPACE(text)) and not self._lines[mark.line][: mark.column].strip()

    def _require_colon(self, place: Place) -> None:
        """Refuse a key with no colon. Inside braces YAML takes anything between two commas for a key."""
        if not self._open or not isinstance(self._previous, yaml.ScalarEvent) or not self._open[-1].braced:
            return
        mapping, key, end = self._open[-1].value, self._previous.value, self._previous.end_mark
        line = "".join(self._lines[end.line : end.line + 1]) if end else ":"
        if self._open[-1].key is _NO_KEY or (
            end and line[end.column : end.column + 80].lstrip().startswith(":")
        ):
            return
        if len(self._open) > 1 and self._open[-2].braced and self._open[-2].key is _NO_KEY:
            raise _doubled_braces(place)
        last = next(reversed(mapping), None)
        if (
            last is not None
            and is_number(mapping[last])
            and f"{mapping[last]},{key}" in line
            and key[:1].isdigit()
        ):
            message = f"'{last}' is {mapping[last]},{key}, a number with a decimal comma"
            raise Mistake(message, f"write {mapping[last]}.{key}, or a list in [...]", place)
        fix = "write 'key: value'; several values go in [...], and a text with a comma in quotes"
        fix = "put a space after the ':'" if ":" in key else fix
        raise Mistake(f"{shown(key)} stands alone inside {{...}}, as a key with no value", fix, place)

    def _alias(self, anchor: str, place: Place) -> None:
        if anchor not in self._anchors:
            fix = f"define &{anchor} above it and outside it, or put the text in quotes"
            raise Mistake(f"*{anchor} refers to no anchor", fix, place)
        value, weight, depth = self._anchors[anchor]
        self._weight += weight
        self._aliased += weight
        limits.SIZE.check(self._aliased, "the aliases expand to at least", place)
        limits.DEPTH.check(len(self._open) + depth, "the nesting reaches", place)
        self._add(value, place, depth)

    def _close(self, done: _Open) -> None:
        value = _with_merged(done.value, done.merged) if isinstance(done.value, Map) else done.value
        if isinstance(value, Seq) and len(self._open) == 4:
            self._count_axis(value)
        if done.anchor:
            self._anchors[done.anchor] = (value, self._weight - done.weight_before, done.depth)
        self._add(value, value.place, done.depth)

    def _count_axis(self, axis: Seq) -> None:
        """Refuse far too many jobs as soon as they show, since the rest of a dense file takes seconds."""
        top, entry, key, _ = (each.key for each in self._open)
        if top != "jobs" or key != "matrix" or not isinstance(self._open[-1].value, Map):
            return
        before = self._points.get(entry)
        points = self._points[entry] = min(
            len(axis) * (1 if before is None else before), limits.PAST_COUNTING
        )
        self._all_points += points - (before or 0)
        if self._all_points > self._longest and self._weight > _DENSE:
            place = self._open[-1].value.place
            raise limits.JOBS.exceeded(self._all_points, "the plan would have at least", place)

    def _add(self, value: Any, place: Place, depth: int) -> None:
        if not self._open:
            if self.root is not None and value is not None:
                raise Mistake(
                    "a second YAML document starts here", "remove the '---' above, or split the file", place
                )
            self.root = self.root if value is None else value
            return
        parent = self._open[-1]
        if depth >= parent.depth:
            parent.depth = depth + 1
        if isinstance(parent.value, Seq):
            parent.value.put(value, place)
        elif parent.key is _NO_KEY:
            if depth:
                raise _doubled_braces(place)
            parent.key, parent.key_place = value, place
        else:
            if parent.key is _MERGE:
                parent.merged += _mergeable(value, place)
            else:
                put_once(parent.value, parent.key, value, parent.key_place or place, self._problems)
            parent.key = _NO_KEY
        if len(parent.value) > self._longest:
            kind = "list" if isinstance(parent.value, Seq) else "mapping"
            raise limits.ITEMS.exceeded(len(parent.value), f"the {kind} has at least", parent.value.place)


def _doubled_braces(place: Place) -> Mistake:
    fix = "write an expression as ${{ name }}, and put other text that starts with '{' in quotes"
    return Mistake("a mapping or a list stands where a key should", fix, place)


def _check_tag(tag: str | None, place: Place) -> None:
    if tag not in _TAGS:
        name = str(tag).replace(_CORE, "!!")
        raise Mistake(f"the tag {name} is not allowed", "remove it, or put the text in quotes", place)


def _mergeable(value: Any, place: Place) -> list[Map]:
    sources = list(value) if isinstance(value, Seq) else [value]
    if not all(isinstance(source, Map) for source in sources):
        raise Mistake("'<<' merges mappings only", "write <<: *name or <<: [*a, *b]", place)
    return sources


def _with_merged(own: Map, sources: list[Map]) -> Map:
    if not sources:
        return own
    result = Map(own.place)
    for source in (*sources, own):
        for key, value in source.items():
            if source is own or key not in result:
                result.put(key, value, source.places[key])
    return result
