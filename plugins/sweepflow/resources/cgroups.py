"""This process's control groups, of version 1 or 2: their limits, and a group beneath them for one job."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

PROC = Path("/proc/self")
_PREFIX = "sweepflow-"
# A group that is still empty at this age belongs to a guard that was killed.
_ABANDONED_SECONDS = 60


def memory_limit() -> int | None:
    """Return the tightest limit on memory, in bytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (_read(folder / name) for folder in _upwards("memory") for name in names)
    return min((int(limit) for limit in limits if limit.isdecimal()), default=None)


def cpu_limit() -> float | None:
    """Return the tightest quota of CPU time, in cores."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    texts = (" ".join(_read(folder / name) for name in names).strip() for folder in _upwards("cpu"))
    quotas = filter(None, (re.fullmatch(r"(\d+) ([1-9]\d*)", text) for text in texts))
    return min((int(quota[1]) / int(quota[2]) for quota in quotas), default=None)


@dataclass(frozen=True)
class MemoryGroup:
    """A control group in which the kernel holds one attempt to its `memory`."""

    path: Path

    @classmethod
    def create(cls, token: str, limit: int) -> "MemoryGroup | None":
        """Make the group, or return None where the user has no cgroup to make it in."""
        if (parent := _own_parent()) is None:
            return None
        remove_abandoned()
        group = cls(parent / f"{_PREFIX}{token}")
        try:
            group.path.mkdir()
            group._set_limit(limit)
        except OSError:
            group.remove()
            return None
        return group

    def enter(self) -> None:
        """Move this process into the group. Where that is refused, the guard still watches it."""
        with suppress(OSError):
            (self.path / "cgroup.procs").write_text(str(os.getpid()))

    @property
    def is_entered(self) -> bool:
        return bool(_read(self.path / "cgroup.procs"))

    @property
    def has_killed(self) -> bool:
        """Whether the kernel has killed one of its processes for want of memory."""
        counters = _read(self.path / "memory.events") or _read(self.path / "memory.oom_control")
        return re.search(r"(?m)^oom_kill [1-9]", counters) is not None

    def remove(self) -> None:
        """Remove the group. The kernel refuses while a process is in it."""
        with suppress(OSError):
            self.path.rmdir()

    def _set_limit(self, limit: int) -> None:
        is_v2 = (self.path.parent / "cgroup.controllers").exists()
        (self.path / ("memory.max" if is_v2 else "memory.limit_in_bytes")).write_text(str(limit))
        # Or the job would swap, and crawl on. A kernel that does not count swap has neither file.
        name, most = ("memory.swap.max", 0) if is_v2 else ("memory.memsw.limit_in_bytes", limit)
        with suppress(OSError):
            (self.path / name).write_text(str(most))


def remove_abandoned(token: str = "") -> None:
    """Remove the empty groups of guards that were killed: the old ones, and that of this attempt."""
    parent = _own_parent()
    for path in parent.glob(f"{_PREFIX}{'[0-9a-f]' * 16}") if parent else ():
        with suppress(OSError):
            if path.name == f"{_PREFIX}{token}" or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.rmdir()


def _own_parent() -> Path | None:
    """Return the cgroup in which this user may make groups with a memory limit.

    In version 2 a group that holds processes can have no such children. There it is the group above,
    if systemd has delegated that, and nothing is ever changed in a group that is not ours.
    """
    if not (groups := list(_upwards("memory"))):
        return None
    own, *above = groups
    if (own / "memory.limit_in_bytes").exists() or "memory" in _read(own / "cgroup.subtree_control").split():
        return own if os.access(own, os.W_OK) else None
    with suppress(OSError):
        if above and os.getxattr(above[0], "user.delegate") == b"1":
            (above[0] / "cgroup.subtree_control").write_text("+memory")
            return above[0]
    return None


def _upwards(controller: str) -> Iterator[Path]:
    """Yield the folder of our cgroup for a controller, then those of the groups above that are mounted."""
    rows = [line.split(":", 2) for line in _read(PROC / "cgroup").splitlines()]
    paths = {name: row[2] for row in rows if len(row) == 3 for name in row[1].split(",")}
    is_v1 = controller in paths
    own = PurePath(paths.get(controller if is_v1 else "", "/"))
    for line in _read(PROC / "mountinfo").splitlines():
        fields = line.split()
        root, point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        is_its_mount = (kind == "cgroup" and controller in options) if is_v1 else kind == "cgroup2"
        if is_its_mount and own.is_relative_to(root):
            below = own.relative_to(root)
            yield from (Path(point, part) for part in (below, *below.parents))
            return


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
