"""Which GPUs `SWEEPFLOW_GPUS` gives us, and how many other jobs may run beside them."""

import os
import re
from dataclasses import dataclass
from typing import Literal

from sweepflow.errors import UsageError
from sweepflow.gpus.nvml import Gpu, real_gpus

USUAL_COUNT = 8
# As `SWEEPFLOW_GPUS`: those that `sweepflow worker` announces on each node.
WORKERS = "workers"
# How many tasks copy the logs of their Slurm jobs at once. The others wait without a process.
SLURM_FOLLOWERS = 8


@dataclass(frozen=True, slots=True)
class Machine:
    gpus: tuple[Gpu, ...]
    # `fallback`: none was found, and these virtual ones serve only plans that say `cpu_fallback`.
    kind: Literal["real", "virtual", "fallback"]
    cpu_jobs: int

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(gpu.index for gpu in self.gpus)

    @property
    def task_slots(self) -> int:
        """A task for each running job, each staged one, and a few that have nothing to run."""
        return 2 * len(self.gpus) + self.cpu_jobs + 4

    def describe(self) -> str:
        if self.kind == "real":
            return ", ".join(f"{gpu.index} ({gpu.name})" for gpu in self.gpus)
        only = ", for experiments that say `cpu_fallback`: none was found" * (self.kind == "fallback")
        return f"{len(self.gpus)} virtual{only}"


def gpu_setting() -> str:
    return (os.environ.get("SWEEPFLOW_GPUS") or "auto").lower().replace(" ", "")


def find_machine(setting: str | None = None) -> Machine:
    setting = setting or gpu_setting()
    if match := re.fullmatch(r"virtual:([1-9]\d{0,3})", setting):
        return virtual_machine(int(match[1]))
    if setting == "auto":
        found = real_gpus()
        return Machine(found, "real", _cpu_jobs()) if found else virtual_machine(USUAL_COUNT, "fallback")
    if not re.fullmatch(r"\d+(,\d+)*,?", setting):
        raise UsageError(f"SWEEPFLOW_GPUS={setting} is not understood", "use auto, 0,1,2 or virtual:8")
    wanted, present = {int(index) for index in setting.rstrip(",").split(",")}, real_gpus()
    if missing := wanted - {gpu.index for gpu in present}:
        have = ",".join(str(gpu.index) for gpu in present)
        raise UsageError(
            f"SWEEPFLOW_GPUS names GPU {min(missing)}, and this machine has {have or 'none'}",
            f"use {have or 'virtual:8'}",
        )
    return Machine(tuple(gpu for gpu in present if gpu.index in wanted), "real", _cpu_jobs())


def virtual_machine(count: int, kind: Literal["virtual", "fallback"] = "virtual") -> Machine:
    return Machine(tuple(Gpu(index, f"virtual-{index}") for index in range(count)), kind, _cpu_jobs())


def _cpu_jobs() -> int:
    setting = os.environ.get("SWEEPFLOW_CPU_JOBS")
    if not setting:
        return min(max(os.cpu_count() or 1, 4), 16)
    if not setting.isdecimal() or int(setting) < 1:
        raise UsageError(f"SWEEPFLOW_CPU_JOBS={setting} is not a count", "use a whole number from 1 up")
    return int(setting)
