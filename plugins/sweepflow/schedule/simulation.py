"""The forecast: what the policy does if every estimate holds."""

from math import inf

from sweepflow.schedule.model import Forecast, Queue, Slot
from sweepflow.schedule.playback import Playback
from sweepflow.schedule.reasons import reasons


def simulate(queue: Queue, now: float = 0.0, *, until: float | None = None) -> Forecast:
    """Play the queue out. Running jobs go on, overdue ones end now, and `paused` and `taken` last for ever.

    Stopped early by `until`, the forecast covers only the jobs that have started by then, and calls
    none blocked.
    """
    playback = Playback(queue, now)
    playback.play(inf if until is None else until)
    slots = {run.job.key: Slot(run.job.key, run.since, end, run.gpus) for run, end in playback.runs}
    return Forecast(
        slots=tuple(sorted(slots.values(), key=lambda slot: slot.start)),
        blocked=reasons(playback.state, slots, for_good=True) if playback.is_over else {},
        end=max((slot.end for slot in slots.values()), default=now),
        lower_bound=lower_bound(playback, now),
    )


def lower_bound(playback: Playback, now: float) -> float:
    """No order ends before the longest chain does, or before the GPUs have done all the work."""
    queue, gpus = playback.state.queue, playback.state.reservations.gpus
    soonest_end: dict[str, float] = {}
    first_gpu_start, gpu_hours = inf, 0.0
    for run, _ in playback.runs:
        if run.job.key in queue.running:
            start, hours = now, max(0.0, run.due - now)
        else:
            start = max((soonest_end.get(key, now) for key in run.job.waits_on), default=now)
            hours = run.job.hours
        soonest_end[run.job.key] = start + hours
        if width := len(gpus.intersection(run.gpus)):
            first_gpu_start = min(first_gpu_start, start)
            gpu_hours += width * hours
    chain = max(soonest_end.values(), default=now)
    return max(chain, first_gpu_start + gpu_hours / len(gpus)) if gpu_hours else chain
