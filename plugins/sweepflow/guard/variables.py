"""The variables that tell a job where it is: its GPUs, its folder and its attempt."""

import sys

from sweepflow.gpus.leases import TOKEN_VARIABLE, Lease
from sweepflow.gpus.nodes import NODE_VARIABLE
from sweepflow.guard.assignment import Assignment
from sweepflow.store.records import Attempt


def own_variables(assignment: Assignment, attempt: Attempt, lease: Lease, resume: str) -> dict[str, str]:
    return {
        **_devices(assignment, lease),
        "SWEEPFLOW_JOB_ID": assignment.job.id,
        "SWEEPFLOW_JOB_DIR": str(assignment.store.folder(assignment.job.id).path),
        "SWEEPFLOW_ATTEMPT": str(attempt.number),
        "SWEEPFLOW_RESUME": resume,
        "SWEEPFLOW_PYTHON": sys.executable,
        TOKEN_VARIABLE: attempt.token,
        **({NODE_VARIABLE: attempt.node} if attempt.node else {}),
    }


def _devices(assignment: Assignment, lease: Lease) -> dict[str, str]:
    """A cluster's own choice stands."""
    if assignment.ticket:
        return {"CUDA_VISIBLE_DEVICES": assignment.inherited.get("CUDA_VISIBLE_DEVICES", "")}
    numbers = (gpu.index if gpu.device is None else gpu.device for gpu in lease.gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(map(str, numbers))}
