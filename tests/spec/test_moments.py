import os
import subprocess
import sys

import pendulum
import pytest

from sweepflow.errors import UsageError
from sweepflow.spec.moments import seconds_until

FRIDAY_AT_TEN = pendulum.datetime(2027, 1, 15, 10, tz="America/New_York")


def until_deadline(typed, now):
    return seconds_until(typed, now, "--deadline", day_ends=True)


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
        ("midnight", 14),
        ("Jan 16", 38),
        ("16 January, 9am", 23),
        ("jan 16, 2027 9:00", 23),
    ],
)
def test_a_deadline_as_people_type_it(typed, hours):
    assert until_deadline(typed, FRIDAY_AT_TEN) == pytest.approx(hours * 3600, abs=1)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("9", "a length or a time"),
        ("17:00:00", "a length or a time"),
        ("today 9:00", "has passed"),
        ("01/02/2027", "not understood"),
        ("25:00", "not understood"),
        ("13pm", "not understood"),
        ("feb 30", "not understood"),
        ("friday midnight", "not understood"),
        ("jan 16 2026", "has passed"),
        ("99999d", "ten years"),
    ],
)
def test_an_unclear_or_past_deadline_is_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        until_deadline(typed, FRIDAY_AT_TEN)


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
    assert until_deadline(typed, pendulum.datetime(2027, *day, 10, tz="Europe/Berlin")) == hours * 3600


@pytest.mark.parametrize(("zone", "hours"), [("Asia/Kolkata", 5.5), ("XYZ-8", 8)])
def test_local_time_follows_tz(zone, hours):
    code = "from sweepflow.spec.moments import local_now; print(local_now().offset_hours)"
    assert (
        float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"TZ": zone})) == hours
    )


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("mon 9am", "2027-01-18 09:00"),
        ("Monday at 9:30 AM", "2027-01-18 09:30"),
        ("wed 9am", "2027-01-20 09:00"),
        ("wed 3pm", "2027-01-13 15:00"),
        ("18:00", "2027-01-13 18:00"),
        ("9:00", "2027-01-14 09:00"),
        ("tomorrow noon", "2027-01-14 12:00"),
        ("midnight", "2027-01-14 00:00"),
        ("2027-02-01", "2027-02-01 00:00"),
        ("jan 5 8am", "2028-01-05 08:00"),
        ("90m", "2027-01-13 13:30"),
        *(
            (text, None)
            for text in ("9", "mon 9", "tomorrow 9", "1/2", "soon", "2026-01-01", "today 9am", "")
        ),
    ],
)
def test_until_takes_times_as_people_type_them(text, moment):
    now = pendulum.datetime(2027, 1, 13, 12)
    if moment:
        assert now.add(seconds=seconds_until(text, now, "--until", day_ends=False)) == pendulum.parse(moment)
    else:
        with pytest.raises(UsageError, match="--until"):
            seconds_until(text, now, "--until", day_ends=False)
