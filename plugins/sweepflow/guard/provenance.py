"""What ran, where, and from which code: enough to account for a result a year later."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sweepflow.gpus.nvml import Gpu, usage


@dataclass(frozen=True)
class Provenance:
    job: str
    attempt: int
    run_id: str
    command: str
    cwd: str
    started: float
    sweepflow: str
    host: str
    axes: Mapping[str, object] = field(default_factory=dict)
    # The declared variables as they expanded, and those filled from secrets with each secret's name.
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    # The file beside this one that holds the uncommitted changes.
    git_diff: str | None = None
    gpus: tuple[Gpu, ...] = ()
    ended: float | None = None
    peak_gpu_memory_bytes: int | None = None
    mean_gpu_percent: float | None = None


class Meter:
    """Samples the leased GPUs. Virtual ones give no samples, and count as idle."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus
        self._total, self._samples = 0, 0
        self.peak_bytes: int | None = None

    def sample(self) -> bool:
        """Whether any of them is busy."""
        found = [each for gpu in self._gpus if (each := usage(gpu))]
        for each in found:
            self.peak_bytes = max(self.peak_bytes or 0, each.memory_bytes)
            self._total += each.percent
            self._samples += 1
        return any(each.percent > 0 for each in found)

    @property
    def mean_percent(self) -> float | None:
        return round(self._total / self._samples, 1) if self._samples else None
