"""What only the whole graph shows: who opens each gate, and whether any job waits for itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sweepflow.plan import Gate, Job
from sweepflow.spec import paths
from sweepflow.spec.problems import Problems
from sweepflow.spec.values import Place

# One thing that a job waits for: the key that says so, and the jobs of which any one can bring it about.
_Wait = tuple[str, tuple[str, ...]]
_VERBS = {
    "needs": "needs",
    "after": "comes after",
    "wait_for": "waits for a file of",
    "hold": "is released by",
}


def with_producers(jobs: Sequence[Job], root: str) -> list[Job]:
    if not any(job.gates for job in jobs):
        return list(jobs)
    writers: dict[str, list[str]] = {}
    for job in jobs:
        env = _own_variables(job, root) if job.outputs else {}
        for output in job.outputs:
            if output.kind == "path":
                writers.setdefault(paths.normal(output.value, env["SWEEPFLOW_JOB_DIR"], env), []).append(
                    job.id
                )
    return [replace(job, gates=tuple(_gates(job, root, writers))) if job.gates else job for job in jobs]


def _own_variables(job: Job, root: str) -> dict[str, str]:
    env = {"SWEEPFLOW_JOB_ID": job.id, "SWEEPFLOW_JOB_DIR": paths.escaped(f"{root}/{job.id}")}
    for name, value in job.env.items():
        env[name] = paths.resolved(value, env)[:4096]
    return env


def _gates(job: Job, root: str, writers: dict[str, list[str]]) -> Iterator[Gate]:
    env = _own_variables(job, root)
    for gate in job.gates:
        found = writers.get(paths.normal(gate.path, paths.resolved(job.cwd, env), env), ())
        yield Gate(gate.path, tuple(writer for writer in dict.fromkeys(found) if writer != job.id))


def report_cycles(jobs: Sequence[Job], place: Callable[[str, str], Place], problems: Problems) -> None:
    """`place` says where a job's key is written."""
    if _in_order(jobs):
        return
    stuck = _stuck(jobs)
    visited: set[str] = set()
    for start in stuck:
        trail: dict[str, str] = {}
        current = start
        while current not in visited:
            visited.add(current)
            key, others = next(wait for wait in stuck[current] if all(other in stuck for other in wait[1]))
            trail[current], current = key, others[0]
        if current in trail:
            cycle = list(trail.items())[list(trail).index(current) :]
            message = f"these jobs wait for each other in a cycle: {_drawn(cycle)}"
            problems.error(place(*cycle[0]), message, _explained(cycle), "cycle")


def _in_order(jobs: Sequence[Job]) -> bool:
    """Most files list each job after all that it waits for, which rules a cycle out at little cost."""
    earlier: set[str] = set()
    for job in jobs:
        producers = [producer for gate in job.gates for producer in gate.producers]
        if job.releases or not earlier.issuperset((*job.needs, *job.after, *producers)):
            return False
        earlier.add(job.id)
    return True


def _stuck(jobs: Sequence[Job]) -> dict[str, list[_Wait]]:
    """The jobs that could never start even if every other one succeeded, with what they wait for."""
    releasers: dict[str, list[str]] = {}
    for job in jobs:
        for held in job.releases:
            releasers.setdefault(held, []).append(job.id)
    waits = {job.id: _waits(job, releasers) for job in jobs}
    unmet = {name: set(range(len(own))) for name, own in waits.items()}
    waiters: dict[str, list[tuple[str, int]]] = {}
    for name, own in waits.items():
        for i, (_, others) in enumerate(own):
            for other in others:
                waiters.setdefault(other, []).append((name, i))
    ready = [name for name, own in waits.items() if not own]
    for name in ready:
        del waits[name]
        for waiter, i in waiters.get(name, ()):
            if i in unmet[waiter]:
                unmet[waiter].remove(i)
                if not unmet[waiter]:
                    ready.append(waiter)
    return waits


def _waits(job: Job, releasers: dict[str, list[str]]) -> list[_Wait]:
    waits: list[_Wait] = [("needs", (other,)) for other in job.needs]
    waits += [("after", (other,)) for other in job.after]
    waits += [("wait_for", gate.producers) for gate in job.gates if gate.producers]
    if job.hold and job.id in releasers:
        waits.append(("hold", tuple(releasers[job.id])))
    return waits


def _drawn(cycle: list[tuple[str, str]]) -> str:
    names = [name for name, _ in (*cycle, cycle[0])]
    if len(names) > 12:
        names[6:-4] = [f"({len(names) - 10} more)"]
    return " -> ".join(names)


def _explained(cycle: list[tuple[str, str]]) -> str:
    steps = zip(cycle[:6], [*cycle[1:], cycle[0]], strict=False)
    return "remove one link: " + "; ".join(
        f"{name} {_VERBS[key]} {other}" for (name, key), (other, _) in steps
    )
