"""Claims on shares of one GPU: locks on byte ranges of one file, each as long as its share.

The kernel keeps the lengths, so no damage to the file's content can make room that is not there, and a claim
ends with the last process that has inherited it. The content only names each claim's holder.
"""

import fcntl
import json
import os
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweepflow.resources import leasefiles

# The length of a lock on a whole GPU. A share's is rounded down, so that three thirds fit.
_WHOLE = 1_000_000
_STRIDE = 2 * _WHOLE
_SLOTS = 1000
_NOTE_BYTES = 512
_FLOCK = struct.Struct("hhqqi4x")


@dataclass(frozen=True, slots=True)
class Claim:
    """One job's share of a GPU."""

    share: float
    holder: str = leasefiles.UNKNOWN_HOLDER
    token: str = ""


def read_claims(path: Path, is_alive: Callable[[str], object]) -> dict[int, Claim]:
    """Return the claims by slot: the locked ones, and those whose token still has processes."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return {}
    try:
        lengths: dict[int, int] = {}
        for start, length in _locks(descriptor):
            lengths[start // _STRIDE] = lengths.get(start // _STRIDE, 0) + length
        content = os.pread(descriptor, _SLOTS * _NOTE_BYTES, 0)
        claims = {}
        for slot in sorted({*lengths, *range(len(content) // _NOTE_BYTES)}):
            text = content[slot * _NOTE_BYTES : (slot + 1) * _NOTE_BYTES]
            note = leasefiles.parse_note(text)
            holder, token = note.get("holder", leasefiles.UNKNOWN_HOLDER), note.get("token", "")
            if slot in lengths:
                claims[slot] = Claim(min(lengths[slot] / _WHOLE, 1.0), holder, token)
            elif token and is_alive(token):
                claims[slot] = Claim(_share_in(note), f"what is left of {holder}", token)
            elif token and not _conflict(descriptor, slot * _STRIDE, 1):
                _write(descriptor, slot, b"")
        return claims
    finally:
        leasefiles.close(descriptor)


class HeldClaim:
    """A claim that this process has locked. The caller checks afterwards that the GPU has room for it."""

    def __init__(self, path: Path, claim: Claim, taken: Collection[int]) -> None:
        self._path = path
        self._length = max(int(claim.share * _WHOLE + 1e-6), 1)
        holder = claim.holder.encode("ascii", "replace").decode()[: _NOTE_BYTES // 3]
        self._note = json.dumps({"holder": holder, "token": claim.token, "share": claim.share}).encode()
        # The job inherits the first. There are more once the file has been removed.
        self._held = [self._lock(taken)]

    @property
    def descriptor(self) -> int:
        return self._held[0][0]

    def renew(self) -> None:
        """Put the claim back if its file was removed, and its note if that was damaged."""
        descriptor, slot = self._held[-1]
        if not leasefiles.is_at(descriptor, self._path):
            self._held.append(self._lock(()))
        elif os.pread(descriptor, _NOTE_BYTES, slot * _NOTE_BYTES).rstrip() != self._note:
            _write(descriptor, slot, self._note)

    def release(self) -> None:
        while self._held:
            descriptor, slot = self._held.pop()
            _write(descriptor, slot, b"")
            with suppress(OSError):
                _control(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)
            leasefiles.close(descriptor)

    def _lock(self, taken: Collection[int]) -> tuple[int, int]:
        descriptor = leasefiles.open_shared(self._path)
        try:
            for slot in (slot for slot in range(_SLOTS) if slot not in taken):
                with suppress(BlockingIOError):
                    _control(descriptor, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, slot * _STRIDE, self._length)
                    _write(descriptor, slot, self._note)
                    return descriptor, slot
            raise BlockingIOError(0, "no slot is free")
        except OSError:
            leasefiles.close(descriptor)
            raise


def _locks(descriptor: int) -> Iterator[tuple[int, int]]:
    """Yield the start and length of each lock. The kernel names any one in a range, not the first."""
    ranges = [(0, _SLOTS * _STRIDE)]
    while ranges:
        start, end = ranges.pop()
        if start < end and (found := _conflict(descriptor, start, end - start)):
            first = max(found[0], start)
            last = min(found[0] + found[1], end) if found[1] else end
            yield first, last - first
            ranges += [(start, first), (last, end)]


def _conflict(descriptor: int, start: int, length: int) -> tuple[int, int] | None:
    kind, _, start, length, _ = _control(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length)
    return None if kind == fcntl.F_UNLCK else (start, length)


def _control(descriptor: int, command: int, kind: int, start: int, length: int) -> tuple[int, ...]:
    return _FLOCK.unpack(fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)))


def _write(descriptor: int, slot: int, note: bytes) -> None:
    with suppress(OSError):
        os.pwrite(descriptor, note.ljust(_NOTE_BYTES), slot * _NOTE_BYTES)


def _share_in(note: dict[str, str]) -> float:
    with suppress(ValueError):
        if 0 < (share := float(note.get("share", ""))) < 1:
            return share
    return 1.0
