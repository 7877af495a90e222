"""A schedule as text, one row for each GPU."""

from sweepflow.results.forecast import Schedule


def gantt(schedule: Schedule, width: int) -> list[str]:
    """Each job starts with `|` and carries as much of the end of its id as fits. Dots are idle time."""
    columns, end = max(width - 8, 20), schedule.makespan or 1.0
    rows = {gpu: ["·"] * columns for gpu in schedule.gpus}
    for slot in schedule.slots:
        first = min(round(max(slot.start, 0) / end * columns), columns - 1)
        length = max(round(slot.end / end * columns) - first, 1)
        label = slot.key[-(length - 1) :] if length > 3 else ""
        for gpu in (gpu for gpu in slot.gpus if gpu in rows):
            rows[gpu][first : first + length] = f"|{label}".ljust(length, "=")
    ticks = "".join(f"{end * quarter / 4:.3g} h".ljust(columns // 4) for quarter in range(4))
    last = f"{end:.3g} h"
    axis = " " * 7 + ticks[: columns - len(last)].ljust(columns - len(last)) + last
    return [*(f"GPU {gpu:<3}" + "".join(row) for gpu, row in rows.items()), axis]
