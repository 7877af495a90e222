"""Reads an experiment file, its bases and its variant, and the other files that it names."""

import os
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from sweepflow.spec.parse import csvfile, jsonfile, limits, yamlfile
from sweepflow.spec.parse.decoding import check_text, decode
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import Map, Place
from sweepflow.spec.schema import convert, keys

Read = Callable[[Path], bytes]

# Under these a null is a value, or has a lower layer to cancel, so a merge must keep it.
_KEEP_NULL = ("params", "vars", "let", "args", "env", "reservations", "variants")

T = TypeVar("T")


def read_text(path: Path, file: str, read: Read, asked_at: Place) -> str:
    """Return a file's text. A file that cannot be read is reported at `asked_at`."""
    return decode(_read_bytes(path, file, read, asked_at), file)


def _read_bytes(path: Path, file: str, read: Read, asked_at: Place) -> bytes:
    try:
        return _within_limit(path, file) if read is Path.read_bytes else read(path)
    except UnicodeError:
        raise Mistake(f"cannot read {path!a} in this locale", "set LANG=C.UTF-8", asked_at) from None
    except OSError as error:
        raise Mistake(f"cannot read {path}: {error.strerror or error}", "check the path", asked_at) from None


def _within_limit(path: Path, file: str) -> bytes:
    limits.SIZE.check(path.stat().st_size, "the file has", Place(file, None))
    return limits.read_capped(path)


class Reader:
    """Reads an experiment file, and merges it with the files that it extends."""

    def __init__(self, read: Read, problems: Problems) -> None:
        self._read = read
        self._problems = problems
        self._bases: dict[Path, Map] = {}

    def experiment(self, path: Path, file: str, variant: str | None) -> tuple[Map, dict[str, Map]]:
        """Return the experiment as the variant has it, and all the variants there are."""
        top = self._file(path, file, Place(file, None), ())
        variants = {}
        for name, body, place in keys.section(top, "variants", self._problems):
            with self._problems.at(place):
                if body is not None:
                    variants[name] = self._variant(name, body)
        if variant is None:
            return top, variants
        if variant not in variants:
            fix = f"the variants are: {', '.join(variants)}" if variants else "the file has no variants"
            raise Mistake(f"there is no variant '{variant}'", fix, top.places.get("variants"))
        chosen = variants[variant]
        return merge(top, self._extended(chosen, (path,))), variants

    def _variant(self, name: str, body: Any) -> Map:
        known = keys.known(convert.named(name, convert.mapping, body), keys.TOP, self._problems)
        if "variants" in known:
            raise Mistake("a variant cannot have variants", "move them to the top", known.places["variants"])
        return known

    def _file(self, path: Path, file: str, asked_at: Place, chain: tuple[Path, ...]) -> Map:
        top = yamlfile.parse(read_text(path, file, self._read, asked_at), file, self._problems)
        if not isinstance(top, Map):
            message = "the file is empty" if top is None else "the file must be a mapping of keys"
            raise Mistake(message, "start with: jobs: {hello: {run: echo hello}}", Place(file, 1))
        return self._extended(keys.known(top, keys.TOP, self._problems), (*chain, path))

    def _extended(self, top: Map, chain: tuple[Path, ...]) -> Map:
        result = Map(top.place)
        for written in convert.flat(top.pop("extends", None)):
            place = top.places["extends"]
            if not isinstance(written, str):
                raise Mistake("'extends' must name a file", "write extends: _base.yaml", place)
            file = os.path.normpath(Path(place.file).parent / os.path.expanduser(written))  # noqa: PTH111
            path = absolute(file)
            if path in chain:
                circle = " -> ".join(link.name for link in (*chain[chain.index(path) :], path))
                raise Mistake(f"the files extend each other: {circle}", "remove one 'extends'", place)
            limits.DEPTH.check(len(chain), "'extends' reaches", place)
            if path not in self._bases:
                self._bases[path] = self._file(path, file, place, chain)
                # Two files with one name would hide each other.
                self._bases[path].pop("name", None)
            result = merge(result, self._bases[path])
        return merge(result, top)


def absolute(path: str | Path) -> Path:
    """Return the absolute path without following links: a linked experiment belongs to the link's folder."""
    return Path(os.path.normpath(Path(path).absolute()))


def merge(base: Map, over: Map, keep_null: bool = False, names_jobs: bool = False) -> Map:
    """Merge `over` into a copy of `base`: mappings by key, anything else replaces, and null removes."""
    result = Map(over.place)
    for key, value in base.items():
        result.put(key, value, base.places[key])
    for key, value in over.items():
        if isinstance(value, Map) and isinstance(base.get(key), Map):
            keeps = keep_null or (key in _KEEP_NULL and not names_jobs)
            result.put(
                key, merge(base[key], value, keeps, key == "jobs" and not names_jobs), over.places[key]
            )
        elif value is None and key in base and not keep_null:
            del result[key]
        else:
            result.put(key, value, over.places[key])
    return result


class Sources:
    """Reads each file once, however many jobs use it."""

    def __init__(self, folder: Path, read: Read, problems: Problems) -> None:
        self._folder, self._read, self._problems = folder, read, problems
        self._texts: dict[str, str] = {}
        self._mappings: dict[str, Map] = {}
        self._peeked: dict[str, Map] = {}
        self._tables: dict[str, list[dict[str, Any]]] = {}
        self._headers: dict[str, str] = {}

    def text(self, written: Any, place: Place) -> str:
        return self._once(self._texts, written, lambda path: self._text(path, place))

    def mapping(self, written: Any, place: Place) -> Map:
        """Read another program's settings as it would: no key is no mistake, and of two the last counts."""

        def parse(path: Path) -> Map:
            with self._problems.last_key_wins():
                top = _parsed(self.text(written, place), str(path), self._problems, self._word)
            return Map(Place(str(path), 1)) if top is None else _mapping(top, str(path))

        return self._once(self._mappings, written, parse)

    def header(self, written: Any, place: Place) -> str:
        """Return a file's opening comments that are directives, such as Hydra's `# @package _global_`."""

        def find(_: Path) -> str:
            lines = (line.strip() for line in self.text(written, place).split("\n"))
            opening = takewhile(lambda line: line in ("", "---") or line.startswith("#"), lines)
            return "".join(f"{line}\n" for line in opening if line[1:].lstrip().startswith("@"))

        return self._once(self._headers, written, find)

    def table(self, written: str, place: Place) -> list[dict[str, Any]]:
        def parse(path: Path) -> list[dict[str, Any]]:
            return csvfile.parse(_read_bytes(path, str(path), self._read, place), str(path), self._problems)

        return self._once(self._tables, written, parse)

    def peek(self, written: str, place: Place) -> Map:
        """Read another program's own file, without reporting problems of its spelling."""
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
        """Warn of a word that PyYAML would make a boolean: right for `fp16: no`, wrong for a strategy."""
        fix = f'write {str(convert.boolean(word)).lower()} for a boolean, or "{word}" for the word'
        self._problems.warn(place, f"{word} is passed on as a word, not as a boolean", fix)
        return word


def parse_mapping(text: str, file: str, problems: Problems, on_word: yamlfile.OnWord | None = None) -> Map:
    """Parse JSON or YAML, by the file's ending, and require a mapping."""
    return _mapping(_parsed(text, file, problems, on_word), file)


def _parsed(text: str, file: str, problems: Problems, on_word: yamlfile.OnWord | None) -> Any:
    if file.lower().endswith(".json"):
        return jsonfile.parse(text, file, problems)
    return yamlfile.parse(text, file, problems, on_word)


def _mapping(top: Any, file: str) -> Map:
    if not isinstance(top, Map):
        message = "the file is empty" if top is None else "the file must be a mapping of keys"
        raise Mistake(message, "it should be YAML or JSON, with lines such as 'name: value'", Place(file, 1))
    return top
