"""The folder in which all homes lease GPUs, and what keeps a lease in force when it is removed.

A lock on a removed file keeps nobody from locking a new file of the same name. Three things close that gap:
a holder also binds a name that lives in the kernel alone, it puts its file back for releases that know only
the file, and whoever asks looks for locks on removed files, which is all that such a release holds.
"""

import fcntl
import json
import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

FOLDER_VARIABLE = "SWEEPFLOW_LEASES"
UNKNOWN_HOLDER = "another job"

_CHECK_SECONDS = 0.2
# Cleaners that go by age leave a file alone that is touched this often.
_TOUCH_SECONDS = 60.0
_REMOVED = " (deleted)"
_NOTE_BYTES = 4096
# A guard's leases are among its first descriptors, and keep their numbers in a job, which may have thousands.
_LOW_DESCRIPTORS = 64

_state_lock = threading.Lock()
_kept_folders: dict[Path, int] = {}
_seen_leased: dict[Path, int] = {}


def shared_folder() -> Path:
    # Not $TMPDIR, which differs between the users who must meet here.
    return Path(os.path.realpath(os.environ.get(FOLDER_VARIABLE) or "/tmp/sweepflow-leases"))


def make_shared_folder(folder: Path) -> None:
    """Make the folder if it is missing. Everybody may add files there, and remove only their own."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)


def open_shared(path: Path) -> int:
    """Open a file that every user may write, making it and its folder where they are missing."""
    make_shared_folder(path.parent)
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        # Linux refuses O_CREAT on another user's file in a sticky folder, even one that we may write.
        return os.open(path, flags)
    with suppress(OSError):
        os.fchmod(descriptor, 0o666)
    return descriptor


def read_note(descriptor: int) -> bytes:
    return os.pread(descriptor, _NOTE_BYTES, 0)


def parse_note(text: bytes) -> dict[str, str]:
    """Return a note's fields as printable text, or none. Any user may have written it."""
    try:
        note = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(note, dict):
        return {}
    return {key: "".join(filter(str.isprintable, str(value)))[:200] for key, value in note.items()}


def write_note(descriptor: int, note: bytes) -> None:
    """Name the holder in a lease file. The lock is the lease, so a full /tmp need not stop a job."""
    with suppress(OSError):
        os.ftruncate(descriptor, 0)
        os.pwrite(descriptor, note, 0)


def release(descriptor: int) -> None:
    """Empty, unlock and close a descriptor, as far as each applies to it and works."""
    with suppress(OSError):
        os.ftruncate(descriptor, 0)
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    close(descriptor)


def close(descriptor: int) -> None:
    """Close a descriptor. Linux frees it even when it reports an error."""
    with suppress(OSError):
        os.close(descriptor)


def lock_folder(folder: Path) -> int | None:
    """Return a descriptor with a shared lock on the folder, which makes systemd-tmpfiles pass over it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        close(descriptor)
        return None
    return descriptor


def keep_folder() -> None:
    """Lock the shared folder against cleaners for this process's life. A later call follows a new folder."""
    folder = shared_folder()
    with _state_lock:
        if folder in _kept_folders and not is_at(_kept_folders[folder], folder):
            close(_kept_folders.pop(folder))
        if folder not in _kept_folders and (descriptor := lock_folder(folder)) is not None:
            _kept_folders[folder] = descriptor


def bind_name(path: Path, *, is_share: bool = False) -> int:
    """Return a socket bound to the lease's name in the kernel. Raises OSError where another has it.

    Each share of a GPU has a name of its own.
    """
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as claim:
        claim.bind(_share_prefix(path) + os.urandom(8).hex().encode() if is_share else _kernel_name(path))
        return claim.detach()


def is_name_bound(path: Path) -> bool:
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as trial:
        return trial.connect_ex(_kernel_name(path)) == 0


def bound_names() -> bytes:
    """Return the kernel's list of sockets, for `shares_bound`."""
    try:
        return Path("/proc/net/unix").read_bytes()
    except OSError:
        return b""


def shares_bound(path: Path, names: bytes) -> int:
    """Return how many shares of this lease have a name in the kernel."""
    return len(set(re.findall(b"@" + _share_prefix(path)[1:] + rb"\w+", names)))


def watch_leased(path: Path, descriptor: int) -> None:
    """Keep open a file that another has locked, so that its lock can still be tried once it is removed."""
    if watched_note(path) is None:
        with _state_lock:
            if path not in _seen_leased:
                _seen_leased[path] = os.dup(descriptor)


def watched_note(path: Path) -> bytes | None:
    """Return the note in a file given to `watch_leased`, if that file has left `path` and is still locked."""
    with _state_lock:
        if path not in _seen_leased:
            return None
        descriptor = _seen_leased[path]
        # The lock on a file that is in place may be the caller's own.
        if not is_at(descriptor, path) and is_locked(descriptor):
            return read_note(descriptor)
        close(_seen_leased.pop(path))
        return None


def removed_leases(folder: Path) -> dict[str, bytes]:
    """Return the name and note of each lease file that has left the folder and is still locked.

    It finds those that this user's processes have open, whether deleted or renamed along with the folder.
    """
    notes = {}
    for pid in _lock_holders(folder):
        for link, target in _open_files(pid):
            if not target.endswith((".lease", f".lease{_REMOVED}")):
                continue
            file = Path(target.removesuffix(_REMOVED))
            is_in_place = target == str(folder / file.name)
            if file.parent.parent == folder.parent and not is_in_place:
                with suppress(OSError):
                    if " WRITE " in Path(f"/proc/{pid}/fdinfo/{link.name}").read_text():
                        notes[file.name] = link.read_bytes()
    return notes


class Restorer:
    """A thread that puts a lease's files back, locked and with their note, whenever they are removed.

    For a share, `renew_claim` is called at each look, and the locks are shared ones.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        descriptors: Sequence[int],
        note: bytes,
        renew_claim: Callable[[], None] | None = None,
    ) -> None:
        self._renew_claim = renew_claim
        self._held = dict(zip(paths, descriptors, strict=True))
        self._note = note
        self._restored: dict[Path, int] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        while self._restored:
            release(self._restored.popitem()[1])

    def _run(self) -> None:
        touched = time.monotonic()
        while not self._stopped.wait(_CHECK_SECONDS):
            is_due = time.monotonic() - touched > _TOUCH_SECONDS
            touched = time.monotonic() if is_due else touched
            if self._renew_claim:
                with suppress(OSError):
                    self._renew_claim()
            for path, descriptor in (self._held | self._restored).items():
                with suppress(OSError):
                    if not is_at(descriptor, path):
                        self._restore(path)
                    elif self._renew_claim and not read_note(descriptor):
                        # A neighbour has left. Release 0.1.0 goes by the note to see that the GPU is in use.
                        write_note(descriptor, self._note)
                    elif is_due:
                        os.utime(descriptor)

    def _restore(self, path: Path) -> None:
        descriptor = open_shared(path)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if self._renew_claim else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError:
            close(descriptor)
            raise
        write_note(descriptor, self._note)
        if path in self._restored:
            release(self._restored[path])
        self._restored[path] = descriptor
        keep_folder()


def is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _kernel_name(path: Path) -> bytes:
    """Return an abstract socket's name, which has room for 107 bytes."""
    return f"\0sweepflow-{zlib.crc32(bytes(path.parent)):08x}-{path.stem}".encode()[:107]


def _share_prefix(path: Path) -> bytes:
    return f"\0sweepflow-share-{zlib.crc32(bytes(path)):08x}-".encode()


def _lock_holders(folder: Path) -> set[str]:
    """Return the pids that may hold an exclusive `flock` on a file of the folder."""
    try:
        rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        device = folder.stat().st_dev
    except OSError:
        return set()
    locks = [(row[4], row[5]) for row in rows if row[1] == "FLOCK" and row[3] == "WRITE"]
    on_device = f"{os.major(device):02x}:{os.minor(device):02x}:"
    if any(file.startswith(on_device) and not _is_running(pid) for pid, file in locks):
        # The lock has outlived the process that took it, as a job's does when its guard is killed.
        return {entry.name for entry in Path("/proc").iterdir() if entry.name.isdecimal()}
    return {pid for pid, _ in locks}


def _is_running(pid: str) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def _open_files(pid: str) -> Iterator[tuple[Path, str]]:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if int(link.name) < _LOW_DESCRIPTORS:
                with suppress(OSError):
                    yield link, str(link.readlink())


def _renew_state_lock() -> None:
    global _state_lock
    _state_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_state_lock)
