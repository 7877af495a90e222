"""Whether some requests can be met at the same time on an empty machine, and if not, the numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweepflow.plan import Resources
from sweepflow.resources.inventory import Machine
from sweepflow.util.words import count, size

_ROUNDING = 1e-6


class _Node(NamedTuple):
    """What is left of one node. None is not counted."""

    # Each card's bytes and its free part, the smallest first.
    cards: tuple[tuple[int, float], ...]
    cpus: float | None
    memory: int | None


def shortage(requests: Sequence[Resources], machine: Machine) -> str | None:
    """Return what is too scarce for all these at once, as "needs 9 GPUs, and ...", or None."""
    nodes = _nodes(machine)
    if not nodes or _fit(sorted(requests, key=lambda each: (each.is_shared, -each.gpus)), nodes):
        return None
    if len(nodes) > 1 and len(requests) > 1:
        return f"needs {' + '.join(map(in_words, requests))} at once, and the nodes have {_listed(nodes)}"
    whole = "the largest node" if machine.kind == "workers" else "the machine"
    gpus = sum(each.share or (0 if each.is_shared else each.gpus) for each in requests)
    cpus, memory = sum(each.cpus for each in requests), sum(each.memory for each in requests)
    if gpus > (most := max(len(node.cards) for node in nodes)):
        return f"needs {_many(gpus, 'GPU')}, and {whole} has {most}"
    if cpus > (cores := max(cpus if node.cpus is None else node.cpus for node in nodes)):
        return f"needs {_many(cpus, 'core')}, and {whole} has {cores:g} (SWEEPFLOW_CPUS overrides that)"
    if memory > (room := max(memory if node.memory is None else node.memory for node in nodes)):
        return (
            f"needs {size(memory)} of memory, and {whole} has {size(room)} (SWEEPFLOW_MEMORY overrides that)"
        )
    have = "the nodes have" if len(nodes) > 1 else f"{whole} has"
    return f"needs {' + '.join(map(in_words, requests))}, and {have} {_listed(nodes)}"


def in_words(asked: Resources) -> str:
    """Return a request in words, such as "0.25 of a GPU with 4 cores"."""
    if asked.is_shared:
        gpus = f"{asked.share:.3g} of a GPU" if asked.share else f"{size(asked.gpu_memory)} on a GPU"
    else:
        gpus = count(asked.gpus, "GPU") + (f" of {size(asked.gpu_memory)}" if asked.gpu_memory else "")
    return _with_host(gpus if asked.gpus else "no GPU", asked.cpus, asked.memory)


def host_in_words(cpus: float | None, memory: int | None) -> str:
    """Return cores and bytes as "4 cores and 8.0 GB of memory", without those that are not counted."""
    parts = (_many(cpus, "core") if cpus else "", f"{size(memory)} of memory" if memory else "")
    return " and ".join(filter(None, parts))


def _with_host(gpus: str, cpus: float | None, memory: int | None) -> str:
    return f"{gpus} with {host_in_words(cpus, memory)}" if cpus or memory else gpus


def _many(number: float, noun: str) -> str:
    return count(int(number), noun) if number == int(number) else f"{number:.4g} {noun}s"


def _listed(nodes: Sequence[_Node]) -> str:
    def described(node: _Node) -> str:
        cards = Counter(card for card, _ in node.cards)
        kinds = (count(many, "GPU") + (f" of {size(card)}" if card else "") for card, many in cards.items())
        return _with_host(" and ".join(kinds) or "no GPU", node.cpus, node.memory)

    return "; ".join(
        f"{many} × {text}" if many > 1 else text for text, many in Counter(map(described, nodes)).items()
    )


def _nodes(machine: Machine) -> tuple[_Node, ...]:
    def node(name: str) -> _Node:
        own = (gpu for gpu in machine.gpus if gpu.node == name or machine.kind != "workers")
        cards, capacity = tuple(sorted((gpu.memory, 1.0) for gpu in own)), machine.capacity(name)
        return _Node(cards, capacity.cpus, capacity.memory) if capacity else _Node(cards, None, None)

    if machine.kind != "workers":
        return (node(machine.node),)
    names = (*(gpu.node for gpu in machine.gpus), *(each.node for each in machine.capacities))
    return tuple(map(node, dict.fromkeys(names)))


def _fit(requests: Sequence[Resources], nodes: tuple[_Node, ...]) -> bool:
    """Try every placement that differs. The requests are few: one job, and its services."""
    return not requests or any(
        _fit(requests[1:], (*nodes[:place], left, *nodes[place + 1 :]))
        for node, place in {node: place for place, node in enumerate(nodes)}.items()
        for left in _after(requests[0], node)
    )


def _after(asked: Resources, node: _Node) -> Iterator[_Node]:
    """Yield what is left of the node after each way of meeting the request there."""
    cpus = None if node.cpus is None else node.cpus - asked.cpus
    memory = None if node.memory is None else node.memory - asked.memory
    if min(cpus or 0, memory or 0) < -_ROUNDING:
        return
    cards = node.cards
    usable = [n for n, (card, free) in enumerate(cards) if asked.share_on(card) <= free + _ROUNDING]
    if asked.is_shared:
        for (card, free), n in {cards[n]: n for n in usable}.items():
            yield _Node((*cards[:n], (card, free - asked.share_on(card)), *cards[n + 1 :]), cpus, memory)
        return
    # Those that ask for no size may take any cards, so the smallest that will do are the best choice.
    if len(taken := usable[: asked.gpus]) == asked.gpus:
        yield _Node(tuple(each for n, each in enumerate(cards) if n not in taken), cpus, memory)
