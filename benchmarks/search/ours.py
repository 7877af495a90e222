"""Sweeps under sweepflow's default rule, through the code of `simulate --replay`."""

import math
from collections.abc import Sequence

from benchmarks.search.peers import GPUS, Result
from benchmarks.search.tables import Curve
from sweepflow.plan import EarlyStop, Job, Plan, Search, Source
from sweepflow.scheduler.policy import Queue, QueuedJob
from sweepflow.search.recorded import Recording, Report
from sweepflow.status.search_replay import replay
from sweepflow.store.grants import key_of


def play(curves: Sequence[Curve]) -> Result:
    """Replay a grid whose file lists these curves in this order."""
    jobs = tuple(Job(f"tune.{number}", "tune", "", "", "", gpus=1) for number in range(len(curves)))
    search = Search("loss", "min", EarlyStop(max(len(each.losses) for each in curves)))
    plan = Plan("sweep", Source(""), jobs, searches={"tune": search})
    entries = tuple(QueuedJob(key_of(plan.name, job.id), job.resources, 1.0) for job in jobs)
    recordings = {
        job.id: Recording(list(map(Report, range(1, len(curve.losses) + 1), curve.seconds, curve.losses)))
        for job, curve in zip(jobs, curves, strict=True)
    }
    played = replay(plan, Queue(entries, tuple(range(GPUS))), recordings)
    loss = played.winners[0].value if played.winners else math.inf
    return Result(played.gpu_hours * 3600, played.makespan_hours * 3600, loss)
