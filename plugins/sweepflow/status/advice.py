"""What to ask for, going by the most that an entry's jobs were measured to use."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from sweepflow.guard import causes
from sweepflow.plan import Job
from sweepflow.store.records import Attempt, Record

_GB = 10**9
_HEADROOM = 1.25
# A smaller request is worth naming if it is at most this part of the present one.
_WORTH_IT = 0.5
# Jobs that keep a GPU busier than this gain nothing from sharing one.
_BUSY_PERCENT = 50
# A job that takes this much memory should say so, or several start together.
_MUCH_MEMORY = 32 * _GB

_Measured = Sequence[tuple[Job, Attempt]]


@dataclass(frozen=True)
class Advice:
    """One suggestion, as `--json` gives it. The field names are public."""

    entry: str
    # The key to set, and its value in bytes.
    key: str
    bytes: int
    text: str


def advice_on(jobs: Iterable[Job], record: Callable[[str], Record]) -> list[Advice]:
    """Return what each entry should ask for, where its done jobs show that another request suits it."""
    entries: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        entries[job.name].append(job)
    return [advice for entry, own in entries.items() for advice in _of_entry(entry, own, record)]


def _of_entry(entry: str, jobs: Sequence[Job], record: Callable[[str], Record]) -> Iterator[Advice]:
    tried = [
        (job, each) for job in jobs for each in record(job.id).attempts if each.fingerprint == job.fingerprint
    ]
    done = {job.id for job, each in tried if each.outcome == "done"}
    # The others may be the larger ones.
    known = f" in {len(done):,} of its {len(jobs):,} jobs" if len(done) < len(jobs) else ""
    for key, advise in (("gpu_memory", _on_gpu_memory), ("memory", _on_memory)) if done else ():
        if found := advise(tried):
            peak, words = found
            wanted = _with_headroom(peak)
            yield Advice(
                entry, key, wanted, f"{entry} peaked at {words}{known}; try `{key}: {wanted // _GB}GB`"
            )


def _on_gpu_memory(tried: _Measured) -> tuple[int, str] | None:
    measured = [(job, each) for job, each in tried if each.peak_gpu_memory and each.card_memory]
    if not measured or any(job.gpus != 1 or each.cause == causes.CUDA_MEMORY for job, each in tried):
        return None
    peak = max(each.peak_gpu_memory for _, each in measured)
    card = min(each.card_memory for _, each in measured)
    if shares := [job.resources.share_on(card) * card for job, _ in measured if job.resources.is_shared]:
        is_apt = peak <= min(shares) and _with_headroom(peak) > max(shares) * _WORTH_IT
        words = f"{_gb(peak)} GB on its GPU, with a share of {_gb(max(shares))} GB"
        return None if is_apt or _with_headroom(peak) > card else (peak, words)
    uses = [
        each.gpu_percent for _, each in measured if each.gpu_percent is not None and each.outcome == "done"
    ]
    if _with_headroom(peak) > card * _WORTH_IT or (uses and fmean(uses) > _BUSY_PERCENT):
        return None
    return peak, f"{_gb(peak)} of {_gb(card)} GB" + (f" and {fmean(uses):.0f}% use" if uses else "")


def _on_memory(tried: _Measured) -> tuple[int, str] | None:
    peak, asked = max(each.peak_memory for _, each in tried), max(job.memory for job, _ in tried)
    if not peak or any(each.cause == causes.HOST_MEMORY for _, each in tried):
        return None
    if not asked:
        return (peak, f"{_gb(peak)} GB of memory, and asks for none") if peak >= _MUCH_MEMORY else None
    is_ample = _with_headroom(peak) <= asked * _WORTH_IT
    return (peak, f"{_gb(peak)} of the {_gb(asked)} GB of memory that it asks for") if is_ample else None


def _with_headroom(peak: int) -> int:
    return math.ceil(peak * _HEADROOM / _GB) * _GB


def _gb(number: float) -> str:
    return f"{number / _GB:.0f}" if number >= 10 * _GB else f"{number / _GB:.2g}"
