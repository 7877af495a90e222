"""Decides which running jobs are stopped."""

from sweepflow.scheduler.policy.model import OURS, Queue, StopRequest


def stops(queue: Queue, now: float) -> list[StopRequest]:
    """Return our running jobs to stop now. One that is `stopping` is not named again."""
    used = {key for job in queue.entries for key in job.uses}
    return [
        StopRequest(job.key, "unused")
        for job in queue.entries
        if job.service and job.owner == OURS and job.key not in used
        if (running := queue.running.get(job.key)) and not running.stopping
    ]
