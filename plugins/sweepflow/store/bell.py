"""Sleeping until a folder's files change. A ring is a hint to look, never a promise of news."""

import ctypes
import os
import select
import time
from pathlib import Path

_MODIFIED, _MOVED_IN = 0x2, 0x80
_POLL_SECONDS = 0.005


class Bell:
    """Falls back on short sleeps where Linux has no inotify instance to spare."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def on_append(self, file: Path) -> None:
        self._libc.inotify_add_watch(self._descriptor, os.fsencode(file.parent), _MODIFIED)

    def on_replace(self, file: Path) -> None:
        self._libc.inotify_add_watch(self._descriptor, os.fsencode(file.parent), _MOVED_IN)

    def wait(self, seconds: float) -> None:
        if self._descriptor < 0:
            time.sleep(min(seconds, _POLL_SECONDS))
        elif select.select([self._descriptor], [], [], seconds)[0]:
            os.read(self._descriptor, 65_536)
