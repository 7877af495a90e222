"""A deadline as people type it: a length of time, a time of day, a weekday or a date."""

import re
from datetime import date, datetime, time, timedelta

from sweepflow.errors import UsageError

_FORMS = (
    "write a length (36h, 1h30m, 2d), a time (9:00, 5pm, 'tomorrow 9am', 'fri 17:00') or 2027-01-15T09:00"
)
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
_CLOCK = re.compile(r"(?:(.*?),? (?:at )?)?(\d{1,2})(?::(\d\d))? ?(am|pm)?")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def seconds_until(typed: str, now: datetime) -> float:
    """`now` is local time. A day without a time means the end of that day."""
    text = " ".join(typed.lower().split()).removeprefix("in ").removeprefix("+")
    if re.fullmatch(f"({_PART})+", text):
        left = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text))
    elif re.fullmatch(r"[\d.]+", text):
        raise UsageError(f"--deadline {typed} could be a length or a time", _FORMS)
    else:
        try:
            left = _moment(text, now).timestamp() - now.timestamp()
        except (ValueError, OverflowError):
            raise UsageError(f"--deadline {typed} is not understood", _FORMS) from None
    if left <= 0:
        raise UsageError(f"--deadline {typed} has passed", "name a time to come")
    if left > 3650 * _UNITS["d"]:
        raise UsageError(f"--deadline {typed} is over ten years away", _FORMS)
    return left


def _moment(text: str, now: datetime) -> datetime:
    if re.match(r"\d{4}-\d\d-\d\d[t ]\d\d:", text) and not text.endswith("m"):
        return datetime.fromisoformat(text.upper())
    clock = _CLOCK.fullmatch(text.replace("noon", "12pm"))
    day, hour = (clock[1], _time_of_day(*clock.groups()[1:])) if clock else (text, time(23, 59, 59))
    moments = [datetime.combine(each, hour) for each in _days(day, now.date())]
    return next((moment for moment in moments if moment > now), moments[0])


def _time_of_day(hour: str, minute: str | None, half: str | None) -> time:
    if (half and not 1 <= int(hour) <= 12) or not (half or minute):
        raise ValueError(hour)
    return time(int(hour) % 12 + 12 * (half == "pm") if half else int(hour), int(minute or 0))


def _days(word: str | None, today: date) -> list[date]:
    """Those that the word may mean, the nearest first."""
    week = [today + timedelta(days) for days in range(8)]
    named = {None: week[:2], "today": week[:1], "tomorrow": week[1:2]}
    if word is None or word in named:
        return named[word]
    weekdays = [day for day in week if len(word) >= 3 and _WEEKDAYS[day.weekday()].startswith(word)]
    return weekdays or [date.fromisoformat(word)]
