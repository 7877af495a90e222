"""What one job asks of Slurm: the options that were given, and those that follow from the job."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from signal import Signals
from typing import Any

from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan
from sweepflow.spec.schema.slurm import DERIVED, MOST_WARNING_SECONDS, signal_option

# An option with no value is a flag.
Options = tuple[tuple[str, str | None], ...]

_OURS = ("time_factor", "mode", "bundle", "log_dir", "srun", "shards")
_GPUS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_NEED_GPUS = (*_GPUS, "cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpu-bind", "gpu-freq", "gres-flags")
_TASKS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
_CPUS = ("cpus-per-task", "cpus-per-gpu")
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
# The generic resources by which Slurm gives out parts of a GPU.
_GPU_PARTS = ("shard", "mps")
_CPUS_FOR_A_GPU = 4
_CHOOSE_LIMITS = ("account", "partition", "qos")

_SLURMS_DEFAULT_SECONDS = 60
# For the guard to record the attempt and requeue the job.
_SPARE_SECONDS = 5


@dataclass(frozen=True, slots=True)
class SbatchOptions:
    options: Options
    # None where `time` is among the options, or the partition's own limit applies.
    minutes: int | None
    in_arrays: bool
    bundle: int
    log_dir: str | None

    @property
    def limits(self) -> str:
        """Return the options that decide which of Slurm's limits on queued jobs apply."""
        return " ".join(f"{key}={value}" for key, value in sorted(self.options) if key in _CHOOSE_LIMITS)


@dataclass(frozen=True, slots=True)
class TimeWarning:
    """What a job gets, how many seconds before its limit, and whether it is then stopped and requeued."""

    signal: Signals
    seconds: int
    requeue: bool
    # sbatch's `R`, which lets the job overlap a reservation.
    overlaps: bool = False

    @property
    def carrier(self) -> Signals:
        """Return the signal that Slurm sends the guard. Never SIGTERM, which `scancel` sends too."""
        return self.signal if self.signal in (Signals.SIGUSR1, Signals.SIGUSR2) else Signals.SIGURG

    @property
    def option(self) -> str:
        """Return the value of `--signal`. Without `B`, Slurm would signal only what srun has started."""
        flags = "RB" if self.overlaps else "B"
        return f"{flags}:{self.carrier.name.removeprefix('SIG')}@{self.seconds}"


def warning_of(job: Job, settings: Mapping[str, Any]) -> TimeWarning | None:
    """Return the warning that a job with these `slurm` settings asks for, if any."""
    requeue = settings.get("requeue") is True and not settings.get("no-requeue")
    for_grace = min(math.ceil(job.grace) + _SPARE_SECONDS, MOST_WARNING_SECONDS)
    if not settings.get("signal"):
        return TimeWarning(Signals[f"SIG{job.stop_signal}"], for_grace, requeue) if requeue else None
    given = signal_option(settings["signal"])
    usual = max(_SLURMS_DEFAULT_SECONDS, for_grace) if requeue else _SLURMS_DEFAULT_SECONDS
    return TimeWarning(
        given.signal, usual if given.seconds is None else given.seconds, requeue, given.overlaps
    )


def settings_of(job: Job, plan: Plan) -> dict[str, Any]:
    """Return the job's `slurm` settings, over those of the plan that apply to it."""
    given = {**(plan.slurm or {})} if job.gpus else _without_gpus(plan.slurm or {})
    # What a job asks for itself outranks a size for all jobs. `false` says that the cluster counts none.
    outranked = (*(_CPUS if job.cpus else ()), *(_MEMORY if job.memory else ()))
    given = {key: value for key, value in given.items() if key not in outranked or value is False}
    given |= job.slurm or {}
    return {key: value for key, value in given.items() if value != "" or key not in DERIVED}


def resources_of(job: Job, plan: Plan) -> SbatchOptions:
    given = settings_of(job, plan)
    if "clusters" in given:
        raise UsageError(
            "sweepflow follows jobs on one cluster", "export SLURM_CLUSTERS in place of `clusters`"
        )
    options = {key: value for key, value in given.items() if key not in _OURS and value is not False}
    gres = _gres(job, options, given.get("shards"))
    options = _derived(job, options, srun=bool(given.get("srun"))) | options | gres
    options = {key: value for key, value in options.items() if given.get(key) is not False}
    if warning := warning_of(job, given):
        options["signal"] = warning.option
    return SbatchOptions(
        options=tuple((key, None if value is True else str(value)) for key, value in options.items()),
        minutes=None if "time" in given else _minutes(job, given.get("time_factor", 1)),
        in_arrays=given.get("mode", "array") == "array",
        bundle=given.get("bundle", 1),
        log_dir=given.get("log_dir"),
    )


def _derived(job: Job, given: Mapping[str, Any], *, srun: bool) -> dict[str, Any]:
    tasks = max(job.gpus, 1) if srun else 1
    found: dict[str, Any] = {"nodes": job.nodes}
    if given.keys().isdisjoint(_TASKS):
        found["ntasks-per-node"] = tasks
    if given.keys().isdisjoint(_CPUS):
        shared_by = tasks if "ntasks-per-node" in found else max(job.gpus, 1)
        usual = int(_CPUS_FOR_A_GPU * job.resources.gpu_count) // shared_by
        asked = math.ceil(job.cpus / _tasks_on_a_node(job, {**given, **found}))
        found["cpus-per-task"] = max(asked or usual, 1)
    if job.memory and given.keys().isdisjoint(_MEMORY):
        # Slurm's M is 2**20 bytes.
        found["mem"] = f"{math.ceil(job.memory / 2**20)}M"
    return found


def _tasks_on_a_node(job: Job, options: Mapping[str, Any]) -> float:
    factors = {"ntasks-per-node": 1, "ntasks-per-gpu": job.gpus, "ntasks": 1 / job.nodes}
    given = ((str(options.get(key)), factor) for key, factor in factors.items())
    return next((int(text) * factor for text, factor in given if text.isdecimal()), 1) or 1


def has_part_of_a_gpu(job: Job, plan: Plan) -> bool:
    """Return whether Slurm is asked for part of a GPU, which other jobs may then have parts of."""
    return any(map(_is_gpu_part, _parts(dict(resources_of(job, plan).options).get("gres"))))


def _gres(job: Job, given: Mapping[str, Any], shards: int | None) -> dict[str, str]:
    """Return the job's `gres` option. `gres: gpu:TYPE` names a kind, and each job adds its own count.

    `shards`: how many the cluster cuts each GPU into, if it does.
    """
    parts = _parts(given.get("gres"))
    if not job.gpus or not given.keys().isdisjoint(_GPUS) or any(map(_is_gpu_part, parts)):
        return {}
    if not any(map(_is_gpu, parts)):
        parts.append("gpu")
    wanted = math.ceil(round(job.share * (shards or 0), 6))
    name, many = ("shard", wanted) if 0 < wanted < (shards or 0) else ("gpu", job.gpus)
    counted = (
        f"{name}{part.removeprefix('gpu')}:{many}"
        if _is_gpu(part) and not part.rpartition(":")[2].isdecimal()
        else part
        for part in parts
    )
    return {"gres": ",".join(counted)}


def _without_gpus(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings without their GPU options, so that a CPU job does not wait for a GPU."""
    kept = {key: value for key, value in settings.items() if key not in (*_NEED_GPUS, "gres")}
    others = [part for part in _parts(settings.get("gres")) if not _is_gpu(part)]
    return kept | {"gres": ",".join(others)} if others else kept


def _parts(gres: object) -> list[str]:
    return [part.strip() for part in str(gres or "").split(",") if part.strip()]


def _is_gpu(gres: str) -> bool:
    return gres.partition(":")[0] == "gpu"


def _is_gpu_part(gres: str) -> bool:
    return gres.partition(":")[0] in _GPU_PARTS


def _minutes(job: Job, factor: float) -> int | None:
    if job.estimate is not None:
        return max(math.ceil(round(job.estimate * 60 * factor, 6)), 1)
    return math.ceil((job.timeout + job.grace) / 60) + 1 if job.timeout else None
