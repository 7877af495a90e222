"""Short ways to write down a queue."""

from sweepflow.plan import Allocation, Resources
from sweepflow.scheduler.policy import Queue, QueuedJob, Running, decide, simulate, stops

GB = 10**9


def job(key, gpus=1, hours=1.0, *, after="", uses="", **more):
    """`gpus` below 1 is a share."""
    asked = {name: more.pop(name) for name in ("gpu_memory", "cpus", "memory") if name in more}
    resources = Resources(1, share=gpus, **asked) if 0 < gpus < 1 else Resources(gpus, **asked)
    links = {"waits_on": tuple(after.split()), "uses": tuple(uses.split())}
    return QueuedJob(key, resources, hours, experiment=key.rpartition("/")[0], **links, **more)


def on(*gpus, since=0.0, share=0.0, node="", **more):
    return Running(Allocation(gpus, node, share), since, **more)


def stopped(queue, now=0.0):
    return {stop.key: stop.why for stop in stops(queue, now)}


def queue(*jobs, gpus, **more):
    return Queue(jobs, tuple(range(gpus)), **more)


def started(queue, now=0.0):
    return {start.key: start.allocation.gpus for start in decide(queue, now)}


def start_times(queue, now=0.0):
    return {slot.key: slot.start for slot in simulate(queue, now).slots}
