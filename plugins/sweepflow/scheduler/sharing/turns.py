"""One participant's part in taking turns: it publishes its queue, and keeps its home's account."""

import logging
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from sweepflow.errors import RecordError
from sweepflow.resources.leases import Leases
from sweepflow.scheduler.policy import OURS, Owner, Queue, QueuedJob, account, simulate
from sweepflow.scheduler.policy.fairness import use_after
from sweepflow.scheduler.sharing.lending import publish_loans
from sweepflow.scheduler.sharing.notices import (
    MOST_JOBS,
    STALE_SECONDS,
    Holding,
    Notice,
    NoticeFile,
    notice_files,
)
from sweepflow.scheduler.sharing.others import QUEUE, on_the_machine
from sweepflow.store.files import GLANCE, lock_if_free, read_record, stamp, write_record
from sweepflow.store.loans import loans_file
from sweepflow.util.system_load import slowdown

_log = logging.getLogger("sweepflow.dispatcher")
_WAITING_LISTED = 200
_ACCOUNT_HOURS = 10 / 3600
# How long GPUs are left for another's job, and for how long at first and at most its owner is then ignored.
_PATIENCE_SECONDS = STALE_SECONDS
_FIRST_PENALTY_SECONDS = 60.0
_LONGEST_PENALTY_SECONDS = 3600.0
_MOST_SLOWDOWN = 10.0


@dataclass(frozen=True, slots=True)
class _Account:
    """The GPU-hours that a home had lately used at the time `at`, as in `Owner`."""

    use: float = 0.0
    at: float = 0.0


class Turns:
    """Call `join` before each decision, `publish` after it, and `leave` when nothing runs or waits."""

    def __init__(self, leases: Leases, part: str = QUEUE) -> None:
        self.leases = leases
        self._part = part
        self.file = NoticeFile(leases, part)
        self._owner = Owner()
        # What our own jobs have used since the home's account was last written.
        self._unsaved = Owner(at=time.time() / 3600)
        self._news: object = None
        self._patience = _Patience()
        self._complaint = ""

    def has_news(self) -> bool:
        """Return whether another's notice or our own loans have changed since the last `join`."""
        return self._stamps() != self._news

    def join(self, queue: Queue, now: float) -> Queue:
        """Return our queue with everybody else's in it."""
        self._news = self._stamps()
        self.charge(queue, now)
        passed_over = self._patience.passed_over()
        queue = replace(queue, owners={OURS: self._owner})
        queue = on_the_machine(queue, self.leases, now, part=self._part, passed_over=passed_over)
        self._patience.watch(queue, now)
        # Only among the others' jobs does it show whether one of ours holds them back.
        noted = account(queue, now)
        self._owner = replace(self._owner, front=noted.front, front_since=noted.front_since)
        return queue

    def publish(self, queue: Queue) -> None:
        """Tell the others of our jobs. Where that fails, they see only our leases."""
        if self.leases.machine.kind == "workers":
            return
        try:
            self.file.publish(self._notice(queue))
        except OSError as error:
            if str(error) != self._complaint:
                _log.warning("Others cannot be told of our jobs: %s", error)
            self._complaint = str(error)

    def leave(self) -> None:
        if self._unsaved.use:
            self._save(self._unsaved.at)
        self.file.withdraw()

    def charge(self, queue: Queue, now: float) -> None:
        """Count what our jobs have used. The figure that decides changes only now and then."""
        self._unsaved = account(replace(queue, owners={OURS: self._unsaved}), now)
        if now - self._owner.at >= _ACCOUNT_HOURS:
            self._save(now)
            with suppress(OSError):
                publish_loans(self.leases, only_if_missing=True)

    def _save(self, now: float) -> None:
        file, before = self.leases.home.queue / "use.json", _Account()
        with suppress(OSError), lock_if_free(file.with_suffix(".lock"), GLANCE):
            with suppress(RecordError):
                before = read_record(file, _Account) or before
            use = use_after(before.use, 0, now - before.at) + self._unsaved.use
            self._owner = replace(self._owner, use=use, at=now)
            if self._unsaved.use:
                write_record(file, _Account(use, now), durable=False)
            self._unsaved = replace(self._unsaved, use=0.0)

    def _notice(self, queue: Queue) -> Notice:
        uuids = {gpu.index: gpu.uuid for gpu in self.leases.machine.gpus}
        ours = [job for job in queue.entries if job.owner == OURS]
        wanted = [job for job in ours if job.resources.gpus or job.resources.cpus or job.resources.memory]
        # Running jobs, then those that could start. Python's sort keeps the order of equals.
        wanted.sort(
            key=lambda job: (job.key not in queue.running, bool(job.paused or job.waits_on), job.priority)
        )
        running = [job.key for job in wanted if job.key in queue.running]
        listed = {job.key for job in wanted[: min(len(running) + _WAITING_LISTED, MOST_JOBS)]}
        unlisted = {job.key for job in ours} - listed

        def holding(key: str) -> Holding:
            each = queue.running[key]
            gpus = tuple(uuids[gpu] for gpu in each.allocation.gpus if gpu in uuids)
            return Holding(gpus, each.since, each.token, each.ready, each.saved, each.stopping)

        jobs = tuple(_public(job, unlisted) for job in ours if job.key in listed)
        return Notice(
            uuids=tuple(uuids.values()),
            owner=self._owner,
            jobs=jobs,
            running={key: holding(key) for key in running if key in listed},
            more=len(wanted) - len(listed),
            reservations={
                name: tuple(uuids[gpu] for gpu in gpus if gpu in uuids)
                for name, gpus in queue.reservations.items()
                if "~" not in name
            },
            max_parallel={name: most for name, most in queue.max_parallel.items() if "~" not in name},
            entry_max_parallel={k: most for k, most in queue.entry_max_parallel.items() if "~" not in k},
        )

    def _stamps(self) -> object:
        found = set()
        for entry in (each for each in notice_files(self.leases.folder) if each.name != self.file.path.name):
            # A replaced notice may get the inode that it had before, so its time counts too.
            with suppress(OSError):
                found.add((entry.name, entry.inode(), entry.stat(follow_symlinks=False).st_ctime_ns))
        return found, stamp(loans_file(self.leases.home))


def _public(job: QueuedJob, unlisted: Collection[str]) -> QueuedJob:
    """Return the job as others may see it: without its values, and without why it is paused."""
    is_hidden = any(key in unlisted for key in (*job.waits_on, *job.uses))
    return replace(
        job,
        paused="not ready" if job.paused or is_hidden else None,
        gang=job.gang and f"{zlib.crc32(job.gang.encode(errors='replace')):08x}",
        waits_on=() if is_hidden else job.waits_on,
    )


class _Patience:
    """Finds the owners that leave their turn unused, so that a stuck or false notice keeps no GPU idle."""

    def __init__(self) -> None:
        # By owner: since when it could have started a job, and which of its jobs ran then.
        self._due: dict[str, tuple[float, set[str]]] = {}
        # By owner: until when it is passed over, and for how long that was.
        self._penalties: dict[str, tuple[float, float]] = {}

    def passed_over(self) -> set[str]:
        return {owner for owner, (until, _) in self._penalties.items() if time.monotonic() < until}

    def watch(self, queue: Queue, now: float) -> None:
        theirs = {job.key: job.owner for job in queue.entries if job.owner != OURS}
        has_waiting = not queue.running.keys() >= theirs.keys()
        slots = simulate(queue, now, until=now).slots if has_waiting else ()
        due = {theirs[each.key] for each in slots if each.key in theirs and each.key not in queue.running}
        self._penalties = {owner: each for owner, each in self._penalties.items() if owner in queue.owners}
        before, self._due = self._due, {}
        for owner in due:
            tokens = {each.token for key, each in queue.running.items() if theirs.get(key) == owner}
            since, then = before.get(owner, (time.monotonic(), tokens))
            if tokens - then:
                self._penalties.pop(owner, None)
            elif time.monotonic() - since < _PATIENCE_SECONDS * min(slowdown(), _MOST_SLOWDOWN):
                self._due[owner] = since, then
            else:
                last = self._penalties.get(owner, (0.0, 0.0))[1]
                seconds = min(max(2 * last, _FIRST_PENALTY_SECONDS), _LONGEST_PENALTY_SECONDS)
                self._penalties[owner] = time.monotonic() + seconds, seconds
