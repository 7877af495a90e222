"""Run the jobs of jobs.json on a HyperQueue server and worker. Argument: the number of GPUs.

To be started in new network and UTS namespaces, since the server can only listen on every interface.
"""

import fcntl
import json
import socket
import struct
import sys
from pathlib import Path
from typing import Any

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from hyperqueue.ffi.protocol import ResourceRequest

# The worker on PyPI has no resource but cores, and every task must ask for some. So a GPU is several
# cores, and a job without GPUs takes one of a few spare ones, which never add up to another GPU.
CORES_PER_GPU = 4
SPARE_CORES = CORES_PER_GPU - 1

SIOCGIFFLAGS = 0x8913
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def set_up_loopback() -> None:
    if any(_is_up(name) for _, name in socket.if_nameindex()):
        sys.exit("this is not a new network namespace, and HyperQueue would listen on every interface")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # The worker and the client reach the server by the host's name.
    socket.sethostname("localhost")


def _is_up(interface: str) -> bool:
    with socket.socket() as control:
        answer = fcntl.ioctl(control, SIOCGIFFLAGS, struct.pack("16s24x", interface.encode()))
    return bool(struct.unpack("16sH22x", answer)[1] & IFF_UP)


def task_graph(jobs: list[dict[str, Any]], cores_per_gpu: int) -> Any:
    graph = Job()
    tasks: dict[str, Any] = {}
    for job in jobs:
        tasks[job["id"]] = graph.program(
            ["bash", "-c", job["command"]],
            deps=[tasks[dep] for dep in job["deps"]],
            priority=job["weight"],
            resources=ResourceRequest(cpus=job["gpus"] * cores_per_gpu or 1),
            stdout=None,
            stderr=None,
        )
    return graph


def main() -> None:
    set_up_loopback()
    jobs = json.loads(Path("jobs.json").read_text())
    per_gpu, spare = CORES_PER_GPU, SPARE_CORES
    if any(job["gpus"] % 1 for job in jobs):
        # A GPU is then one core, since HyperQueue takes a fraction from a single one.
        per_gpu, spare = 1, 0
        # On the plan with shares, a priority for each job makes the server of 0.26.2 panic.
        jobs = [job | {"weight": 0} for job in jobs]
    worker = WorkerConfig(cores=int(sys.argv[1]) * per_gpu + spare)
    server = Path("server").resolve()
    server.mkdir()
    with LocalCluster(str(server), worker) as cluster:
        client = cluster.client()
        client.wait_for_jobs([client.submit(task_graph(jobs, per_gpu))])


if __name__ == "__main__":
    main()
