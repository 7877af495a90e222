"""Why an attempt failed, and whether another would help."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweepflow.plan import Job
from sweepflow.store.records import Attempt

CUDA_MEMORY, HOST_MEMORY = "CUDA out of memory", "killed for host memory"
FULL_DISK, FAULTY_GPU, NETWORK = "full disk", "faulty GPU", "NCCL or port trouble"
TIMEOUT, STALLED, INTERRUPTED = "timeout", "stalled", "interrupted"
KILLED, OUTPUTS, SCRIPT = "killed", "missing output", "script error"
NO_START = "could not start"

_OUT_OF_MEMORY = (CUDA_MEMORY, HOST_MEMORY)
_PASSING = (FULL_DISK, FAULTY_GPU, NETWORK, STALLED)
# Tries beyond `retries`. A job that keeps killing its own guard must end some time, too.
_SPARE_TRIES = 2
_MOST_INTERRUPTIONS = 20

# In order of blame: when one rank runs out of memory, the others report NCCL errors.
_SIGNS = {
    CUDA_MEMORY: r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED"
    r"|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating",
    HOST_MEMORY: r"^\S*MemoryError\b|Cannot allocate memory|can't allocate memory|std::bad_alloc|oom[-_]kill",
    FULL_DISK: r"No space left on device|Disk quota exceeded",
    FAULTY_GPU: r"uncorrectable (ECC|NVLink) error|ECC_UNCORRECTABLE|fallen off the bus|GPU is lost|\bXid\b"
    r"|CUDA error: unknown error|CUDA-capable device\S* is/are busy or unavailable",
    NETWORK: r"NCCL (error|timeout)|nccl\w+Error|Watchdog caught collective|Dist(Network|Backend|Store)Error"
    r"|[Aa]ddress already in use|EADDRINUSE|Rendezvous\w+Error",
}
_LINES_SEARCHED = 200
_LINES_KEPT = 8


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    detail: str
    lines: tuple[str, ...] = ()


def diagnose(status: int, log: Sequence[str], *, kernel_killed: bool) -> Failure:
    """`kernel_killed`: whether Linux killed some process for memory while the attempt ran."""
    number = -status if status < 0 else status - 128
    ending = f"exit status {128 + number}" + (f" ({signal.strsignal(number)})" if 0 < number < 32 else "")
    by_sigkill = number == signal.SIGKILL
    if kernel_killed and (by_sigkill or any("Killed" in line or "SIGKILL" in line for line in log[-40:])):
        return Failure(HOST_MEMORY, ending, last_of(log))
    for cause, sign in _SIGNS.items():
        if telling := [line for line in log[-_LINES_SEARCHED:] if re.search(sign, line)]:
            return Failure(cause, ending, tuple(dict.fromkeys([telling[0], *log[-_LINES_KEPT // 2 :]])))
    if by_sigkill:
        return Failure(KILLED, "SIGKILL, from a person or for want of host memory", last_of(log))
    return Failure(SCRIPT, ending, last_of(log))


def last_of(log: Sequence[str]) -> tuple[str, ...]:
    return tuple(log[-_LINES_KEPT:])


def deserves_retry(job: Job, cause: str, earlier: Sequence[Attempt]) -> bool:
    """`earlier`: the attempts since the run began or the task was last cleared."""
    causes = [attempt.cause for attempt in earlier if attempt.outcome in ("failed", "interrupted")]
    if cause == INTERRUPTED:
        return causes.count(INTERRUPTED) < _MOST_INTERRUPTIONS
    if cause in _OUT_OF_MEMORY:
        return job.adapts and sum(each in _OUT_OF_MEMORY for each in causes) < max(job.retries, _SPARE_TRIES)
    if cause in _PASSING:
        return sum(each in _PASSING for each in causes) < max(job.retries, _SPARE_TRIES)
    return sum(each not in (INTERRUPTED, *_OUT_OF_MEMORY, *_PASSING) for each in causes) < job.retries


def oom_count(attempts: Sequence[Attempt]) -> int:
    return sum(attempt.cause in _OUT_OF_MEMORY for attempt in attempts)


def signature(attempt: Attempt) -> str:
    """Equal for jobs that failed in the same way."""
    if attempt.cause != SCRIPT:
        return attempt.cause
    last = attempt.lines[-1] if attempt.lines else ""
    exception = re.match(r"[\w.]*(Error|Exception)\b", last)
    return f"{attempt.detail} {exception[0] if exception else ''}"


def kernel_kills() -> int:
    """How many processes Linux has killed for memory since it started."""
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
