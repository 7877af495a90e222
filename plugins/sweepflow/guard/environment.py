"""A job's environment: what it inherits, and the variables that tell it where and how to run."""

import math
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sweepflow.errors import SweepflowError
from sweepflow.guard.assignment import Assignment
from sweepflow.guard.frameworks import SHARE_VARIABLE
from sweepflow.plan import Job
from sweepflow.resources.inventory import Machine, may_have_gpu
from sweepflow.resources.leases import TOKEN_VARIABLE, Lease
from sweepflow.resources.nodes import NODE_VARIABLE
from sweepflow.store.home import Home
from sweepflow.store.paths import expand
from sweepflow.store.records import Attempt

# Marks every process of the embedded Airflow. A job that carried it would be ended with Airflow.
SERVICE_VARIABLE = "SWEEPFLOW_SERVICE"
# Names the socket of the server that forks guards.
SERVER_VARIABLE = "SWEEPFLOW_GUARDS"

_AIRFLOWS = ("AIRFLOW_", "_AIRFLOW")

# Below the ports that Linux gives to outgoing connections: a launcher binds its own only seconds later.
PORTS = range(20_000, 29_400)
_LOOPBACK = "127.0.0.1"
_TORCHRUN_GRACE = 30.0
# Open until the guard ends.
_claims: list[object] = []


def inheritable(env: Mapping[str, str], secrets: Collection[str] = ()) -> dict[str, str]:
    """Return the environment without Airflow's variables and the named secrets."""
    return {
        name: value
        for name, value in env.items()
        if not name.startswith(_AIRFLOWS)
        and name not in (SERVICE_VARIABLE, SERVER_VARIABLE, SHARE_VARIABLE, *secrets)
    }


def own_variables(assignment: Assignment, attempt: Attempt, lease: Lease, resume: str) -> dict[str, str]:
    """Return the `SWEEPFLOW_*` and CUDA variables of an attempt."""
    return {
        **_devices(assignment, lease),
        "SWEEPFLOW_JOB_ID": assignment.job.id,
        "SWEEPFLOW_JOB_DIR": str(assignment.folder.path),
        "SWEEPFLOW_ATTEMPT": str(attempt.number),
        "SWEEPFLOW_RESUME": resume,
        "SWEEPFLOW_PYTHON": sys.executable,
        TOKEN_VARIABLE: attempt.token,
        **({NODE_VARIABLE: attempt.node} if attempt.node else {}),
    }


def _devices(assignment: Assignment, lease: Lease) -> dict[str, str]:
    """Return the CUDA variables. Under Slurm, keep the allocation's."""
    if assignment.ticket:
        return {"CUDA_VISIBLE_DEVICES": assignment.inherited.get("CUDA_VISIBLE_DEVICES", "")}
    return cuda_variables(assignment.machine, assignment.store.home, lease, assignment.job.launcher)


def cuda_variables(machine: Machine, home: Home, lease: Lease, launcher: str | None = None) -> dict[str, str]:
    """Return the variables that confine a process to its lease. A virtual GPU reaches no real one."""
    if machine.kind == "real" or not lease.gpus:
        visible = ",".join(lease.cuda_names)
    elif may_have_gpu(home):
        # DeepSpeed's launcher takes an empty value for none given, and hands its ranks the real devices.
        visible = "-1" if launcher == "deepspeed" else ""
    else:
        visible = ",".join(str(gpu.index if gpu.device is None else gpu.device) for gpu in lease.gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}


def rendezvous(job: Job, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which a job's ranks find each other.

    A job on several GPUs gets a port too, since it may call a launcher itself, or use Lightning.
    """
    if not job.launcher and job.gpus * job.nodes < 2:
        return {}
    port = str(claim_port())
    found = {"MASTER_PORT": port, "PET_MASTER_PORT": port}
    if job.nodes > 1:
        found["MASTER_ADDR"] = os.uname().nodename
    elif job.launcher:
        interfaces = {
            name: inherited.get(name, "lo") for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
        }
        found |= {"MASTER_ADDR": _LOOPBACK, **interfaces}
    return found


def launcher_grace(job: Job) -> dict[str, str]:
    """Return what makes torchrun wait for `grace` if another, such as Slurm, sends it a signal."""
    if job.grace <= _TORCHRUN_GRACE:
        return {}
    return {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(math.ceil(job.grace))}


def service_address(assignment: Assignment) -> tuple[str, int]:
    """Return the host and a free port for a service. Its users may be on other nodes only with workers."""
    return os.uname().nodename if assignment.machine.node else _LOOPBACK, claim_port()


def claim_port() -> int:
    """Return a port that is free now, and claim it against other jobs.

    Only one process on a machine can bind an abstract name.
    """
    import socket

    first = int.from_bytes(os.urandom(2)) % len(PORTS)
    for offset in range(len(PORTS)):
        port = PORTS[(first + offset) % len(PORTS)]
        claim = socket.socket(socket.AF_UNIX)
        with suppress(OSError), socket.socket() as trial:
            claim.bind(f"\0sweepflow-port-{port}")
            trial.bind(("", port))
            _claims.append(claim)
            return port
        claim.close()
    raise SweepflowError(f"no port from {PORTS[0]} to {PORTS[-1]} is free for the job")


def on_its_lease(job: Job, env: Mapping[str, str], say: Callable[[str], None]) -> Job:
    """Return the job, with `--gpu_ids all` if accelerate's config would leave the leased GPUs.

    `accelerate config` saves GPU numbers for all of a user's runs, and only this machine knows of them.
    """
    if job.launcher != "accelerate":
        return job
    cache = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME', '~/.cache')}/huggingface"
    file = Path(expand(cache.replace("$", "$$"), env), "accelerate/default_config.yaml")
    with suppress(OSError):
        if re.search(rb"""(?m)^[^#\n]*\bgpu_ids"?:[ \t]*['"]?\d""", file.read_bytes()):
            say(f"'gpu_ids' in {file} would leave the leased GPUs, and is overridden")
            fitted = " --main_process_port "
            return replace(job, command=job.command.replace(fitted, f" --gpu_ids all{fitted}"))
    return job


def tracking(job: Job, first_token: str) -> dict[str, str]:
    """Return the variables for a tracking tool.

    The folder's first attempt names the run, so a retry continues it and a redo starts another.
    """
    resuming = {"WANDB_RUN_ID": first_token, "WANDB_RESUME": "allow"} if "WANDB_NAME" in job.tracking else {}
    return {**job.tracking, **resuming}
