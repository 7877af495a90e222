"""The worker nodes of a home, as each announces itself in it."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Literal

from sweepflow.resources.nvml import Gpu
from sweepflow.store.files import locked, read_record, write_record
from sweepflow.store.grants import HEARTBEAT_SECONDS
from sweepflow.store.home import Home

NODE_VARIABLE = "SWEEPFLOW_NODE"
# The queue of Celery's that every worker serves, beside its own.
ANY_NODE = "default"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    gpus: tuple[Gpu, ...]
    kind: Literal["real", "virtual"]
    cpu_jobs: int
    # How long a job here may be cut off from the home before its guard kills it, in seconds.
    patience: float
    # A GPU's uuid -> why it is out of use, where no job of this home is the reason.
    taken: Mapping[str, str] = field(default_factory=dict)
    leaving: bool = False
    # As `Machine.trouble`.
    trouble: str = ""
    # As in `Capacity`. 0 from a worker of release 0.1.0, where they are not counted.
    cpus: float = 0
    memory: int = 0
    # A GPU's uuid -> the part of it that other homes have claimed.
    shared: Mapping[str, float] = field(default_factory=dict)


def this_node() -> str:
    """Return the worker's name, or "" anywhere but under a worker."""
    return os.environ.get(NODE_VARIABLE, "")


def celery_queue(node: str) -> str:
    return f"node.{node}"


@dataclass(frozen=True)
class NodeRegistry:
    home: Home

    def known(self) -> list[Node]:
        """Return every node that has ever joined, so that a job is not refused while its node restarts."""
        found = (read_record(file, Node) for file in sorted(self.home.nodes.glob("*.json")))
        return [node for node in found if node]

    def present(self) -> list[Node]:
        return [node for node in self.known() if self._is_present(node)]

    def node(self, name: str) -> Node | None:
        return read_record(self._file(name), Node)

    def join(self, node: Node) -> Node:
        """Number its GPUs among all nodes'. Each keeps its number, since records and reservations name it."""
        with locked(self.home.nodes / ".lock"):
            known = [gpu for each in self.known() for gpu in each.gpus]
            numbers = {gpu.device: gpu.index for gpu in known if gpu.node == node.name}
            fresh = count(max((gpu.index + 1 for gpu in known), default=0))
            gpus = tuple(
                Gpu(
                    index=numbers[gpu.index] if gpu.index in numbers else next(fresh),
                    uuid=gpu.uuid if node.kind == "real" else f"{node.name}-{gpu.uuid}",
                    name=gpu.name,
                    node=node.name,
                    device=gpu.index,
                    fault=gpu.fault,
                    memory=gpu.memory,
                )
                for gpu in node.gpus
            )
            self.announce(joined := replace(node, gpus=gpus))
        return joined

    def announce(self, node: Node) -> None:
        write_record(self._file(node.name), node, durable=False)

    def unavailable(self) -> dict[int, str]:
        reasons: dict[int, str] = {}
        for node in self.known():
            away = None if self._is_present(node) else f"its node {node.name} is away"
            reasons |= {gpu.index: why for gpu in node.gpus if (why := away or node.taken.get(gpu.uuid))}
        return reasons

    def shared_by_others(self) -> dict[int, float]:
        nodes = self.present()
        return {gpu.index: part for node in nodes for gpu in node.gpus if (part := node.shared.get(gpu.uuid))}

    def _is_present(self, node: Node) -> bool:
        if node.leaving:
            return False
        try:
            return time.time() - self._file(node.name).stat().st_mtime < min(HEARTBEAT_SECONDS, node.patience)
        except FileNotFoundError:
            return False

    def _file(self, name: str) -> Path:
        return self.home.nodes / f"{name}.json"
