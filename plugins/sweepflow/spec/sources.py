"""Other files that an experiment names: base configs, arguments and shell templates."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sweepflow.spec import convert, jsonfile, yamlfile
from sweepflow.spec.decoding import check_text
from sweepflow.spec.document import Read, absolute, read_text
from sweepflow.spec.problems import Mistake, Problems
from sweepflow.spec.values import Map, Place

T = TypeVar("T")


class Sources:
    """Reads each file once, however many jobs use it."""

    def __init__(self, folder: Path, read: Read, problems: Problems) -> None:
        self._folder, self._read, self._problems = folder, read, problems
        self._texts: dict[str, str] = {}
        self._mappings: dict[str, Map] = {}
        self._peeked: dict[str, Map] = {}

    def text(self, written: Any, place: Place) -> str:
        return self._once(self._texts, written, lambda path: self._text(path, place))

    def mapping(self, written: Any, place: Place) -> Map:
        return self._once(
            self._mappings,
            written,
            lambda path: parse_mapping(self.text(written, place), str(path), self._problems, self._word),
        )

    def peek(self, written: str, place: Place) -> Map:
        """Another program's own file, whose spelling is not ours to judge."""
        return self._once(
            self._peeked,
            written,
            lambda path: parse_mapping(self.text(written, place), str(path), Problems(str(path))),
        )

    def _once(self, known: dict[str, T], written: Any, make: Callable[[Path], T]) -> T:
        name = convert.text(written)
        if name not in known:
            known[name] = make(absolute(self._folder / os.path.expanduser(name)))  # noqa: PTH111
        return known[name]

    def _text(self, path: Path, place: Place) -> str:
        text = read_text(path, str(path), self._read, place)
        if "\0" in text:
            check_text(text, Place(str(path), text.count("\n", 0, text.index("\0")) + 1))
        return text

    def _word(self, word: str, place: Place) -> str:
        """PyYAML would have made a boolean of it, which is right for `fp16: no` and wrong for a strategy."""
        fix = f'write {str(convert.boolean(word)).lower()} for a boolean, or "{word}" for the word'
        self._problems.warn(place, f"{word} is passed on as a word, not as a boolean", fix)
        return word


def parse_mapping(text: str, file: str, problems: Problems, on_word: yamlfile.OnWord | None = None) -> Map:
    if file.lower().endswith(".json"):
        top = jsonfile.parse(text, file, problems)
    else:
        top = yamlfile.parse(text, file, problems, on_word)
    if not isinstance(top, Map):
        message = "the file is empty" if top is None else "the file must be a mapping of keys"
        raise Mistake(message, "it should be YAML or JSON, with lines such as 'name: value'", Place(file, 1))
    return top
