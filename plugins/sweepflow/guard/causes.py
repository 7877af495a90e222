"""Why an attempt failed, and whether another would help."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sweepflow.plan import Job
from sweepflow.store.records import SCRIPT_ERROR, Attempt

if TYPE_CHECKING:
    from sweepflow.guard.tracebacks import Culprit

CUDA_MEMORY = "CUDA out of memory"
HOST_MEMORY = "killed for host memory"
SHARED_MEMORY = "full /dev/shm"
FULL_DISK = "full disk"
FAULTY_GPU = "faulty GPU"
BUSY_GPU = "GPU unavailable"
NETWORK = "NCCL or port trouble"
SCRIPT = SCRIPT_ERROR
OLD_TORCH = "PyTorch refused the share's limit"

# In order of blame: NCCL and the DataLoader wrap errors that are not their own.
_MESSAGES = (
    (OLD_TORCH, r"Unrecognized (CachingAllocator option|key).*per_process_memory_fraction"),
    # TensorFlow, of the host's memory
    (HOST_MEMORY, r"OOM when allocating .* by allocator (mkl)?cpu"),
    # PyTorch and CUDA's libraries
    (CUDA_MEMORY, r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"),
    (CUDA_MEMORY, r"CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED|^torch\.(cuda\.)?OutOfMemoryError"),
    # Triton
    (CUDA_MEMORY, r"Triton Error \[(CUDA|HIP)\]: .*out of memory"),
    # XLA and TensorFlow. gRPC says RESOURCE_EXHAUSTED too, of quotas.
    (
        CUDA_MEMORY,
        r"(?i:RESOURCE.EXHAUSTED): .*(Out of memory|Failed to allocate request)|OOM when allocating",
    ),
    # vLLM
    (CUDA_MEMORY, r"No available memory for the cache blocks|larger than the available KV cache memory"),
    (CUDA_MEMORY, r"on startup is less than desired GPU memory utilization"),
    # NCCL
    (CUDA_MEMORY, r"Cuda failure (\d+ )?'out of memory'|Failed to CUDA calloc"),
    # accelerate, when it has halved the batch to nothing
    (CUDA_MEMORY, r"No executable batch size found"),
    # PyTorch's DataLoader, NCCL, and anything that names the place
    (SHARED_MEMORY, r"insufficient shared memory \(shm\)|workers are out of shared memory"),
    (SHARED_MEMORY, r"unable to (write to file|allocate shared memory\(shm\) for file) </torch_"),
    (SHARED_MEMORY, r"(creating shared memory segment|failed to extend) /dev/shm/"),
    (SHARED_MEMORY, r"No space left on device.*/dev/shm|/dev/shm.*No space left on device"),
    # Python, NumPy, PyTorch and C++
    (HOST_MEMORY, r"^\S*MemoryError\b|Cannot allocate memory|can't allocate memory|std::bad_alloc"),
    # `torch.save` to a path does not pass the system's reason on.
    (FULL_DISK, r"No space left on device|Disk quota exceeded"),
    (FULL_DISK, r"PytorchStreamWriter failed writing file|inline_container\.cc.* unexpected pos \d+ vs"),
    # This cause rests the GPU for everybody, so only the driver's own sentences count.
    # Most Xids are a program's fault.
    (FAULTY_GPU, r"(CUDA error: |\[CUDA\]: |Cuda failure (\d+ )?')uncorrectable (ECC|NVLink) error"),
    (FAULTY_GPU, r"CUDA_ERROR_(ECC|NVLINK)_UNCORRECTABLE: |CUDA error: unknown error$"),
    (FAULTY_GPU, r"^GPU has fallen off the bus|NVRM: .*GPU has fallen off the bus"),
    (FAULTY_GPU, r"NVMLError_GpuIsLost: |^Unable to determine the device handle for .*GPU is lost"),
    (FAULTY_GPU, r"NVRM: Xid \(PCI:[\w:.]+\): (48|74|79|95),"),
    # In exclusive mode, a job's own second process is told so too.
    (BUSY_GPU, r"CUDA-capable device\S* (is/)?are busy or unavailable"),
    # A program's own faults, which NCCL's watchdog is often the first to meet
    (SCRIPT, r"device-side assert triggered|illegal (memory access|instruction) was encountered"),
    (SCRIPT, r"CUDA error: misaligned address|ncclInvalid(Usage|Argument)|Duplicate GPU detected"),
    (
        NETWORK,
        r"NCCL (error|timeout)|nccl\w+Error|Watchdog caught collective|Dist(Network|Backend|Store)Error",
    ),
    (NETWORK, r"[Aa]ddress already in use|EADDRINUSE|Rendezvous\w+Error"),
)
# Errors that a process meets because another has failed.
_CONSEQUENCES = (
    r"gloo.*(closed by peer|reset by peer|Read error|Timed out|[Ww]rite.*Broken pipe)|Gloo connectFullMesh"
    r"|Connection (closed|reset) by peer|^BrokenPipeError|^EOFError$|Failed to recv, got 0 bytes"
    r"|SignalException|ProcessExitedException|ProcessRaisedException|^KeyboardInterrupt"
    r"|Fatal Python error: Aborted|^subprocess\.CalledProcessError"
    r"|DataLoader worker .* (exited unexpectedly|killed by signal: Terminated)"
    r"|Engine core initialization failed|WorkerProc initialization failed|EngineDeadError"
)

TIMEOUT, STALLED, INTERRUPTED = "timeout", "stalled", "interrupted"
KILLED, OUTPUTS = "killed", "missing output"
NO_START = "could not start"
OUTGROWN, CROWDED = "outgrew its share", "a neighbour filled the GPU"
NOT_READY, SERVICE_ENDED = "never ready", "the service ended"

_OUT_OF_MEMORY = (CUDA_MEMORY, HOST_MEMORY)
_PASSING = (FULL_DISK, SHARED_MEMORY, FAULTY_GPU, BUSY_GPU, NETWORK, STALLED)
# Tries beyond `retries`. A job that keeps killing its own guard must end some time, too.
_SPARE_TRIES = 2
# The causes that are not the job's fault and use none of its `retries`, and how often each may come.
_FREE_TRIES = {INTERRUPTED: 20, CROWDED: 20, OUTGROWN: 20, OLD_TORCH: 1}

_LINES_SEARCHED = 10_000
_LINES_KEPT = 8
_BY_SIGKILL = 128 + signal.SIGKILL
_BY_SIGABRT = 128 + signal.SIGABRT
_LOCAL_RANK_REFUSED = (
    r"(unrecognized arguments|No such option|not used by the HfArgumentParser).*--local_rank"
)
# A DataLoader's worker, or a command in a shell script.
_CHILD_KILLED = r"killed by signal: Killed|(^|: line \d+: +\d+ )Killed( |$)"
_KILLED_BY_SLURM = (
    r"error: .*(Detected \d+ oom[-_]kill event|tasks? [\d,-]+: Out Of Memory|[Ee]xceeded .*memory limit)"
)


def cause_in(lines: list[str]) -> tuple[str, str] | None:
    """Return the cause that these lines tell of, and the line that does."""
    found = ((cause, line) for cause, message in _MESSAGES for line in lines if re.search(message, line))
    return next(found, None)


def is_consequence(line: str) -> bool:
    """Return whether the line is an error that only follows from another process's failure."""
    return re.search(_CONSEQUENCES, line) is not None


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an attempt failed, with the log lines that show it."""

    cause: str
    detail: str
    lines: tuple[str, ...] = ()


def diagnose(status: int, log: Sequence[str], *, kernel_killed: bool) -> Failure:
    """Return why a job ended with this status. Under a launcher, it is why its first rank did.

    `kernel_killed`: whether Linux killed some process for memory while the attempt ran.
    """
    # Imported here, so that a job that succeeds does not wait for them.
    from sweepflow.guard import tracebacks
    from sweepflow.guard.tracebacks import find_culprit

    log = log[-_LINES_SEARCHED:]
    report = tracebacks.first_exit(log)
    culprit = find_culprit(log, _LINES_KEPT, launched=report is not None)
    if not culprit.is_own_error:
        report = tracebacks.killed_rank(log) or report
    status = report.status if report else tracebacks.as_in_a_shell(status)
    ending = f"exit status {status}" + (f" ({signal.strsignal(status - 128)})" if 128 < status < 160 else "")
    lines = last_of(culprit.lines or log)
    killed = status == _BY_SIGKILL and not (culprit.is_own_error and culprit.uncaught)
    # NCCL's watchdog aborts its process. Any other signal came first, and the network's errors after it.
    crashed = status > 128 and status != _BY_SIGABRT and report and not culprit.is_own_error
    if killed or crashed:
        lines = last_of([*culprit.output, report.line] if report else log)
    killed = killed or any(re.search(_CHILD_KILLED, line) for line in culprit.telling)
    by_slurm = [line for line in log if re.search(_KILLED_BY_SLURM, line)][:1]
    if by_slurm and (killed or not culprit.is_own_error):
        return Failure(HOST_MEMORY, ending, last_of([*culprit.output, *by_slurm]))
    if killed and kernel_killed:
        return Failure(HOST_MEMORY, ending, lines)
    if killed:
        return Failure(KILLED, "SIGKILL, from a person or for want of host memory", lines)
    if crashed:
        return Failure(SCRIPT if culprit.cause == NETWORK else culprit.cause, ending, lines)
    return Failure(culprit.cause, ending + _particulars(culprit), lines)


def _particulars(culprit: "Culprit") -> str:
    """Return the exception's class and the rank, but no message: not all who see the board may read logs."""
    named = f", {culprit.exception}" if culprit.exception and culprit.cause == SCRIPT else ""
    where = "" if culprit.rank is None else f" on rank {culprit.rank}"
    if any(re.search(_LOCAL_RANK_REFUSED, line) for line in culprit.lines):
        return f"{named}{where}; if deepspeed added --local_rank, set `no_local_rank: true` under `launcher`"
    return named + where


def last_of(log: Sequence[str]) -> tuple[str, ...]:
    """Return the last few lines of a log, which the record keeps."""
    return tuple(log[-_LINES_KEPT:])


def deserves_retry(job: Job, cause: str, earlier: Sequence[Attempt]) -> bool:
    """Return whether another attempt follows. A cause may add tries to the job's `retries`, never take any.

    `earlier`: the attempts since the run began or the task was last cleared.
    """
    causes = [attempt.cause for attempt in earlier if attempt.outcome in ("failed", "interrupted")]
    if cause in _FREE_TRIES:
        return causes.count(cause) < _FREE_TRIES[cause]
    out_of_memory = _OUT_OF_MEMORY if job.adapts else ()
    for kind in (out_of_memory, _PASSING):
        if cause in kind:
            return sum(each in kind for each in causes) < max(job.retries, _SPARE_TRIES)
    return sum(each not in (*_FREE_TRIES, *out_of_memory, *_PASSING) for each in causes) < job.retries


def oom_count(attempts: Sequence[Attempt]) -> int:
    return sum(attempt.cause in _OUT_OF_MEMORY for attempt in attempts)


def kernel_kills() -> int:
    """Return how many processes Linux has killed for memory since it started."""
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
