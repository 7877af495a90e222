import os
import subprocess
import sys

import pendulum
import pytest

from sweepflow.catalog.registry import compile_source
from sweepflow.errors import UsageError
from sweepflow.plan import Source
from sweepflow.resources.inventory import virtual_machine
from sweepflow.status.deadline import Drop, MoreGpus, assess, seconds_until
from sweepflow.status.forecast import WhatIf, scenario_of, schedule_of

FRIDAY_AT_TEN = pendulum.datetime(2027, 1, 15, 10, tz="America/New_York")
SIX = {"t": {"matrix": {"n": [1, 2, 3, 4, 5, 6]}, "gpus": 1, "estimate": 2, "priority": "${{ -n }}"}}


def deadline(lab, jobs, hours, **top):
    plan = compile_source(lab.home, Source(str(lab.study("due", jobs, **top).file))).plan
    scenario = scenario_of(lab.home, plan, virtual_machine(2), WhatIf())
    return assess(scenario, schedule_of(scenario), hours * 3600)


@pytest.mark.parametrize(
    ("typed", "hours"),
    [
        ("36h", 36),
        ("in 1 day 30 min", 24.5),
        ("1h30m", 1.5),
        ("17:00", 7),
        ("9:00", 23),
        ("12am", 14),
        ("Tomorrow at 9 AM", 23),
        ("tomorrow noon", 26),
        ("fri 9am", 167),
        ("Monday 10:30", 72.5),
        ("today", 14),
        ("2027-01-16 10:00", 24),
        ("2027-01-16T09:00", 23),
        ("2027-01-16 9:00", 23),
        ("2027-01-16", 38),
        ("2027-01-16T09:00Z", 18),
        ("2027-01-16T09:00+02:00", 16),
        ("1-12:00:00", 36),
        (".5 hours", 0.5),
    ],
)
def test_a_deadline_as_people_type_it(typed, hours):
    assert seconds_until(typed, FRIDAY_AT_TEN) == pytest.approx(hours * 3600, abs=1)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("9", "a length or a time"),
        ("17:00:00", "a length or a time"),
        ("today 9:00", "has passed"),
        ("01/02/2027", "not understood"),
        ("25:00", "not understood"),
        ("13pm", "not understood"),
        ("99999d", "ten years"),
    ],
)
def test_an_unclear_or_past_deadline_is_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        seconds_until(typed, FRIDAY_AT_TEN)


@pytest.mark.parametrize(
    ("day", "typed", "hours"),
    [
        ((3, 27), "tomorrow 10:00", 23),
        ((3, 27), "2027-03-28T10:00", 23),
        ((3, 27), "1d", 24),
        ((3, 27), "2:30", 16.5),
        ((10, 30), "sun 10am", 25),
        ((10, 30), "2:30", 17.5),
    ],
)
def test_a_deadline_across_a_daylight_saving_change(day, typed, hours):
    assert seconds_until(typed, pendulum.datetime(2027, *day, 10, tz="Europe/Berlin")) == hours * 3600


@pytest.mark.parametrize(("zone", "hours"), [("Asia/Kolkata", 5.5), ("XYZ-8", 8)])
def test_local_time_follows_tz(zone, hours):
    code = "from sweepflow.status.deadline import local_now; print(local_now().offset_hours)"
    assert (
        float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"TZ": zone})) == hours
    )


def test_a_job_that_ends_on_the_deadline_is_in_time(lab):
    assert deadline(lab, SIX, 6).late == ()


def test_the_fewest_jobs_to_drop_and_the_fewest_gpus_to_add(lab):
    found = deadline(lab, SIX, 5)
    assert {job.id for job in found.late} == set(found.drop.jobs) == {"t-1", "t-2"}
    assert (found.drop.gpu_hours, found.drop.end, found.more_gpus) == (4, 4, MoreGpus(3, 4))
    assert deadline(lab, SIX, 3).more_gpus == MoreGpus(6, 2)


def test_what_an_urgent_job_needs_is_kept_and_a_summary_is_saved_by_dropping_others(lab):
    jobs = {
        "base": {"gpus": 2, "estimate": 1, "priority": 9},
        "main": {"gpus": 2, "estimate": 1, "needs": ["base"]},
        "extra": {"gpus": 2, "estimate": 1, "priority": 5},
        "plot": {"estimate": 0.1, "needs": ["extra"]},
        "summary": {"estimate": 0.5, "after": ["main", "extra"], "priority": 10},
    }
    assert deadline(lab, jobs, 2.5).drop == Drop(("extra", "plot"), 2, 2.5)


def test_a_job_longer_than_the_time_left_does_not_condemn_the_rest(lab):
    found = deadline(lab, {**SIX, "long": {"gpus": 1, "estimate": 9, "priority": -9}}, 6)
    assert (found.too_long, found.drop, found.more_gpus) == (("long",), Drop(("long",), 9, 6), MoreGpus(3, 6))


def test_more_gpus_are_not_offered_where_they_would_not_help(lab):
    assert deadline(lab, SIX, 5, max_parallel=2).more_gpus is None


def test_the_command_prints_the_late_jobs_and_both_remedies(lab):
    arguments = ("simulate", lab.study("due", SIX).file, "--gpus", 2, "--deadline", "5h")
    printed = lab.cli(*arguments)
    assert "2 jobs of 6 will not be done by then" in printed
    assert "Without the least urgent (2 jobs, 4.0 GPU-hours), the rest end in 4.0 h" in printed
    assert "On 3 GPUs (1 more), all end in 4.0 h" in printed
    assert lab.json(*arguments)["deadline"]["more_gpus"] == {"gpus": 3, "end": 4}


def test_a_share_costs_its_part_and_added_gpus_are_as_large_as_the_others(lab):
    found = deadline(lab, {"t": {"matrix": {"n": list(range(8))}, "gpu_memory": "40GB", "estimate": 2}}, 3)
    assert (found.drop.gpu_hours, found.more_gpus) == (4, MoreGpus(4, 2))


def test_a_service_is_never_late_and_what_it_needs_is_dropped_only_with_its_users(lab):
    jobs = {
        "train": {"gpus": 1, "estimate": 1, "priority": 9},
        "server": {"gpus": 1, "estimate": 1, "needs": ["train"], "service": {"ready": "true"}},
        "score": {"matrix": {"n": [1, 2, 3]}, "gpus": 1, "estimate": 1, "uses": "server"},
    }
    found = deadline(lab, jobs, 4)
    assert ([job.id for job in found.late], found.too_long) == (["score-3"], ())
    assert found.drop == Drop(("score-3",), 1, 4)
