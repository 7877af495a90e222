"""Telling a finished edit of an experiment's files from one that is half saved."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sweepflow.catalog.plans import ABSENT, Texts, read_text
from sweepflow.plan import Source

# During a run an edit counts once the file has rested this long, and longer if it only lost its last lines.
_REST_SECONDS = 1.0
_REST_SECONDS_WHEN_CUT = 6.0


def texts_now(source: Source, paths: Iterable[str]) -> Texts:
    files = dict.fromkeys(paths, ABSENT)
    for path in files:
        with suppress(OSError):
            files[path] = read_text(Path(path))
    return Texts(source, files)


def _cut(was: Texts, now: Texts) -> Mapping[str, str]:
    """The files that have only lost their end."""
    return {
        path: text
        for path, text in now.files.items()
        if was.files[path].startswith(text) and was.files[path][len(text) :].strip()
    }


def cut_in_mid_line(was: Texts, now: Texts) -> str | None:
    for path, text in _cut(was, now).items():
        if text and not text.endswith("\n") and was.files[path][len(text)] not in "\r\n":
            return path if was.files[path].endswith("\n") else None
    return None


def is_resting(was: Texts, now: Texts) -> bool:
    rest = _REST_SECONDS_WHEN_CUT if _cut(was, now) else _REST_SECONDS
    try:
        return any(0 <= time.time() - Path(path).stat().st_mtime < rest for path in now.files)
    except FileNotFoundError:
        return False
