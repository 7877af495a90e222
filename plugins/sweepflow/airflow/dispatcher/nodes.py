"""The node of each job that may start: that of its GPUs, or for a job with none the least busy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sweepflow.campaign.board import Board
from sweepflow.gpus.nodes import Node
from sweepflow.store.grants import Grant


def on_nodes(
    granted: Mapping[str, Grant], before: Mapping[str, Grant], boards: Sequence[Board], nodes: Sequence[Node]
) -> dict[str, Grant]:
    """A job stays with the node that it was given `before`, since its task may be on the way there."""
    owners = {gpu.index: node.name for node in nodes for gpu in node.gpus}
    room = Counter({node.name: node.cpu_jobs for node in nodes})
    running = (attempt for board in boards for attempt in board.running.values())
    room.subtract(attempt.node for attempt in running if not attempt.gpus and attempt.node in room)
    placed = {}
    for key, grant in sorted(granted.items(), key=lambda pair: pair[0] not in before):
        if grant.gpus:
            node = owners.get(grant.gpus[0])
        else:
            earlier = before[key].node if key in before else None
            node = earlier if earlier in room else max(room, key=room.__getitem__, default=None)
            room.subtract([node] if node else [])
        if node:
            placed[key] = replace(grant, node=node)
    return placed
