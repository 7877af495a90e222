import json
import os
from contextlib import suppress

import pytest

from sweepflow.errors import RecordError
from sweepflow.store.files import read_record, write_record
from sweepflow.store.paths import expand
from sweepflow.store.records import Attempt, InputState, Record

RECORD = Record(
    "a", (Attempt(1, "t", "r", "done", 1.0, "f", 2.0, inputs={"x": InputState("s", "c")}, gpus=(0, 1)),)
)


def test_a_record_comes_back_as_it_was_and_carries_its_format(tmp_path):
    write_record(tmp_path / "r", RECORD)
    assert json.loads((tmp_path / "r").read_text())["format"] == 1
    assert read_record(tmp_path / "r", Record) == RECORD


def test_a_record_from_a_newer_sweepflow_is_refused_not_misread(tmp_path):
    (tmp_path / "r").write_text('{"format": 2, "job": "a"}')
    with pytest.raises(RecordError, match="newer sweepflow"):
        read_record(tmp_path / "r", Record)


def test_a_write_that_meets_a_full_disk_leaves_the_old_record(tmp_path, small_disk):
    small_disk(tmp_path)
    write_record(tmp_path / "r", RECORD)
    with suppress(OSError):
        (tmp_path / "filler").write_bytes(os.urandom(5 << 20))
    with pytest.raises(OSError, match="No space"):
        write_record(tmp_path / "r", Record("b"))
    assert read_record(tmp_path / "r", Record) == RECORD
    assert sorted(path.name for path in tmp_path.iterdir()) == ["filler", "r"]


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("~/d/$A/${A}x", "/home/u/d/$B/$Bx"), ("$$A costs 5$", "$A costs 5$"), ("${Z:-none}/$Z", "none/$Z")],
)
def test_variables_expand_once(text, expanded):
    assert expand(text, {"HOME": "/home/u", "A": "$B", "B": "wrong"}) == expanded
