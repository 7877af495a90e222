"""Random requests, clears, edits and crashes, played through `resolve` with no files and no processes."""

import random
from dataclasses import replace

import pytest

from sweepflow.guard.causes import Failure
from sweepflow.guard.verdict import judged
from sweepflow.plan import Job
from sweepflow.state.actions import stop_due
from sweepflow.state.graph import upstream
from sweepflow.state.holds import derived_holds, streaks_of
from sweepflow.state.resolve import Observation, RunScope, State, resolve
from sweepflow.store.records import Attempt, Record, Run
from sweepflow.store.requests import Request, Requests, tally

RUN = Run("run", 0.0)


class World:
    def __init__(self, rng):
        self.rng, self.now, self.log, self.jobs = rng, 0.0, [], {}
        for number in range(rng.randint(3, 9)):
            earlier = [job for job in self.jobs if rng.random() < 0.25]
            needs = tuple(job for job in earlier if rng.random() < 0.7)
            after = tuple(job for job in earlier if job not in needs)
            self.jobs[f"j{number}"] = Job(
                f"j{number}", "entry", "", "/", "0", needs=needs, after=after, retries=rng.randint(0, 1)
            )
        self.records = {job: Record(job) for job in self.jobs}

    @property
    def requests(self):
        return Requests(tally(self.log, RUN.id))

    def states(self):
        jobs, record, requests = self.jobs.values(), self.records.__getitem__, self.requests
        streaks = streaks_of(jobs, record, requests, RUN.id, 2)
        scope = RunScope(RUN, holds=derived_holds(jobs, record, requests, RUN.id, streaks, {}))
        states = {}
        for job in jobs:
            states[job.id] = resolve(job, record(job.id), requests[job.id], states, Observation(), scope)
        return states

    def tick(self):
        self.now += 1
        return self.now

    def ask(self, kind, job):
        self.log.append(Request(kind, (job,), RUN.id, self.tick()))

    def start(self, job_id):
        """Checks, by the history alone, that this start is one that somebody wants."""
        job, record = self.jobs[job_id], self.records[job_id]
        asked = [(each.kind, each.time) for each in self.log if job_id in each.jobs]
        retried = max((time for kind, time in asked if kind == "retry"), default=0)
        assert not record.running
        assert not record.last or record.last.retry or retried > record.last.started, (
            "finished work is redone"
        )
        assert not any(kind == "cancel" and time > retried for kind, time in asked)
        assert [kind for kind, _ in asked if kind in ("hold", "release")][-1:] != ["hold"]
        assert all(self.records[need].result for need in job.needs)
        assert not any(self.records[each].running for each in upstream(job))
        if all(kind != "use stale" for kind, _ in asked):
            assert not any(self.is_stale(each) for each in upstream(job) if self.states()[each].finished)
        used = {each: self.records[each].result for each in upstream(job)}
        attempt = Attempt(1, f"t{self.tick()}", RUN.id, "running", self.now, job.fingerprint, used=used)
        attempt = replace(attempt, generation=self.requests[job_id].generation)
        self.records[job_id] = replace(record, attempts=(*record.attempts, attempt))

    def is_stale(self, job):
        last = self.records[job].last
        newer = any(self.records[each].result not in ("", token) for each, token in last.used.items())
        return last.fingerprint != self.jobs[job].fingerprint or newer

    def end(self, job, how):
        record = self.records[job]
        stop = stop_due(record.last, self.requests[job], RUN.id) or (
            "interrupted" if how == "crash" else None
        )
        failure = Failure("script error", "exit status 1") if how == "fail" else None
        verdict = judged(self.jobs[job], record, replace(record.last, ended=self.tick()), stop, failure)
        self.records[job] = replace(record, attempts=(*record.attempts[:-1], verdict))

    def step(self):
        job = self.rng.choice(list(self.jobs))
        state, chance = self.states()[job], self.rng.random()
        if chance < 0.25:
            self.ask(self.rng.choice(["hold", "release", "retry", "retry", "cancel", "use stale"]), job)
        elif chance < 0.29:
            self.jobs[job] = replace(self.jobs[job], fingerprint=str(self.tick()))
        elif state.ready:
            self.start(job)
        elif state.state is State.RUNNING:
            self.end(job, self.rng.choice(["done", "done", "fail", "crash"]))


@pytest.mark.parametrize("seed", range(10))
def test_only_wanted_starts_happen_and_retries_bring_every_run_to_a_fresh_end(seed):
    rng, met = random.Random(seed), set()
    for _ in range(15):
        world = World(rng)
        for _ in range(120):
            world.step()
            met |= {each.state for each in world.states().values()}
        for job in world.jobs:
            if world.records[job].running:
                world.end(job, "crash")
        for job in world.jobs:
            world.ask("release", job)
            if world.states()[job].state is not State.DONE:
                world.ask("retry", job)
                assert world.states()[job].ready, world.states()[job]
                world.start(job)
                world.end(job, "done")
        assert {each.state for each in world.states().values()} == {State.DONE}
        assert not any(map(world.is_stale, world.jobs))
    assert met == set(State) - {State.PRUNED}
