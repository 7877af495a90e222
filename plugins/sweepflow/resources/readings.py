"""What the NVIDIA driver says at one moment."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class GpuProcess:
    # It may belong to another pid namespace, so it is never signalled.
    pid: int
    # None where the driver does not know it, as on WSL2.
    memory_bytes: int | None = None
    computes: bool = False
    draws: bool = False


@dataclass(frozen=True, slots=True)
class Activity:
    used_bytes: int = 0
    # 0 where the driver gives no figures for memory.
    total_bytes: int = 0
    percent: int = 0
    has_display: bool = False
    processes: tuple[GpuProcess, ...] = ()


@dataclass(frozen=True, slots=True)
class Card:
    # Both are empty where the driver counts a card and no longer says which it is.
    uuid: str = ""
    bus: str = ""
    name: str = "GPU"
    mig: bool = False
    # In bytes. 0 where the driver gives no figures.
    memory: int = 0
    # The driver's words, if the card does not work.
    fault: str = ""
    # Only for the cards that were asked about.
    activity: Activity | None = None


@dataclass(frozen=True, slots=True)
class DriverReading:
    # In bus order, which need not be NVML's own.
    cards: tuple[Card, ...] = ()
    # The driver's words, if it gave no list of cards.
    error: str = ""
    # The part of the driver that is not there, which is normal on a machine with no GPU.
    missing: Literal["", "library", "module"] = ""

    def card(self, uuid: str) -> Card | None:
        return next((card for card in self.cards if card.uuid == uuid), None)

    @property
    def has_faulty_card(self) -> bool:
        return any(card.fault for card in self.cards)
