"""Explains why a job waits, in plain words."""

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain

from sweepflow.plan import Resources
from sweepflow.scheduler.policy.choice import Claims, holdings, in_order, placements_for
from sweepflow.scheduler.policy.decision import decided
from sweepflow.scheduler.policy.line import JobClass
from sweepflow.scheduler.policy.model import Capacity, Queue, QueuedJob
from sweepflow.scheduler.policy.room import UNIT, Count, Room, Shape
from sweepflow.scheduler.policy.shapes import CAPS
from sweepflow.scheduler.policy.state import QueueState
from sweepflow.util.words import count, size, some, span


def explain(queue: Queue, now: float) -> dict[str, str]:
    """Return the reason of every entry that neither runs nor starts now, in entry order."""
    state = decided(queue, now)
    return reasons(state, {key for key, run in state.running.items() if not run.pending})


def reasons(state: QueueState, started: Container[str], *, for_good: bool = False) -> dict[str, str]:
    """Return the reasons on a filled state. `for_good` says that nothing runs, so nothing will change."""
    waiting = [job for job in state.queue.entries if job.key not in started]
    ready = {**dict(_of_ready_jobs(state)), **dict(_of_pending_jobs(state))} if waiting else {}
    too_large = {each: _too_large(state, each) for each in {job.resources for job in waiting}}
    found = {}
    for job in waiting:
        if job.paused is not None:
            found[job.key] = job.paused
        else:
            found[job.key] = (
                too_large[job.resources]
                or _too_large_with_services(state, job)
                or ready.get(job.key)
                or _dependencies(state, job, started, for_good)
            )
    return found


def _too_large(state: QueueState, resources: Resources) -> str | None:
    queue = state.queue
    whole = "largest node" if queue.nodes else "machine"
    widest = queue.most_together(queue.gpus)
    if resources.gpus > widest:
        return f"needs {count(resources.gpus, 'GPU')}; the {whole} has {widest}"
    large = [gpu for gpu in queue.gpus if resources.share_on(queue.card_bytes.get(gpu, 0)) <= 1]
    if resources.gpus and not large:
        largest = max(queue.card_bytes.values(), default=0)
        return f"needs {size(resources.gpu_memory)} on a GPU; the largest has {size(largest)}"
    if resources.gpus > (most := queue.most_together(large)):
        return f"needs {count(resources.gpus, 'GPU')} of {size(resources.gpu_memory)}; the {whole} has {most}"
    nodes = [queue.capacity.get(node, Capacity()) for node in state.shapes.nodes_for(resources)]
    if all(0 < node.cpus < resources.cpus for node in nodes):
        return f"needs {_cores(resources.cpus)}; the {whole} has {max(node.cpus for node in nodes):g}"
    if all(0 < node.memory < resources.memory for node in nodes):
        return (
            f"needs {size(resources.memory)} of memory; the {whole} has {size(max(n.memory for n in nodes))}"
        )
    return None


def _too_large_with_services(state: QueueState, job: QueuedJob) -> str | None:
    services = state.services_of.get(job.key)
    if not services or state.shapes.can_ever_run(job):
        return None
    names = some([state.queue.name_of(each, job) for each in services])
    gpus = sum(each.resources.gpus for each in (job, *services))
    numbers = f": they need {gpus} GPUs of {len(state.queue.gpus)}" if gpus > len(state.queue.gpus) else ""
    return f"can never run beside {names}, which it uses{numbers}"


def _dependencies(state: QueueState, job: QueuedJob, started: Container[str], for_good: bool) -> str:
    queued = (key for key in dict.fromkeys(job.waits_on) if key in state.ranks)
    unmet = [key for key in queued if key in state.running or key not in started]
    if job.service and not unmet:
        return "no job that uses it can start" if for_good else "starts when a job that uses it is ready"
    if not unmet:
        return _services(state, job, for_good)
    name = state.queue.name_of(state.jobs[state.ranks[unmet[0]]], job)
    text = f"waits for {name} and {len(unmet) - 1} more" if unmet[1:] else f"waits for {name}"
    return f"{text}, which cannot start" if for_good else text


def _services(state: QueueState, job: QueuedJob, for_good: bool) -> str:
    for service in state.services_of.get(job.key, ()):
        name, run = state.queue.name_of(service, job), state.serving.get(service.key)
        if run is None or run.stopping:
            return f"waits for the service {name}" + (", which cannot start" if for_good else "")
        if not run.ready:
            return f"waits for the service {name} to be ready"
    return "waits for a service that is not in the queue"


def _of_pending_jobs(state: QueueState) -> Iterator[tuple[str, str]]:
    leaving = [run for run in state.yielding.values() if run.stopping]
    for run in state.started:
        if run.pending:
            in_way = [each for each in leaving if each.placement.mask & run.placement.mask] or leaving
            names = list(dict.fromkeys(state.queue.name_of(each.job, run.job) for each in in_way))
            yield (
                run.job.key,
                f"starts as soon as {some(names)} {'has' if len(names) == 1 else 'have'} stopped",
            )


def _of_ready_jobs(state: QueueState) -> Iterator[tuple[str, str]]:
    claims = Claims(state)
    held = state.turns.by_user(holdings(state))
    # The other owners that go first, each by a job of its own.
    ahead: dict[str, QueuedJob] = {}
    for job_class in chain.from_iterable(in_order(state)):
        if not job_class.now:
            continue
        head = state.jobs[job_class.head]
        if placements := placements_for(state, job_class, job_class.head):
            delayed = (each for each in claims.windows() if not each.is_spared_by(placements))
            first = state.jobs[next(delayed).job_class.head]
            yield from _of_class(state, job_class, "", first)
        else:
            claims.unfit += [job_class] if job_class.can_starve else []
            shortage = "; ".join([_shortage(state, job_class), *_others(state, job_class, held, ahead)])
            yield from _of_class(state, job_class, shortage, None)
            if any(window.job_class is job_class for window in claims.windows()):
                yield from (
                    (state.jobs[rank].key, f"{shortage}; first in line")
                    for rank in state.members(job_class.head)
                )
        if job_class.has_gpus:
            ahead.setdefault(job_class.owner, head)


def _of_class(
    state: QueueState, job_class: JobClass, shortage: str, first: QueuedJob | None
) -> Iterator[tuple[str, str]]:
    # Backwards, so that a service has the reason of its most urgent user.
    for turn in reversed(job_class.ranks):
        for job in map(state.jobs.__getitem__, state.members(turn)):
            delay = f"would delay {state.queue.name_of(first, job)}, which is first in line" if first else ""
            yield job.key, shortage or delay


def _others(
    state: QueueState, job_class: JobClass, held: Mapping[str, int], ahead: Mapping[str, QueuedJob]
) -> Iterator[str]:
    """Yield what other people hold, and who of them goes first."""
    if not job_class.has_gpus or not state.turns.are_taken:
        return
    job, user = state.jobs[job_class.head], state.queue.owner(job_class.owner).user
    holders = sorted(
        (name for name, amount in held.items() if amount and name != user), key=lambda n: (-held[n], n)
    )
    if holders:
        yield some([f"{name} holds {held[name] / UNIT:.3g}" for name in holders])
    if first := next((each for owner, each in ahead.items() if owner != job_class.owner), None):
        yield f"it is the turn of {state.queue.name_of(first, job)}"


def _shortage(state: QueueState, job_class: JobClass) -> str:
    """Return what there is too little of."""
    room, shapes = state.room.copy(), job_class.now
    for index, shape in enumerate(shapes):
        placement = room.place(shape, shape.usable)
        if placement is None:
            lack = _lack(state, room, shape, job_class.owner)
            if len(shapes) == 1:
                return lack
            others = count(len(shapes) - 1, "other service" if job_class.later else "other job")
            gpus = sum(each.width for each in shapes)
            if index and not shape.beside and gpus > (free := (state.room.free & shape.usable).bit_count()):
                lack = f"together they need {count(gpus, 'GPU')}, {free} free"
            return f"starts with {others}; {lack}"
        room.take(placement)
    return "would leave no room for the jobs that use it or another service"


def _lack(state: QueueState, room: Room, shape: Shape, owner: str) -> str:
    def short(counts: Iterable[Count]) -> list[Count]:
        return [each for each in counts if room.used[each.name] + each.amount > each.limit]

    if capped := [each for each in short(shape.sites[0].counts) if each.kind in (*CAPS, "cpu_jobs")]:
        return _counted(room, capped[0])
    open_gpus = room.open_to(shape) & shape.usable
    sites = [site for site in shape.sites if (open_gpus & site.mask).bit_count() >= shape.width]
    if not sites:
        return _gpus(state, room, shape, owner)
    nearest = min(
        (short(site.counts)[0] for site in sites),
        key=lambda each: (each.kind, room.used[each.name] - each.limit),
    )
    return _counted(room, nearest)


def _counted(room: Room, lack: Count) -> str:
    left = max(0, lack.limit - room.used[lack.name])
    match lack.kind:
        case "experiment" | "entry":
            return f"its {lack.kind} runs at most {count(lack.limit, 'job')} at once (max_parallel)"
        case "cpus":
            return f"needs {_cores(lack.amount / UNIT)}, {left / UNIT:g} free"
        case "memory":
            return f"needs {size(lack.amount)} of memory, {size(left)} free"
        case "cpu_jobs":
            return f"at most {count(lack.limit, 'job')} without GPUs may run at once"
    return "no node may take another job without GPUs"


def _cores(number: float) -> str:
    return "1 core" if number == 1 else f"{number:g} cores"


def _gpus(state: QueueState, room: Room, shape: Shape, owner: str) -> str:
    queue, resources, most = state.queue, shape.resources, state.queue.most_together
    usable = [gpu for gpu in shape.parts if shape.usable >> gpu & 1 and not state.shapes.empty.loads[gpu]]
    free = {gpu for gpu in usable if room.free >> gpu & 1}
    closed = [gpu for gpu in shape.parts if gpu not in usable]
    # GPUs closed to the job are worth a word only where they are what stands in its way.
    if shape.width <= most(usable):
        closed = [gpu for gpu in closed if room.loads[gpu] == state.shapes.empty.loads[gpu]]
        if most(free.union(closed)) < shape.width:
            closed = []
    if shape.beside:
        left = {gpu: max(0.0, 1 - room.loads[gpu] / UNIT) for gpu in shape.parts if shape.usable >> gpu & 1}
        need = f"needs {resources.share:.2g} of a GPU, {max(left.values(), default=0):.2g} free"
        if resources.gpu_memory and not resources.share:
            largest = max((part * queue.card_bytes.get(gpu, 0) for gpu, part in left.items()), default=0)
            need = f"needs {size(resources.gpu_memory)} on a GPU, {size(largest)} free"
    else:
        cards = f" of {size(resources.gpu_memory)}" if resources.gpu_memory else ""
        where = " on one node" if queue.nodes and shape.width > 1 else ""
        need = f"needs {count(shape.width, 'GPU')}{cards}{where}, {most(free)} free"
    return "; ".join([need, *_closures(state, closed, owner)])


def _closures(state: QueueState, gpus: Iterable[int], owner: str) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for gpu in gpus:
        alike.setdefault(_closure(state, gpu, owner), []).append(str(gpu))
    for why, ids in alike.items():
        yield f"GPU {ids[0]} is {why}" if len(ids) == 1 else f"GPUs {', '.join(ids)} are {why}"


def _closure(state: QueueState, gpu: int, owner: str) -> str:
    if gpu in state.queue.taken:
        return f"taken: {state.queue.taken[gpu]}"
    user = state.queue.owner(owner).user
    if loans := [loan for loan in state.shapes.loans if loan.user == user and gpu in loan.gpus]:
        loan = max(loans, key=lambda loan: loan.until)
        return (
            f"lent{f' to {loan.to}' if loan.to else ''} for another {span((loan.until - state.now) * 3600)}"
        )
    if state.shapes.empty.loads[gpu]:
        return "partly in use outside the queue"
    return f"reserved for {' and '.join(sorted(state.shapes.reservations[owner].groups[gpu]))}"
