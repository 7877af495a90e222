"""The file `jobs.json`, from which each peer's script under `scripts/` builds its workflow."""

import json
from collections.abc import Callable
from pathlib import Path

from benchmarks.plan import Job, Plan

SHARED_POOL = "gpu"


def write_jobs(plan: Plan, command: Callable[[Job], str], folder: Path) -> None:
    """Each job comes after its dependencies, so that a script can build the graph in one pass."""
    pools = {job_id: group.name for group in plan.reservations for job_id in group.jobs}
    jobs = [
        {
            "id": job.id,
            "command": command(job),
            "gpus": job.load,
            "weight": plan.weights[job.id],
            "deps": job.deps,
            "pool": pools.get(job.id, SHARED_POOL),
        }
        for job in plan.deps_first
    ]
    (folder / "jobs.json").write_text(json.dumps(jobs))
