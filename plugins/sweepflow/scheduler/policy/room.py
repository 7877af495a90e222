"""What is free on the machine, and where a job fits in it.

Sets of GPUs are bit masks, and amounts are whole numbers, so that taking and giving back is quick and exact.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sweepflow.plan import Allocation, Resources

# One GPU, and one core.
UNIT = 10**9
# Shares that add up to one but for rounding still fit.
_FULL = UNIT + UNIT // 10**6
# The load of a job that has a GPU to itself: no share is small enough to join it.
_EXCLUSIVE = 2 * UNIT


def mask_of(gpus: Iterable[int]) -> int:
    return sum(1 << gpu for gpu in set(gpus))


def load_of(share: float) -> int:
    """Return what a share puts on its GPU. 0 and 1 are all of it."""
    return max(1, round(share * UNIT)) if 0 < share < 1 else _EXCLUSIVE


class Count(NamedTuple):
    """A job's part of something that is counted: cores, memory, or the places under a limit."""

    # The kind, a space, and whose it is.
    name: str
    amount: int
    limit: int

    @property
    def kind(self) -> str:
        return self.name.partition(" ")[0]


@dataclass(frozen=True, slots=True)
class Placement:
    """All that a job occupies."""

    allocation: Allocation
    gpus: tuple[int, ...]
    mask: int
    # On each of those GPUs.
    load: int
    counts: tuple[Count, ...]

    @property
    def held(self) -> int:
        """Return how much GPU it is, in `UNIT`s."""
        return min(self.load, UNIT) * len(self.gpus)


@dataclass(frozen=True, slots=True)
class Site:
    """A node, as jobs of one shape see it."""

    node: str
    mask: int
    counts: tuple[Count, ...]
    # By the GPUs on offer.
    placements: dict[int, Placement] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Shape:
    """What jobs have in common that fit in the same places."""

    resources: Resources
    width: int
    sites: tuple[Site, ...]
    # The GPUs that are large enough, on nodes that are, each with the part that the job takes of it.
    parts: Mapping[int, float]
    # For each GPU that it would share: the most that others may have there.
    beside: Mapping[int, int]
    # Those that it may use for now, those that it takes first, and all of them in the order of taking.
    usable: int
    own: int
    preferred: Sequence[int]

    def at(self, site: Site, offered: int) -> Placement:
        """Return the job's placement on the best of the GPUs on offer."""
        placement = site.placements.get(offered)
        if placement is None:
            gpus = tuple(sorted([gpu for gpu in self.preferred if offered >> gpu & 1][: self.width]))
            share = self.parts[gpus[0]] if gpus and gpus[0] in self.beside else 0.0
            allocation = Allocation(gpus, site.node, share)
            placement = Placement(allocation, gpus, mask_of(gpus), load_of(share), site.counts)
            site.placements[offered] = placement
        return placement


def most_beside(share: float) -> int:
    return _FULL - load_of(share)


@dataclass(slots=True)
class Room:
    # The GPUs with nothing on them.
    free: int
    loads: dict[int, int]
    used: defaultdict[str, int]

    def copy(self) -> "Room":
        return Room(self.free, self.loads.copy(), self.used.copy())

    def take(self, placement: Placement) -> None:
        self.free &= ~placement.mask
        for gpu in placement.gpus:
            self.loads[gpu] += placement.load
        for name, amount, _ in placement.counts:
            self.used[name] += amount

    def give(self, placement: Placement) -> None:
        loads = self.loads
        for gpu in placement.gpus:
            loads[gpu] -= placement.load
            if not loads[gpu]:
                self.free |= 1 << gpu
        for name, amount, _ in placement.counts:
            self.used[name] -= amount

    def open_to(self, shape: Shape) -> int:
        """Return the GPUs that have room for the shape, whether it may use them or not."""
        return self.free | mask_of(gpu for gpu, most in shape.beside.items() if self.loads[gpu] <= most)

    def place(
        self, shape: Shape, usable: int, avoided: Container[str] = (), node: str = ""
    ) -> Placement | None:
        """Return where the job would go on the usable GPUs, outside the avoided nodes.

        The best node is `node`, then one with its own GPUs, then the fullest, which leaves room for wide
        jobs. Jobs without GPUs spread out.
        """
        if len(shape.sites) == 1 and not avoided:
            return self._place_at(shape, shape.sites[0], usable)

        def cost(pair: tuple[Site, Placement]) -> tuple[int, ...]:
            site, placement = pair
            load = sum(self.loads[gpu] for gpu in placement.gpus)
            crowd = (
                (self.free & usable & site.mask).bit_count() if shape.width else self.used[jobs_on(site.node)]
            )
            return site.node != node, not placement.mask & shape.own, -load, crowd

        sites = (site for site in shape.sites if site.node not in avoided)
        found = [(site, each) for site in sites if (each := self._place_at(shape, site, usable))]
        return min(found, key=cost)[1] if found else None

    def place_all(
        self,
        shapes: Sequence[Shape],
        *,
        opened: int = 0,
        closed: int = 0,
        avoided: Container[str] = (),
        nodes: Sequence[str] = (),
    ) -> list[Placement] | None:
        """Return where these jobs would go together, with some GPUs opened or closed to them."""
        room = self.copy() if len(shapes) > 1 else self
        placements: list[Placement] = []
        for index, shape in enumerate(shapes):
            if placements:
                room.take(placements[-1])
            usable = (shape.usable | opened) & ~closed
            placement = room.place(shape, usable, avoided, nodes[index] if nodes else "")
            if placement is None:
                return None
            placements.append(placement)
        return placements

    def _place_at(self, shape: Shape, site: Site, usable: int) -> Placement | None:
        usable &= site.mask
        offered = self.free & usable
        if shape.beside:
            offered = (shape.own and self._best_fit(shape, usable & shape.own)) or self._best_fit(
                shape, usable
            )
        if offered.bit_count() < shape.width:
            return None
        used = self.used
        for name, amount, limit in site.counts:
            if used[name] + amount > limit:
                return None
        return site.placements.get(offered) or shape.at(site, offered)

    def _best_fit(self, shape: Shape, usable: int) -> int:
        """Return the shared GPU that the share fills best, or else the free ones."""
        loads, best, least = self.loads, self.free & usable, _FULL
        for gpu, most in shape.beside.items():
            if 0 < (load := loads[gpu]) <= most and most - load < least and usable >> gpu & 1:
                best = 1 << gpu
                least = most - load
        return best


def jobs_on(node: str) -> str:
    """Return the name under which a node's jobs without GPUs are counted."""
    return f"node_jobs {node}"
