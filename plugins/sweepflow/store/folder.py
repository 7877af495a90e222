"""One job's folder: the only code that knows what lies where in it."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from sweepflow.store.files import is_locked, read_record, write_record
from sweepflow.store.records import Attempt, Record, Stop

OURS = ".sweepflow"


@dataclass(frozen=True)
class ArchivedFolder:
    """A folder that a redo replaced."""

    path: Path

    def record(self) -> Record | None:
        return read_record(self.path / OURS / "record.json", Record)


@dataclass(frozen=True)
class JobFolder:
    """The paths, record and archives of one job."""

    # The experiment's folder.
    parent: Path
    job: str

    @property
    def path(self) -> Path:
        return self.parent / self.job

    @property
    def lock(self) -> Path:
        """The lock that the guard holds. It lies outside the folder, which may be moved meanwhile."""
        return self.parent / OURS / "locks" / self.job

    @property
    def node_heartbeat(self) -> Path:
        """The file that the guard keeps touching while the job runs on a worker node."""
        return self.parent / OURS / "tethers" / self.job

    @property
    def record_file(self) -> Path:
        return self.parent / f"{self.job}/{OURS}/record.json"

    @property
    def reserved_space(self) -> Path:
        """Space claimed when an attempt starts, so that its verdict can be written on a full disk."""
        return self.path / OURS / "ballast"

    def log(self, attempt: int) -> Path:
        return self._of(attempt, "log")

    def logs(self) -> list[Path]:
        """Return the logs of its attempts, oldest first."""
        found = (path for path in (self.path / OURS).glob("attempt-*.log") if path.is_file())
        return sorted(found, key=lambda path: (len(path.name), path.name))

    @property
    def reading_progress(self) -> Path:
        """A cache of how far its large logs have been read. Inside the folder, it would change an input."""
        return self.parent / OURS / "reading"

    def script(self, attempt: int) -> Path:
        return self._of(attempt, "sh")

    def provenance(self, attempt: int) -> Path:
        return self._of(attempt, "json")

    def exit_status(self, attempt: int) -> Path:
        return self._of(attempt, "exit")

    def diff(self, attempt: int) -> Path:
        return self._of(attempt, "diff")

    def emptied(self, attempt: int) -> Path:
        """Return where the next attempt moves the folders of this one's deleted checkpoints."""
        return self._of(attempt, "emptied")

    def _of(self, attempt: int, suffix: str) -> Path:
        return self.path / OURS / f"attempt-{attempt}.{suffix}"

    def record(self) -> Record:
        return read_record(self.record_file, Record) or Record(self.job)

    def save(self, record: Record) -> None:
        write_record(self.record_file, record)
        self._announce()

    def save_attempt(self, record: Record, attempt: Attempt) -> Record:
        """Add the attempt to `record`, or bring its entry up to date."""
        before = tuple(each for each in record.attempts if each.token != attempt.token)
        record = replace(record, attempts=(*before, attempt))
        self.save(record)
        return record

    def guarded(self) -> bool:
        """Return whether the job's lock is held, as it is while a guard lives."""
        return is_locked(self.lock)

    def ask_to_stop(self, attempt: Attempt, why: Stop, detail: str = "") -> None:
        """Ask the attempt's guard to stop it. `detail` goes into its verdict.

        The first reason stands. A link needs no free block, so a full disk cannot refuse a stop.
        """
        self.lock.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self._stop(attempt).symlink_to(f"{why}:{detail}" if detail else why)

    def stop_asked(self, attempt: Attempt) -> Stop | None:
        return cast(Stop, self._stop_text(attempt).partition(":")[0]) or None

    def stop_detail(self, attempt: Attempt) -> str:
        return self._stop_text(attempt).partition(":")[2]

    def _stop_text(self, attempt: Attempt) -> str:
        try:
            return str(self._stop(attempt).readlink())
        except FileNotFoundError:
            return ""

    def forget_stop(self, attempt: Attempt) -> None:
        self._stop(attempt).unlink(missing_ok=True)

    def _stop(self, attempt: Attempt) -> Path:
        return self.lock.with_name(f".stop-{attempt.token}")

    def archives(self) -> list[ArchivedFolder]:
        """Return the job's archived folders, newest first."""
        shelf = self._archive_folder()
        return (
            [ArchivedFolder(path) for path in sorted(shelf.iterdir(), reverse=True)] if shelf.is_dir() else []
        )

    def start_afresh(self) -> Record:
        """Archive the folder, and return the record with which an empty one starts."""
        old = self.record()
        return Record(self.job, earlier=old.earlier + len(old.attempts), replaces=self._archive())

    def restore(self, archived: ArchivedFolder) -> None:
        """Archive the present folder, and put this one in its place."""
        self._archive()
        archived.path.rename(self.path)
        self._announce()

    def result_being_redone(self) -> ArchivedFolder | None:
        """Return the newest archived result, unless the present folder has a result."""
        if self.record().result:
            return None
        return next(
            (archived for archived in self.archives() if (kept := archived.record()) and kept.result), None
        )

    def undo_redo(self) -> None:
        """Restore the archived result that an unfinished redo was to replace."""
        if archived := self.result_being_redone():
            self.restore(archived)

    def _archive(self) -> str | None:
        if not self.path.exists():
            return None
        now = time.time_ns()
        name = time.strftime("%Y%m%dT%H%M%S", time.gmtime(now // 10**9)) + f".{now % 10**9 // 1000:06d}"
        self._archive_folder().mkdir(parents=True, exist_ok=True)
        self.path.rename(self._archive_folder() / name)
        return name

    def _archive_folder(self) -> Path:
        return archive_of(self.parent) / self.job

    def _announce(self) -> None:
        """Add the job to the journal of changed records.

        Readers also look at every record now and then, so a line lost to a full disk only delays them.
        """
        with suppress(OSError), journal_of(self.parent).open("ab", buffering=0) as journal:
            journal.write(os.fsencode(self.job + "\n"))


def archive_of(experiment: Path) -> Path:
    """Return the folder that holds an experiment's archived job folders."""
    return experiment / OURS / "aside"


def recorded_in(experiment: Path) -> list[str]:
    """Return the ids of the jobs that have a record in an experiment's folder."""
    return sorted(path.parents[1].name for path in experiment.glob(f"*/{OURS}/record.json"))


def ever_guarded(root: Path) -> list[JobFolder]:
    """Return the folder of each job that has a lock file, in all experiments under `root`."""
    return [JobFolder(file.parents[2], file.name) for file in sorted(root.glob(f"*/{OURS}/locks/[!.]*"))]


def on_worker_nodes(root: Path) -> list[JobFolder]:
    """Return the folder of each job that has a node heartbeat, in all experiments under `root`."""
    return [JobFolder(file.parents[2], file.name) for file in sorted(root.glob(f"*/{OURS}/tethers/*"))]


def journal_of(experiment: Path) -> Path:
    """Return the file that names each job whose record changes, so that nothing polls job by job."""
    return experiment / OURS / "changes"
