"""Where every job of one run stands."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from sweepflow.campaign.estimates import expected_hours, rehearsal_seconds
from sweepflow.campaign.fit import is_on_cluster, misfits
from sweepflow.campaign.graph import in_order, upstream
from sweepflow.campaign.selection import selected
from sweepflow.campaign.standing import Facts, Standing, standing_of
from sweepflow.catalog.listing import Listing
from sweepflow.catalog.plans import releasers_of
from sweepflow.gpus.machine import Machine
from sweepflow.plan import Job, Plan
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from sweepflow.store.records import Attempt, Mirror, Run, Task
from sweepflow.store.watch import Records

_UNSEEN = Task()


class Campaign:
    """One run of one plan. What holds for as long as both do is worked out once, here."""

    def __init__(
        self, home: Home, plan: Plan, run: Run, machine: Machine, retired: tuple[Job, ...] = ()
    ) -> None:
        self.plan, self.run, self.machine = plan, run, machine
        self.on_cluster = is_on_cluster(plan, run)
        self.experiment = Experiment(home, plan.name).of(run)
        self.records = Records(self.experiment)
        self.jobs = (*plan.jobs, *retired)
        self.by_id = {job.id: job for job in self.jobs}
        self.in_order = (*in_order(plan), *retired)
        self._chosen = selected(plan, run.request)
        self._misfits = {} if run.cluster else misfits(plan, machine, rehearsal=self.experiment.rehearsal)
        self._releasers = releasers_of(plan)

    @classmethod
    def of(cls, home: Home, listing: Listing, run: Run, machine: Machine) -> "Campaign":
        stored = listing.stored(home).with_params({} if run.error else run.request.params)
        return cls(home, stored.plan(), run, machine, listing.retired)

    @property
    def packed(self) -> bool:
        return (self.run.request.order or self.plan.order) == "packed"

    def board(self, mirror: Mirror | None = None) -> "Board":
        """As things are now. `mirror` must be older than this call: a task ends after its job's record."""
        # Before the records, since a ticket goes only after its job's record is final.
        tickets = self.experiment.tickets()
        self.records.refresh()
        tasks = mirror.tasks if mirror else {}
        facts = Facts(
            experiment=self.experiment,
            run=self.run,
            controls=self.experiment.controls(self.run.id),
            tickets=tickets,
            env=self.experiment.env(self.run.id),
            chosen=self._chosen,
            redo=frozenset(self.run.redo),
            releasers=self._releasers,
            record=self.records.__getitem__,
            task=lambda job: tasks.get(job, _UNSEEN),
            may_fail=lambda job: self.by_id[job].allow_failure,
            misfit=lambda job: self._misfits.get(job.id) or self.records.damaged.get(job.id),
        )
        return self.judge(facts, mirror)

    def judge(self, facts: Facts, mirror: Mirror | None = None) -> "Board":
        """On these facts, which for a what-if need not be the true ones."""
        standings: dict[str, Standing] = {}
        for job in self.in_order:
            standings[job.id] = standing_of(job, facts, standings.__getitem__)
        for job in self.jobs[len(self.plan.jobs) :]:
            # Under Airflow, its task is skipped and the job taken back. After `submit`, a person must ask.
            if standings[job.id].pending and not (standings[job.id].sent and self.run.cluster):
                standings[job.id] = Standing("skipped", "its entry was removed")
        if mirror and mirror.active:
            self._wait_behind_tasks(standings, mirror.tasks)
        return Board(self, facts, standings, mirror)

    def _wait_behind_tasks(self, standings: dict[str, Standing], tasks: Mapping[str, Task]) -> None:
        """Airflow orders tasks, not jobs: an ended job's task still waits for the jobs before it."""
        behind: dict[str, tuple[str, ...]] = {}
        for job in self.in_order:
            standing = standings[job.id]
            if standing.state == "running" or tasks.get(job.id, _UNSEEN).finished:
                continue
            inherited = [each for before in upstream(job) for each in behind.get(before, ())]
            if standing.ended:
                own = [before for before in upstream(job) if not standings[before].ended]
                behind[job.id] = tuple(dict.fromkeys(own + inherited))
            elif inherited:
                standings[job.id] = replace(standing, waits_on=(*standing.waits_on, *inherited))


@dataclass(frozen=True)
class Board:
    campaign: Campaign
    facts: Facts
    standings: Mapping[str, Standing]
    mirror: Mirror | None

    @cached_property
    def hours(self) -> Mapping[str, float]:
        """How long each job is expected to take on the clock."""
        jobs, scale = self.campaign.jobs, self.campaign.run.request.rehearse
        if scale:
            return {job.id: rehearsal_seconds(job, scale) / 3600 for job in jobs}
        return expected_hours(jobs, self.campaign.records.__getitem__, correct=bool(self.campaign.run.id))

    @cached_property
    def running(self) -> Mapping[str, Attempt]:
        """Each running job's attempt."""
        jobs = (job for job, standing in self.standings.items() if standing.state == "running")
        return {job: self.facts.record(job).attempts[-1] for job in jobs}

    def troubles(self) -> list[Job]:
        """The jobs that make this run a failure."""
        return [
            job
            for job in self.campaign.plan.jobs
            if (state := self.standings[job.id].state) in ("blocked", "cancelled")
            or (state == "failed" and not job.allow_failure)
        ]
