"""Lengths and times to come, as people type them on a command line."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from time import localtime

import pendulum

from sweepflow.errors import UsageError
from sweepflow.spec.schema.convert import duration_seconds

_FORMS = (
    "write a length (36h, 1h30m, 2d), a time (9:00, 5pm, 'tomorrow 9am', 'fri 17:00') or 2027-01-15T09:00"
)
_TEN_YEARS = 3650 * 86400
_DAY_END = time(23, 59, 59)
_CLOCK = re.compile(r"(?:(.*?),? (?:at )?)?(\d{1,2})(?::(\d\d))? ?(am|pm)?")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def local_now() -> pendulum.DateTime:
    """Return the time in the machine's zone, or at the C library's offset where pendulum finds another.

    pendulum reads no POSIX rule in TZ, and trusts an /etc/timezone that containers often leave wrong.
    """
    offset = localtime().tm_gmtoff
    with suppress(ValueError):
        if (now := pendulum.now()).offset == offset:
            return now
    return pendulum.DateTime.now(pendulum.FixedTimezone(offset))


def seconds_until(typed: str, now: pendulum.DateTime, option: str, *, day_ends: bool) -> float:
    """Return the seconds until a typed length or time, which is in `now`'s zone unless it has an offset.

    A day without a time means its end with `day_ends`, and else its start. Errors name the `option`.
    """
    text = " ".join(typed.lower().split()).removeprefix("in ").removeprefix("+")
    if re.fullmatch(r"[\d.]+|\d+:\d\d:\d\d", text):
        raise UsageError(f"{option} {typed} could be a length or a time", _FORMS)
    try:
        left = duration_seconds(text)
    except UsageError:
        try:
            left = _moment(text, now, _DAY_END if day_ends else time()).timestamp() - now.timestamp()
        except (ValueError, OverflowError):
            raise UsageError(f"{option} {typed} is not understood", _FORMS) from None
    if left <= 0:
        raise UsageError(f"{option} {typed} has passed", "name a time to come")
    if left > _TEN_YEARS:
        raise UsageError(f"{option} {typed} is over ten years away", _FORMS)
    return left


def _moment(text: str, now: pendulum.DateTime, default: time) -> pendulum.DateTime:
    """Return the next moment that the text names. A day without a time has the `default` one."""
    if re.match(r"\d{4}-\d\d-\d\d[t ]\d\d:", text) and not text.endswith("m"):
        return _zoned(datetime.fromisoformat(text.upper()), now)
    clock = _CLOCK.fullmatch("12am" if text == "midnight" else text.replace("noon", "12pm"))
    # A bare number is no time of day: it may be the day of a month.
    if clock and (clock[3] or clock[4]):
        day, hour = clock[1], _time_of_day(*clock.groups()[1:])
    else:
        day, hour = text, default
    moments = [_zoned(datetime.combine(each, hour), now) for each in _days(day, now.date())]
    return next((moment for moment in moments if moment.timestamp() > now.timestamp()), moments[0])


def _zoned(moment: datetime, now: pendulum.DateTime) -> pendulum.DateTime:
    """Return the moment in `now`'s zone. A time that a clock change skips or repeats is the later one."""
    return pendulum.instance(moment.replace(fold=1), tz=now.timezone)


def _time_of_day(hour: str, minute: str | None, half: str | None) -> time:
    if half and not 1 <= int(hour) <= 12:
        raise ValueError(hour)
    return time(int(hour) % 12 + 12 * (half == "pm") if half else int(hour), int(minute or 0))


def _days(word: str | None, today: pendulum.Date) -> list[date]:
    """Return the days that the word may mean, the nearest first."""
    week: list[date] = [today.add(days=days) for days in range(8)]
    named = {None: week[:2], "today": week[:1], "tomorrow": week[1:2]}
    if word is None or word in named:
        return named[word]
    weekdays = [day for day in week if len(word) >= 3 and _WEEKDAYS[day.weekday()].startswith(word)]
    return weekdays or _in_month(word, today.year) or [date.fromisoformat(word)]


def _in_month(word: str, year: int) -> list[date]:
    """Return the days that a word such as "jan 5" or "5 january" may mean. Without a year, the next such."""
    for form in ("MMM D", "MMMM D", "D MMM", "D MMMM"):
        found: list[date] = []
        for text in (word.replace(",", ""), f"{word} {year}", f"{word} {year + 1}"):
            with suppress(ValueError):
                found.append(pendulum.from_format(text.title(), f"{form} YYYY", locale="en").date())
        if found:
            return found
    return []
