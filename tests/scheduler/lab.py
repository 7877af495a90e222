"""A machine with several homes. Each sees the queue from its own side, and applies only its own decisions."""

from collections import Counter
from dataclasses import replace
from math import inf
from random import Random

from sweepflow.plan import Resources
from sweepflow.scheduler.policy import (
    OURS,
    Capacity,
    Loan,
    Owner,
    Queue,
    QueuedJob,
    Running,
    TimeSlot,
    account,
    decide,
    stops,
)
from sweepflow.scheduler.policy.preemption import protected_until
from tests.scheduler.scenario import GB


def seen_by(queue, home):
    """The queue in which `home` is ours, with its jobs listed first."""
    if home == OURS:
        return queue
    names = {home: OURS, OURS: home}
    entries = (replace(job, owner=names.get(job.owner, job.owner)) for job in queue.entries)
    return replace(
        queue,
        entries=tuple(sorted(entries, key=lambda job: job.owner != OURS)),
        owners={names.get(key, key): owner for key, owner in queue.owners.items()},
    )


class Lab:
    """Jobs take `real_hours`, or else their estimates. A stop takes `grace` hours and loses no work."""

    def __init__(self, queue, real_hours=(), grace=0.0, watch=None):
        self.queue, self.now, self.grace, self.watch = queue, 0.0, grace, watch
        self.left = {job.key: job.hours for job in queue.entries} | dict(real_hours)
        self.due = {key: each.since + self.left[key] for key, each in queue.running.items()}
        self.attempts, self.stops = [], []

    def run(self):
        for _ in range(20 * len(self.queue.entries) + 20):
            self.decide()
            soonest = min(self._events(), default=inf)
            if soonest == inf:
                return self
            self.now = max(time for time in self._events() if time <= soonest + 1e-9)
            for key in [key for key, time in self.due.items() if time <= self.now]:
                self._arrive(key)
        raise AssertionError("the queue goes round in circles")

    @property
    def slots(self):
        return {slot.key: slot for slot in self.attempts}

    def decide(self):
        views = {home: seen_by(self.queue, home) for home in self.queue.owners or [OURS]}
        starts = [start for view in views.values() for start in decide(view, self.now)]
        asked = [stop for view in views.values() for stop in stops(view, self.now)]
        if self.watch:
            self.watch(self.queue, self.now, starts, asked)
        running = dict(self.queue.running)
        for start in starts:
            running[start.key] = Running(start.allocation, self.now)
            self.due[start.key] = self.now + self.left[start.key]
        for stop in asked:
            running[stop.key] = replace(running[stop.key], stopping=stop.why)
            if stop.why == "preempted" and not self._job(stop.key).service:
                self.left[stop.key] = self.due[stop.key] - self.now
            self.due[stop.key] = self.now + self.grace
        self.stops += asked
        self.owners = {home: account(view, self.now) for home, view in views.items()}
        self.queue = replace(self.queue, running=running, owners=self.owners if self.queue.owners else {})

    def _job(self, key):
        return next(job for job in self.queue.entries if job.key == key)

    def _events(self):
        exposed = (
            protected_until(job, running.since)
            for job in self.queue.entries
            if job.preemptible and (running := self.queue.running.get(job.key)) and not running.stopping
        )
        moments = (*exposed, *(loan.until for loan in self.queue.loans))
        return [*self.due.values(), *(time for time in moments if time > self.now)]

    def _arrive(self, key):
        self._account()
        job, running = self._job(key), dict(self.queue.running)
        attempt = running.pop(key)
        del self.due[key]
        if job.service and not attempt.stopping:
            self.queue = replace(self.queue, running={**running, key: replace(attempt, ready=True)})
            return
        self.attempts.append(TimeSlot(key, attempt.since, self.now, attempt.allocation))
        again = job if attempt.stopping in ("idle", "preempted") else None
        if again and not job.service:
            rest = max(0.0, attempt.since + job.hours - self.now)
            again = replace(job, hours=rest, preemptions=job.preemptions + 1)
        entries = (again if each is job else each for each in self.queue.entries)
        self.queue = replace(self.queue, entries=tuple(filter(None, entries)), running=running)

    def _account(self):
        """A home notes its use up to the moment at which a job ends."""
        owners = {}
        for home, owner in self.queue.owners.items():
            own = tuple(replace(job, owner=OURS) for job in self.queue.entries if job.owner == home)
            use = account(replace(self.queue, entries=own, owners={OURS: owner}), self.now).use
            owners[home] = replace(owner, use=use, at=self.now)
        self.queue = replace(self.queue, owners=owners)


def check_nothing_is_oversubscribed(queue, now, starts, asked):
    jobs = {job.key: job for job in queue.entries}
    placed = {key: each.allocation for key, each in queue.running.items()}
    for start in starts:
        job, gpus = jobs[start.key], start.allocation.gpus
        assert start.key not in placed
        assert not jobs.keys() & job.waits_on
        assert all(queue.running[key].ready and not queue.running[key].stopping for key in job.uses)
        assert not {stop.key for stop in asked} & set(job.uses)
        assert len(set(gpus)) == job.resources.gpus
        assert not set(gpus) & queue.taken.keys()
        assert {queue.nodes.get(gpu, "") for gpu in gpus} <= {start.allocation.node}
        assert start.allocation.node in queue.capacity
        for gpu in gpus:
            assert (start.allocation.share or 1) == job.resources.share_on(queue.card_bytes[gpu]) <= 1
        for loan in queue.loans:
            assert (
                now >= loan.until
                or loan.user != queue.owner(job.owner).user
                or not set(gpus) & set(loan.gpus)
            )
        placed[start.key] = start.allocation
    used, limits = Counter({("gpu", gpu): part for gpu, part in queue.claimed.items()}), {}

    def add(name, amount, limit):
        used[name] += amount
        limits[name] = inf if limit is None else limit

    for key, allocation in placed.items():
        job, node = jobs[key], queue.capacity[allocation.node]
        for gpu in allocation.gpus:
            add(("gpu", gpu), allocation.share or 1, 1)
        add(("cpus", allocation.node), job.resources.cpus, node.cpus)
        add(("memory", allocation.node), job.resources.memory, node.memory)
        add(("entry", job.entry), 1, queue.entry_max_parallel.get(job.entry))
        if not job.service:
            add(("experiment", job.experiment), 1, queue.max_parallel.get(job.experiment))
            add(("cpu jobs", job.owner), not allocation.gpus, queue.cpu_jobs)
            add(("node's cpu jobs", allocation.node), not allocation.gpus, node.cpu_jobs)
    assert {name: used[name] for name, limit in limits.items() if used[name] > limit + 1e-6} == {}


def mixed_queue(seed, homes=1):
    """Jobs of every shape. Each of them fits the machine beside its services."""
    rng = Random(seed)
    names = rng.choice([[""], [""], ["n1", "n2"]])
    nodes = dict(enumerate(name for name in names for _ in range(8 // len(names))))
    cards = {gpu: rng.choice([24, 80, 80]) * GB for gpu in nodes} | {0: 80 * GB}
    owners = {OURS: Owner("ada", "a"), "b": Owner("bob", "b", rng.uniform(0, 9)), "c": Owner("ada", "c")}
    owners = dict(list(owners.items())[:homes])
    widest = 8 // len(names) - (seed % 5 == 0)
    entries = [job for owner in owners for job in _jobs(rng, owner, rng.randint(6, 24 // homes + 2), widest)]
    loan = Loan("ada", (1, 2), rng.uniform(1, 5), rng.choice(["", "bob"]))
    return Queue(
        tuple(entries),
        tuple(nodes),
        reservations={f"r{owner}": (0, 3) for owner in owners if rng.random() < 0.4},
        max_parallel={f"x{owner}": rng.randint(1, 4) for owner in owners if rng.random() < 0.3},
        cpu_jobs=rng.randint(1, 3),
        slack=rng.choice([0, 0.1]),
        nodes={gpu: name for gpu, name in nodes.items() if name},
        entry_max_parallel={f"e{owner}": rng.randint(1, 2) for owner in owners},
        card_bytes=cards,
        claimed={7: 0.3} if seed % 5 == 0 else {},
        capacity={name: Capacity(16, 100 * GB, 2 if name else None) for name in names},
        owners=owners if homes > 1 else {},
        loans=(loan,) if homes > 1 and seed % 3 == 0 else (),
    )


def _jobs(rng, owner, number, widest):
    def resources(most):
        gpus = rng.choice([0, 1, 1, 1, 1, 2, 3, 4, 8])
        share = (
            rng.choice([{}, {"share": 0.25}, {"share": 0.6}, {"gpu_memory": 10 * GB}]) if gpus == 1 else {}
        )
        if most == widest and gpus == 1 and rng.random() < 0.1:
            share = {"gpu_memory": 40 * GB}
        scale = 3 if most == widest else 1
        cpus, memory = rng.choice([0, 0, 1.5, 5]) * scale, rng.choice([0, 0, 0, 30 * GB]) * scale
        return Resources(min(gpus, most), cpus=cpus, memory=memory, **share)

    def make(name, most, **more):
        common = {"experiment": f"x{owner}", "reservation": rng.choice([None] * 5 + [f"r{owner}"])}
        hours = more.pop("hours", None) or rng.choice([0.5, 1.0, rng.uniform(0.1, 6)])
        return QueuedJob(f"x{owner}/{name}", resources(most), hours, owner=owner, **common, **more)

    services = [make(f"s{n}", widest // 3, service=True, hours=0.1) for n in range(rng.choice([0, 2, 4]))]
    if services and rng.random() < 0.3:
        services[1] = replace(services[1], uses=(services[0].key,))
    jobs = []
    for n in range(number):
        uses = rng.sample(services, rng.choice([0, 1, 1, 2])) if services else []
        uses = uses[:1] if any(each.uses for each in uses) else uses
        more = {
            "priority": rng.randrange(3),
            "waits_on": tuple(
                each.key for each in rng.sample(jobs, min(len(jobs), rng.choice([0, 0, 1, 2])))
            ),
            "uses": tuple(each.key for each in uses),
            "entry": rng.choice(["", "", "", f"e{owner}"]),
            "gang": rng.choice(["", "", f"g{owner}{n // 4}"]),
            "preemptible": rng.random() < 0.4,
        }
        jobs.append(make(n, widest // 3 if uses else widest, **more))
    used = {key for job in jobs for key in job.uses}
    used |= {key for each in services if each.key in used for key in each.uses}
    return [*(each for each in services if each.key in used), *jobs]
