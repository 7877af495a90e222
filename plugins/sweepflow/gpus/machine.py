"""Which GPUs `SWEEPFLOW_GPUS` gives us, and how many other jobs may run beside them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from sweepflow.errors import UsageError
from sweepflow.gpus.nodes import Node, Roster, this_node
from sweepflow.gpus.nvml import Gpu, harmless_bytes, real_gpus
from sweepflow.store.home import Home

USUAL_COUNT = 8
# As `SWEEPFLOW_GPUS`: those that `sweepflow worker` announces on each node.
WORKERS = "workers"
# How many tasks copy the logs of their Slurm jobs at once. The others wait without a process.
SLURM_FOLLOWERS = 8


@dataclass(frozen=True, slots=True)
class Machine:
    gpus: tuple[Gpu, ...]
    # `fallback`: none was found, and these virtual ones serve only plans that say `cpu_fallback`.
    # `workers`: those of all nodes together.
    kind: Literal["real", "virtual", "fallback", "workers"]
    cpu_jobs: int
    # Set on one worker's own part.
    node: str = ""
    patience: float = 0.0

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(gpu.index for gpu in self.gpus)

    @property
    def task_slots(self) -> int:
        """A task for each running job, each staged one, and a few that have nothing to run."""
        return 2 * len(self.gpus) + self.cpu_jobs + 4

    def widest(self, without: Collection[int] = ()) -> int:
        """The most GPUs that one job can have."""
        return max(Counter(gpu.node for gpu in self.gpus if gpu.index not in without).values(), default=0)

    def describe(self) -> str:
        if self.kind == "workers":
            nodes = Counter(gpu.node for gpu in self.gpus)
            return (
                ", ".join(f"{many} on {node}" for node, many in nodes.items()) or "none until a worker joins"
            )
        if self.kind == "real":
            return ", ".join(f"{gpu.index} ({gpu.name})" for gpu in self.gpus)
        only = ", for experiments that say `cpu_fallback`: none was found" * (self.kind == "fallback")
        return f"{len(self.gpus)} virtual{only}"


def gpu_setting() -> str:
    return (os.environ.get("SWEEPFLOW_GPUS") or "auto").lower().replace(" ", "")


def find_machine(setting: str | None = None, home: Home | None = None) -> Machine:
    setting = setting or gpu_setting()
    # Checked now, where a person sees the error, and not at a job's start.
    harmless_bytes()
    if match := re.fullmatch(r"virtual:([1-9]\d{0,3})", setting):
        return virtual_machine(int(match[1]))
    if setting == WORKERS:
        return together(Roster(home or Home.current()).known())
    if setting == "auto":
        found = real_gpus()
        return Machine(found, "real", _cpu_jobs()) if found else virtual_machine(USUAL_COUNT, "fallback")
    if not re.fullmatch(r"\d+(,\d+)*,?", setting):
        raise UsageError(
            f"SWEEPFLOW_GPUS={setting} is not understood", "use auto, 0,1,2, virtual:8 or workers"
        )
    wanted, present = {int(index) for index in setting.rstrip(",").split(",")}, real_gpus()
    if missing := wanted - {gpu.index for gpu in present}:
        have = ",".join(str(gpu.index) for gpu in present)
        raise UsageError(
            f"SWEEPFLOW_GPUS names GPU {min(missing)}, and this machine has {have or 'none'}",
            f"use {have or 'virtual:8'}",
        )
    return Machine(tuple(gpu for gpu in present if gpu.index in wanted), "real", _cpu_jobs())


def together(nodes: Sequence[Node]) -> Machine:
    gpus = sorted((gpu for node in nodes for gpu in node.gpus), key=lambda gpu: gpu.index)
    return Machine(tuple(gpus), "workers", sum(node.cpu_jobs for node in nodes))


def machine_of(node: Node) -> Machine:
    return Machine(node.gpus, node.kind, node.cpu_jobs, node.name, node.patience)


def own_part(machine: Machine, home: Home) -> Machine:
    """What a guard started by this process can lease."""
    if machine.kind != "workers":
        return machine
    if (node := Roster(home).node(this_node())) is None:
        raise UsageError(
            "this task is not on a node that has joined", "start workers with `sweepflow worker`"
        )
    return machine_of(node)


def granted_machine(devices: str) -> Machine:
    """The GPUs that a cluster has given a job, from its CUDA_VISIBLE_DEVICES: numbers or uuids."""
    names, present = [name for name in devices.split(",") if name], real_gpus()
    if found := tuple(gpu for gpu in present if str(gpu.index) in names or gpu.uuid in names):
        return Machine(found, "real", 1)
    return Machine(
        tuple(Gpu(int(name), f"granted-{name}") for name in names if name.isdecimal()), "virtual", 1
    )


def virtual_machine(count: int, kind: Literal["virtual", "fallback"] = "virtual") -> Machine:
    return Machine(tuple(Gpu(index, f"virtual-{index}") for index in range(count)), kind, _cpu_jobs())


def _cpu_jobs() -> int:
    setting = os.environ.get("SWEEPFLOW_CPU_JOBS")
    if not setting:
        return min(max(os.cpu_count() or 1, 4), 16)
    if not setting.isdecimal() or int(setting) < 1:
        raise UsageError(f"SWEEPFLOW_CPU_JOBS={setting} is not a count", "use a whole number from 1 up")
    return int(setting)
