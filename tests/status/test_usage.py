"""GPU-hours, worked out by hand from a few records."""

import time
from datetime import datetime

import pytest

from sweepflow.errors import UsageError
from sweepflow.status.usage import moment_of, usage_of
from sweepflow.store.records import Attempt, Record


def attempt(outcome, start, hours, gpus=(0, 1), **more):
    return Attempt(
        1, f"t{start}", "run", outcome, start * 3600.0, "f", (start + hours) * 3600.0, gpus=gpus, **more
    )


def test_failed_and_repeated_work_is_told_apart_and_outlasts_gc(lab):
    study = lab.study("e", {"train": {"matrix": {"n": [1, 2]}}, "far": {"gpus": 4}})
    folder = study.store.folder("train-1")
    folder.save(Record("train-1", (attempt("failed", 0, 1), attempt("done", 1, 2))))
    folder.start_afresh()
    folder.save(Record("train-1", (attempt("interrupted", 10, 1), attempt("done", 11, 3))))
    study.store.folder("train-2").save(Record("train-2", (attempt("stopped", 20, 0.5, cause="time limit"),)))
    study.store.folder("far").save(Record("far", (attempt("done", 0, 1, (0, 1, 2), ticket="t", nodes=2),)))
    study.store.folder("copy").save(Record("copy", (attempt("done", 0, 9, reused_from="other"),)))
    train = {"gpu_hours": 15, "results": 8, "unfinished": 1, "failed": 2, "repeated": 4, "pruned": 0}
    before = lab.json("usage", "e")
    assert before["rows"][0] == {"experiment": "e", "entry": "train", "jobs": 2, "attempts": 5, **train}
    assert before["total"] == train | {"gpu_hours": 21, "results": 14}
    assert "Deleted 1 folder" in lab.cli("gc", "--delete")
    assert usage_of([study.store]).total == before["total"]
    assert usage_of([study.store], since=12 * 3600).total["gpu_hours"] == 5
    study.store.folder("far").record_file.write_text("{")
    assert "is damaged" in (said := lab.cli("usage")) and "15.00" in said


def test_since_is_a_length_or_a_date():
    before = time.time()
    assert before <= moment_of("7d") + 7 * 86400 <= time.time()
    assert moment_of("2027-01-15") == datetime(2027, 1, 15).timestamp()
    assert moment_of("1970-01-02T00:00Z") == 86400
    for text in ("7", "soon", "2027-13-01", ""):
        with pytest.raises(UsageError):
            moment_of(text)
