"""Walks and orders a graph, without recursion: chains can be thousands deep."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


def topological_order(before: Mapping[T, Collection[T]], any_of: Container[T] = ()) -> list[T]:
    """Return each node after all that are `before` it, breadth first and otherwise in the mapping's order.

    A node in `any_of` waits for just one of them. Nodes in or behind a cycle are left out. `graphlib` offers
    neither.
    """
    followers = defaultdict(list)
    for node, others in before.items():
        for other in others:
            followers[other].append(node)
    waiting = {node: 1 if node in any_of else len(others) for node, others in before.items()}
    order = [node for node, count in waiting.items() if not count]
    for node in order:
        for follower in followers.get(node, ()):
            waiting[follower] -= 1
            if not waiting[follower]:
                order.append(follower)
    return order


def reach(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    """Return `start`, and all that repeated steps lead to from there."""
    found = set(start)
    frontier = list(found)
    while frontier:
        fresh = set(step(frontier.pop())) - found
        found |= fresh
        frontier += fresh
    return found
