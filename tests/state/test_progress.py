"""A running job's length, from metrics files whose times are set by hand."""

import json
import os
from dataclasses import replace

import pytest

from sweepflow.plan import EarlyStop, Job, Plan, Search, Source
from sweepflow.state.progress import ProgressReader
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from sweepflow.store.records import Attempt, Record

START, HOUR = 1e9, 3600


class Sweep:
    def __init__(self, root, *points, steps=None):
        jobs = tuple(Job(f"j{n}", "train", "", "", "f", labels=each) for n, each in enumerate(points or [{}]))
        searches = {"train": Search("loss", early_stop=EarlyStop(steps))} if steps else {}
        self.store, self.records = Experiment(Home(root), "e"), {}
        self.reader = ProgressReader(Plan("e", Source(""), jobs, searches=searches), self.store)

    def write(self, job, text, hours, file="metrics.csv", **attempt):
        first = Attempt(1, job, "run", "running", START, "f")
        self.records[job] = Record(job, (replace(first, **attempt),))
        path = self.store.folder(job).path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (START + hours * HOUR,) * 2)

    def reach(self, job, step, hours, first=1, **attempt):
        rows = "".join(f"{each},0.5\n" for each in range(first, step + 1))
        self.write(job, "step,loss\n" + rows, hours, **attempt)

    def hours(self, at=50, job="j0"):
        found = self.reader.look(lambda each: self.records.get(each, Record(each)), START + at * HOUR)
        return pytest.approx(found[job].hours) if job in found else None


@pytest.mark.parametrize(
    ("step", "more", "hours"),
    [
        (10, {}, 5),
        (50, {}, 1),
        (9, {"first": 0}, 5.1),
        (2, {}, None),
        (51, {}, None),
        (10, {"resumed": True}, None),
    ],
)
def test_a_trial_is_measured_against_the_steps_of_its_rule(tmp_path, step, more, hours):
    sweep = Sweep(tmp_path, steps=50)
    sweep.reach("j0", step, 1, **more)
    assert sweep.hours() == hours


@pytest.mark.parametrize("resumed", [False, True])
def test_a_poller_leaves_the_start_up_out_of_the_pace(tmp_path, resumed):
    sweep = Sweep(tmp_path, steps=50)
    for step, hours in ((20, 1), (21, 3), (31, 4)):
        sweep.reach("j0", step, hours, resumed=resumed)
        found = sweep.hours(at=hours)
    assert found == 5.9


def test_a_job_that_goes_back_to_a_checkpoint_is_timed_anew(tmp_path):
    sweep = Sweep(tmp_path, steps=50)
    for step, hours in ((39, 1), (40, 2), (20, 3), (21, 4), (31, 5)):
        sweep.reach("j0", step, hours, resumed=True)
        found = sweep.hours(at=hours)
    assert found == 6.9


def test_the_trainer_names_its_own_total(tmp_path):
    sweep, state = Sweep(tmp_path), {"global_step": 500, "max_steps": 2000, "log_history": []}
    sweep.write("j0", json.dumps(state), 1, "out/checkpoint-500/trainer_state.json")
    assert sweep.hours() == 4


@pytest.mark.parametrize(
    ("done", "hours"),
    [
        ([], None),
        ([("a", 20), ("b", 40)], 2),
        ([("b", 40), ("c", 40)], 4),
        # The axis may be the number of epochs.
        ([("b", 40)], None),
        ([("b", 40), ("c", 60)], None),
    ],
)
def test_done_jobs_give_the_total_unless_an_axis_may_change_it(tmp_path, done, hours):
    sweep = Sweep(tmp_path, {"x": "a", "seed": "1"}, *({"x": x, "seed": "2"} for x, _ in done))
    for n, (_, last) in enumerate(done, 1):
        sweep.reach(f"j{n}", last, 9, outcome="done")
    sweep.reach("j0", 10, 1)
    assert sweep.hours() == hours


@pytest.mark.parametrize("text", ["", "step,loss\n", '{"loss": ', "\0\0\0", '{"loss": 1}'])
def test_a_file_that_tells_nothing_gives_no_progress(tmp_path, text):
    sweep = Sweep(tmp_path, steps=50)
    sweep.write("j0", text, 1, "metrics.json")
    assert sweep.hours() is None


def test_a_job_is_not_read_again_at_every_poll(tmp_path):
    sweep = Sweep(tmp_path, steps=50)
    sweep.reach("j0", 10, 1)
    assert sweep.hours(at=1) == 5
    sweep.reach("j0", 25, 1)
    assert (sweep.hours(at=1.001), sweep.hours(at=2)) == (5, 2)
