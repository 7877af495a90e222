"""Finds the GPUs that `SWEEPFLOW_GPUS` gives us, and how many other jobs may run beside them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sweepflow.errors import UsageError
from sweepflow.resources import driver
from sweepflow.resources.capacity import Capacity, find_capacity, size_setting
from sweepflow.resources.driver import expects_driver, has_nvidia_card
from sweepflow.resources.nodes import Node, NodeRegistry, this_node
from sweepflow.resources.nvml import Gpu, fault_of, harmless_bytes
from sweepflow.resources.readings import Card, DriverReading
from sweepflow.store.files import read_record, write_record
from sweepflow.store.home import Home

_HOSTS_KEPT = 16

USUAL_COUNT = 8
VIRTUAL_BYTES = 80 * 10**9
# As `SWEEPFLOW_GPUS`: those that `sweepflow worker` announces on each node.
WORKERS = "workers"
# How many tasks copy the logs of their Slurm jobs at once. The others wait without a process.
SLURM_FOLLOWERS = 8


@dataclass(frozen=True)
class Inventory:
    # A card's place here is its number. One that has never answered has no uuid.
    cards: tuple[Card, ...] = ()
    # The host names under which they were seen: each container has its own.
    hosts: tuple[str, ...] = ()


def numbered(home: Home, listed: Sequence[Card], *, save: bool = True) -> tuple[Card, ...]:
    """Return the remembered cards and any new ones among `listed`, each at the place of its number."""
    file, known = find_inventory(home, listed)
    host = os.uname().nodename
    hosts = known.hosts if host in known.hosts else (*known.hosts, host)[-_HOSTS_KEPT:]
    inventory = Inventory(_merged(known.cards, listed), hosts)
    if save and listed and inventory != known:
        with suppress(OSError):
            write_record(file, inventory)
    return inventory.cards


def find_inventory(home: Home, listed: Sequence[Card] = ()) -> tuple[Path, Inventory]:
    """Return this machine's file and its content. A machine is known by its cards, or else by its name."""
    host = os.uname().nodename
    own = home.root / "gpus" / f"{host}.json"
    uuids = {card.uuid for card in listed if card.uuid}
    for file in sorted(own.parent.glob("*.json"), key=lambda file: (file != own, file)):
        known = read_record(file, Inventory) or Inventory()
        if any(card.uuid in uuids for card in known.cards) if uuids else host in known.hosts:
            return file, known
    return own, Inventory()


def _merged(known: Sequence[Card], listed: Sequence[Card]) -> tuple[Card, ...]:
    if not known:
        return tuple(map(_identity, listed))
    cards = list(known)
    present = {card.uuid for card in listed if card.uuid}
    for card in listed:
        if card.uuid:
            place = _place_of(card, cards, present)
            if place is None:
                cards.append(_identity(card))
            elif not card.fault:
                cards[place] = _identity(card)
    return tuple(cards)


def _place_of(card: Card, cards: Sequence[Card], present: set[str]) -> int | None:
    """Return the card's own place, or that of an absent card in the same slot, or of one never identified."""
    places = (
        *(place for place, each in enumerate(cards) if each.uuid == card.uuid),
        *(place for place, each in enumerate(cards) if each.uuid not in present and each.bus == card.bus),
        *(place for place, each in enumerate(cards) if not each.uuid),
    )
    return places[0] if places else None


def _identity(card: Card) -> Card:
    return replace(card, fault="", activity=None)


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
    # A sentence with the driver's own words, while it does not work. The GPUs are then those seen before.
    trouble: str = ""
    # Whether jobs get UUIDs in CUDA_VISIBLE_DEVICES, because a faulty card makes CUDA's numbers unsafe.
    by_uuid: bool = False
    # One for each node. Cores and memory are not counted on a node that has none.
    capacities: tuple[Capacity, ...] = ()

    def capacity(self, node: str = "") -> Capacity | None:
        return next((each for each in self.capacities if each.node == node), None)

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(gpu.index for gpu in self.gpus)

    @property
    def task_slots(self) -> int:
        """Return how many tasks may run: one for each running or staged job, and a few to spare."""
        gpus = max(len(self.gpus), USUAL_COUNT) if self.is_uncounted else len(self.gpus)
        return 2 * gpus + self.cpu_jobs + 4

    @property
    def is_uncounted(self) -> bool:
        """Return whether more GPUs than `gpus` may turn up once a driver works."""
        return bool(self.trouble) and (not self.gpus or self.kind == "workers")

    def notes(self) -> list[str]:
        """Return a sentence for a driver that does not work, and for each GPU that is lost."""
        if self.trouble and self.kind == "real":
            return [f"Jobs that need a GPU wait, and go on by themselves later: {self.trouble}."]
        faulty = [gpu for gpu in self.gpus if gpu.fault]
        lost = [f"GPU {gpu.index} ({gpu.name}, {gpu.uuid}) is {gpu.fault}." for gpu in faulty]
        return [f"Some workers' GPUs wait: {self.trouble}.", *lost] if self.trouble else lost

    def widest(self, without: Collection[int] = ()) -> int:
        """Return the most GPUs that one job can have."""
        return max(Counter(gpu.node for gpu in self.gpus if gpu.index not in without).values(), default=0)

    def describe(self) -> str:
        if self.kind == "workers":
            nodes = Counter(gpu.node for gpu in self.gpus)
            return (
                ", ".join(f"{many} on {node}" for node, many in nodes.items()) or "none until a worker joins"
            )
        if self.kind == "real":
            listed = (f"{gpu.index} ({gpu.name}{', lost' if gpu.fault else ''})" for gpu in self.gpus)
            return f"none for now, since {self.trouble}" if self.trouble else ", ".join(listed)
        only = ", for experiments that say `cpu_fallback`: none was found" * (self.kind == "fallback")
        return f"{len(self.gpus)} virtual{only}"


def gpu_setting() -> str:
    return (os.environ.get("SWEEPFLOW_GPUS") or "auto").lower().replace(" ", "")


def find_machine(setting: str | None = None, home: Home | None = None, *, remember: bool = True) -> Machine:
    """Return the machine as it is now. A driver that does not work is a `trouble`, and raises nothing.

    `remember` lets it note cards in the home that are seen for the first time.
    """
    setting = setting or gpu_setting()
    # Checked now, where a person sees the error, and not at a job's start.
    harmless_bytes()
    driver.timeout_seconds()
    if setting == WORKERS:
        return together(NodeRegistry(home or Home.current()).known())
    return replace(_own_machine(setting, home, remember), capacities=(find_capacity(),))


def _own_machine(setting: str, home: Home | None, remember: bool) -> Machine:
    if match := re.fullmatch(r"virtual:([1-9]\d{0,3})(?:x(.+))?", setting):
        memory = size_setting("SWEEPFLOW_GPUS", match[2], "virtual:8x24GB") if match[2] else VIRTUAL_BYTES
        return virtual_machine(int(match[1]), memory=memory)
    home = home or Home.current()
    if setting == "auto":
        found = _real_machine(None, home, remember)
        return found if found.gpus or found.trouble else virtual_machine(USUAL_COUNT, "fallback")
    if not re.fullmatch(r"\d+(,\d+)*,?", setting):
        raise UsageError(
            f"SWEEPFLOW_GPUS={setting} is not understood",
            "use auto, 0,1,2, virtual:8, virtual:8x24GB or workers",
        )
    return _real_machine({int(index) for index in setting.rstrip(",").split(",")}, home, remember)


def together(nodes: Sequence[Node]) -> Machine:
    gpus = sorted((gpu for node in nodes for gpu in node.gpus), key=lambda gpu: gpu.index)
    trouble = "; ".join(f"on {node.name}, {node.trouble}" for node in nodes if node.trouble)
    cpu_jobs = sum(node.cpu_jobs for node in nodes)
    return Machine(tuple(gpus), "workers", cpu_jobs, trouble=trouble, capacities=_capacities(nodes))


def machine_of(node: Node) -> Machine:
    return Machine(
        node.gpus,
        node.kind,
        node.cpu_jobs,
        node.name,
        node.patience,
        node.trouble,
        capacities=_capacities([node]),
    )


def _capacities(nodes: Sequence[Node]) -> tuple[Capacity, ...]:
    return tuple(Capacity(node.name, node.cpus, node.memory) for node in nodes if node.cpus and node.memory)


def own_part(machine: Machine, home: Home) -> Machine:
    """Return what a guard started by this process can lease."""
    if machine.kind != "workers":
        return machine
    if (node := NodeRegistry(home).node(this_node())) is None:
        raise UsageError(
            "this task is not on a node that has joined", "start workers with `sweepflow worker`"
        )
    return machine_of(node)


def granted_machine(devices: str) -> Machine:
    """Return the GPUs that a cluster has given a job, from its CUDA_VISIBLE_DEVICES: numbers or uuids."""
    names = [name for name in devices.split(",") if name]
    reading = driver.read_here()
    present = _gpus_of(reading.cards, reading)
    if found := tuple(gpu for gpu in present if str(gpu.index) in names or gpu.uuid in names):
        return Machine(found, "real", 1)
    return Machine(
        tuple(Gpu(int(name), f"granted-{name}") for name in names if name.isdecimal()), "virtual", 1
    )


def virtual_machine(
    count: int, kind: Literal["virtual", "fallback"] = "virtual", memory: int = VIRTUAL_BYTES
) -> Machine:
    """Return a machine of virtual GPUs, on which cores and memory are not counted."""
    gpus = tuple(Gpu(index, f"virtual-{index}", memory=memory) for index in range(count))
    return Machine(gpus, kind, _cpu_jobs())


def may_have_gpu(home: Home) -> bool:
    """Return whether CUDA could reach a device here, now or once the driver works again."""
    if has_nvidia_card() or find_inventory(home)[1].cards:
        return True
    reading = driver.read_here()
    return bool(reading.cards) or expects_driver(reading)


def _real_machine(wanted: set[int] | None, home: Home, remember: bool) -> Machine:
    """Return the machine's real GPUs: those numbered in `wanted`, or all. There may be none."""
    reading = driver.read()
    cards = numbered(home, reading.cards, save=remember)
    gpus = _gpus_of(cards, reading)
    was_named = wanted is not None and reading.missing == "module"
    trouble = ""
    if not reading.cards and (cards or was_named or expects_driver(reading)):
        trouble = f"the NVIDIA driver does not work ({reading.error or 'it lists no GPU'})"
    if wanted is None:
        return Machine(gpus, "real", _cpu_jobs(), trouble=trouble, by_uuid=reading.has_faulty_card)
    missing = wanted - {gpu.index for gpu in gpus}
    if missing and not trouble:
        have = ",".join(str(gpu.index) for gpu in gpus)
        raise UsageError(
            f"SWEEPFLOW_GPUS names GPU {min(missing)}, and this machine has {have or 'none'}",
            f"use {have or 'virtual:8'}",
        )
    known = {gpu.index: gpu for gpu in gpus}
    chosen = tuple(known.get(index) or _gpu(index, Card(), reading) for index in sorted(wanted))
    return Machine(chosen, "real", _cpu_jobs(), trouble=trouble, by_uuid=reading.has_faulty_card)


def _gpus_of(cards: Sequence[Card], reading: DriverReading) -> tuple[Gpu, ...]:
    """Return a GPU for each card, numbered by its place. One that is split by MIG is left out."""
    return tuple(_gpu(index, card, reading) for index, card in enumerate(cards) if not card.mig)


def _gpu(index: int, card: Card, reading: DriverReading) -> Gpu:
    uuid = card.uuid or f"unknown-{index}"
    return Gpu(index, uuid, card.name, fault=fault_of(reading, uuid), memory=card.memory)


def _cpu_jobs() -> int:
    setting = os.environ.get("SWEEPFLOW_CPU_JOBS")
    if not setting:
        return min(max(os.cpu_count() or 1, 4), 16)
    if not setting.isdecimal() or int(setting) < 1:
        raise UsageError(f"SWEEPFLOW_CPU_JOBS={setting} is not a count", "use a whole number from 1 up")
    return int(setting)
