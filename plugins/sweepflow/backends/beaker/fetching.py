"""Copying the few small files that `report` reads from a result dataset to the job's folder."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from sweepflow.backends.beaker.model import ResultFile
from sweepflow.guard import causes
from sweepflow.guard.causes import Failure
from sweepflow.plan import Job
from sweepflow.store.folder import OURS
from sweepflow.store.outputs import TRAINER_STATE, lack, step_of

if TYPE_CHECKING:
    from sweepflow.backends.beaker.service import Service

_LARGEST = 50_000_000


def fetch_metrics(service: "Service", dataset: str, job: Job, folder: Path) -> Failure | None:
    """Also judges the outputs among them, which bash in the container could only see to be there."""
    files = [file for file in service.files(dataset) if _stays_inside(file.path)]
    wanted = [*_metrics(files, job, folder), *_states(files)]
    fetched = [file for file in dict.fromkeys(wanted) if file.size <= _LARGEST]
    for file in fetched:
        copy = folder / file.path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(service.read(dataset, file.path))
        os.utime(copy, (file.changed, file.changed))
    return _unfinished(job, folder, {folder / file.path for file in fetched})


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and {"..", OURS}.isdisjoint(path.split("/"))


def _metrics(files: Sequence[ResultFile], job: Job, folder: Path) -> list[ResultFile]:
    pattern = os.path.relpath(folder / (job.metrics or "metrics.json"), folder)
    spellings = (pattern, pattern.replace("**/", ""))
    found = [file for file in files if any(_matches(file.path, each) for each in spellings)]
    return sorted(found, key=lambda file: file.changed)[-1:]


def _matches(path: str, pattern: str) -> bool:
    as_deep = "**" in pattern or path.count("/") == pattern.count("/")
    return path == pattern or (as_deep and fnmatchcase(path, pattern))


def _states(files: Sequence[ResultFile]) -> Iterable[ResultFile]:
    """Of the checkpoints in one folder, only the newest one's."""
    paths = {file: path for file in files if (path := PurePosixPath(file.path)).name == TRAINER_STATE}
    in_order = sorted(paths.items(), key=lambda pair: step_of(Path(pair[1].parent)))
    return {
        path.parent.with_name("checkpoint-*") if path.parent.match("checkpoint-*") else path: file
        for file, path in in_order
    }.values()


def _unfinished(job: Job, folder: Path, fetched: set[Path]) -> Failure | None:
    for output in job.outputs:
        place = folder / output.value
        inside = not output.value.startswith(("~", "$", "..")) and place.is_relative_to(folder)
        can_tell = place in fetched or (output.kind == "trainer_state" and inside and "$" not in output.value)
        if output.kind != "glob" and can_tell and (problem := lack(output, output.value, folder)):
            return Failure(causes.OUTPUTS, problem)
    return None
