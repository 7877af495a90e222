import json
import math
import subprocess
import sys

import pytest

from sweepflow.errors import RecordError
from sweepflow.plan import Job
from sweepflow.scheduler.policy import Queue
from sweepflow.store.files import read_record
from sweepflow.store.records import Run
from sweepflow.util.codec import decode, encode


def through_json(value):
    return decode(type(value), json.loads(json.dumps(encode(value))))


def test_odd_values_come_back_with_their_types():
    axes = {"a": 1, "b": 1.0, "c": True, "d": "1", "e": [None, {"x": 10**30}], "f": math.nan, "\udcff": -0.0}
    job = Job(
        "a", "a", "cat \udce9", "/", "f", axes, env={"\udcff": "\udcfe"}, retries=10**30, grace=math.inf
    )
    assert repr(through_json(job)) == repr(job)


def test_numbers_as_keys_come_back_as_numbers():
    queue = Queue((), (0, 1), taken={1: "somebody"})
    assert through_json(queue) == queue


def test_defaults_are_left_out_and_unknown_keys_ignored():
    assert encode(Run("r", 1.0)) == {"id": "r", "started": 1.0}
    assert decode(Run, {"id": "r", "started": 1, "new": 2}) == Run("r", 1.0)


@pytest.mark.parametrize("fields", [{"started": "1"}, {"redo": "ab"}, {"cluster": "pbs"}, {"id": None}])
def test_a_wrong_type_names_the_file_and_the_field(tmp_path, fields):
    file = tmp_path / "run.json"
    file.write_text(json.dumps({"format": 1, "id": "r", "started": 1.0} | fields))
    with pytest.raises(RecordError, match=rf"run\.json.*\$\.{next(iter(fields))}"):
        read_record(file, Run)


# One thread is held in the middle of working out the type, while another decodes it.
TWO_THREADS = """
import dataclasses, threading
from sweepflow.util.codec import decode

held, go = threading.Event(), threading.Event()

def slow_int():
    if not held.is_set():
        held.set()
        go.wait(1)
    return int

@dataclasses.dataclass
class Inner:
    x: "slow_int()"

@dataclasses.dataclass
class Outer:
    inner: Inner

threading.Thread(target=decode, args=(Outer, {"inner": {"x": 1}})).start()
held.wait()
print(decode(Outer, {"inner": {"x": 2}}).inner.x)
go.set()
"""


def test_two_threads_may_be_the_first_to_decode_a_type():
    """The dispatcher and the board read records in several threads. That crashes msgspec before 0.23."""
    assert subprocess.check_output([sys.executable, "-c", TWO_THREADS], text=True) == "2\n"
