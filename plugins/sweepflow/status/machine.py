"""The whole machine: who holds each GPU, and who waits. It needs only the leases and the notices."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sweepflow.resources import driver
from sweepflow.resources.inventory import Machine
from sweepflow.resources.leases import Leases
from sweepflow.resources.nvml import Gpu, usage_in
from sweepflow.resources.readings import DriverReading
from sweepflow.scheduler.policy import Capacity, Queue, QueuedJob, TimeSlot, simulate
from sweepflow.scheduler.sharing.notices import LOANS, name_of, participants
from sweepflow.scheduler.sharing.others import QUEUE, on_the_machine, own_key
from sweepflow.store.home import Home
from sweepflow.store.loans import lent_gpus


@dataclass(frozen=True)
class MachineJob:
    """A job or a one-off command, as `gpus --json` gives it. Times are seconds since the epoch."""

    user: str
    # "experiment/job", or a one-off command's id and program.
    job: str
    # Whether it belongs to one of this home's experiments.
    ours: bool
    # How many it asks for, and its share of one, or 0.
    gpus: int
    share: float
    cpus: float
    memory: int
    preemptible: bool
    # When it started or should start, and when it should end. None where that is not known.
    start: float | None
    end: float | None


@dataclass(frozen=True)
class GpuLoan:
    user: str
    to: str
    until: float


@dataclass(frozen=True)
class GpuState:
    """One GPU, as `gpus --json` gives it."""

    index: int
    uuid: str
    name: str
    memory_total: int
    # None for a virtual GPU.
    memory_used: int | None
    percent: int | None
    holders: tuple[MachineJob, ...]
    # What else keeps it or a part of it: a job that takes no turns, a process with no lease, or a fault.
    taken: str
    loans: tuple[GpuLoan, ...]


@dataclass(frozen=True)
class MachineState:
    gpus: tuple[GpuState, ...]
    # Those that should start first come first.
    waiting: tuple[MachineJob, ...]
    # By user: waiting jobs beyond those that their home lists.
    more_waiting: Mapping[str, int]
    # The cores and bytes that running jobs have asked for, and that there are.
    cpus_used: float
    cpus: float
    memory_used: int
    memory: int


def machine_state(home: Home, machine: Machine) -> MachineState:
    """Return what all who take turns on this machine run and wait for."""
    leases, now = Leases(home, machine), time.time() / 3600
    empty = Queue(
        entries=(),
        gpus=machine.indices,
        cpu_jobs=machine.cpu_jobs,
        card_bytes={gpu.index: gpu.memory for gpu in machine.gpus if gpu.memory},
        capacity={each.node: Capacity(each.cpus, each.memory) for each in machine.capacities},
    )
    queue = on_the_machine(empty, leases, now, part="onlooker")
    slots = {slot.key: slot for slot in simulate(queue, now).slots}
    jobs = {job.key: _job(job, queue, slots.get(job.key), home, now) for job in queue.entries}
    reading = driver.read([gpu.uuid for gpu in machine.gpus]) if machine.kind == "real" else DriverReading()
    found = participants(leases.folder)
    lent = [(each.user, each.notice.loans) for each in found if each.name != name_of(home, LOANS)]
    lent.append((queue.owners[""].user, lent_gpus(home)))

    def state(gpu: Gpu) -> GpuState:
        use, part = usage_in(reading, gpu), queue.claimed.get(gpu.index)
        loans = ((user, each) for user, own in lent for each in own if each.uuid == gpu.uuid)
        return GpuState(
            index=gpu.index,
            uuid=gpu.uuid,
            name=f"{gpu.node}: {gpu.name}" if gpu.node else gpu.name,
            memory_total=gpu.memory,
            memory_used=use.memory_bytes if use else None,
            percent=use.percent if use else None,
            holders=tuple(jobs[key] for key in _on(gpu.index, queue)),
            taken=queue.taken.get(gpu.index) or (f"{part:.0%} held by other jobs" if part else ""),
            loans=tuple(
                GpuLoan(user, each.to, each.until) for user, each in loans if each.until > now * 3600
            ),
        )

    more: dict[str, int] = defaultdict(int)
    for each in (each for each in found if each.notice.more):
        more[each.user] += each.notice.more
    waiting = (job for key, job in jobs.items() if key not in queue.running)
    return MachineState(
        gpus=tuple(map(state, machine.gpus)),
        waiting=tuple(sorted(waiting, key=lambda job: (job.start is None, job.start or 0))),
        more_waiting=dict(more),
        cpus_used=sum(jobs[key].cpus for key in queue.running),
        cpus=sum(each.cpus for each in machine.capacities),
        memory_used=sum(jobs[key].memory for key in queue.running),
        memory=sum(each.memory for each in machine.capacities),
    )


def _on(gpu: int, queue: Queue) -> Iterator[str]:
    return (key for key, each in queue.running.items() if gpu in each.allocation.gpus)


def _job(job: QueuedJob, queue: Queue, slot: TimeSlot | None, home: Home, now: float) -> MachineJob:
    running, asked = queue.running.get(job.key), job.resources
    placed = running or slot
    start = running.since if running else slot.start if slot else None
    end = running.since + job.hours if running and not job.service else slot.end if slot else None
    return MachineJob(
        user=queue.owners[job.owner].user,
        job=own_key(job),
        ours=job.owner == name_of(home, QUEUE),
        gpus=asked.gpus,
        share=placed.allocation.share if placed else asked.share,
        cpus=asked.cpus,
        memory=asked.memory,
        preemptible=job.preemptible,
        start=start * 3600 if start else None,
        end=end * 3600 if end and end > now else None,
    )
