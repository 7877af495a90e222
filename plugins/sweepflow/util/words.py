"""Counts, lengths of time and lists as people say them."""

import time
from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    """Return "1 job" or "2 jobs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ordinal(number: int) -> str:
    """Return "1st", "2nd" or "14th"."""
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def span(seconds: float) -> str:
    """Return a length of time in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 9.5 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def clock(moment: float, now: float) -> str:
    """Return the local time, with the day if it is not today, and with seconds if it is near."""
    if time.localtime(moment)[:3] != time.localtime(now)[:3]:
        return time.strftime("%a %d %b %H:%M", time.localtime(moment))
    return time.strftime("%H:%M:%S" if abs(moment - now) < 600 else "%H:%M", time.localtime(moment))


def some(names: Sequence[str], most: int = 3) -> str:
    """Return the first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def first_lines(lines: Sequence[str], most: int, listed_by: str) -> list[str]:
    """Return the first lines, and one that points to `listed_by`, the command that shows them all."""
    rest = len(lines) - most
    return [*lines[:most], f"and {rest} more, which `{listed_by}` lists"] if rest > 0 else list(lines)


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 1000:
            return f"{number:.0f} {unit}" if unit == "B" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:.1f} TB"


def closest(name: str, known: Iterable[object], cutoff: float = 0.6) -> str | None:
    """Return the known name that was probably meant, ignoring case. `cutoff` is the least likeness."""
    from difflib import get_close_matches

    lowered = {str(other).lower(): str(other) for other in known}
    matches = get_close_matches(name[:200].lower(), lowered, n=1, cutoff=cutoff)
    return lowered[matches[0]] if matches else None
