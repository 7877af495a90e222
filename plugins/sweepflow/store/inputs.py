"""Noticing that a job's `inputs` have changed."""

import glob
import hashlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from sweepflow.plan import Job
from sweepflow.store.outputs import is_clutter
from sweepflow.store.paths import locate
from sweepflow.store.records import InputState

# Above this, an input is judged by its files' sizes and times, since reading it would hold up the queue.
_MOST_BYTES_READ = 256_000_000


def read_inputs(
    job: Job, env: Mapping[str, str], known: Mapping[str, InputState] | None = None
) -> dict[str, InputState]:
    """The state of each input, by its text as written. Files that look as `known` says are not read."""
    return {text: _state(locate(text, job, env), (known or {}).get(text)) for text in job.inputs}


def changed_input(job: Job, env: Mapping[str, str], known: Mapping[str, InputState]) -> str | None:
    now = read_inputs(job, env, known)
    return next((text for text in now if text in known and now[text].content != known[text].content), None)


def _state(path: Path, known: InputState | None) -> InputState:
    try:
        files = [(file, file.stat()) for file in _files(path)]
        stamp = _digest([f"{file.name} {status.st_size} {status.st_mtime_ns}" for file, status in files])
        if known and known.stamp == stamp:
            return known
        if sum(status.st_size for _, status in files) > _MOST_BYTES_READ:
            return InputState(stamp, stamp)
        return InputState(stamp, _content(tuple(file for file, _ in files), stamp))
    except OSError:
        return InputState("unreadable", "unreadable")


def _files(path: Path) -> list[Path]:
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = (file for match in matches for file in (match.rglob("*") if match.is_dir() else [match]))
    return sorted({f for f in found if f.is_file() and not is_clutter(f) and "__pycache__" not in f.parts})


@lru_cache(maxsize=256)
def _content(files: tuple[Path, ...], _stamp: str) -> str:
    """Remembered, since the dispatcher asks many times a second and many jobs share an input."""
    lines = []
    for file in files:
        with file.open("rb") as opened:
            lines.append(f"{file.name} {hashlib.file_digest(opened, 'sha256').hexdigest()}")
    return _digest(lines)


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:20]
