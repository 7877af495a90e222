"""What participants tell each other, and that a damaged or false notice does no harm."""

import json
import os
import random
import time
from dataclasses import replace

import pytest

from sweepflow.errors import UsageError
from sweepflow.plan import Allocation, Resources
from sweepflow.scheduler.policy import Queue, QueuedJob, Running, decide, explain, simulate, stops
from sweepflow.scheduler.sharing import lending, notices, turns
from sweepflow.scheduler.sharing.turns import Turns
from sweepflow.store.home import Home
from tests.resources.support import leases

GPUS = (0, 1, 2, 3)


def now():
    return time.time() / 3600


def queue(*sizes, **running):
    jobs = tuple(QueuedJob(f"e/job{n}", Resources(size), 1.0, experiment="e") for n, size in enumerate(sizes))
    placed = {f"e/{job}": Running(Allocation(gpus), now() - 0.5) for job, gpus in running.items()}
    return Queue(jobs, GPUS, running=placed)


@pytest.fixture
def ours(lab):
    return Turns(leases())


@pytest.fixture
def theirs(lab):
    other = Turns(leases(Home(lab.root / "other")))
    yield other
    other.leave()


def announce(other, own):
    other.publish(other.join(own, now()))


def starts(turns, own):
    return [start.key for start in decide(turns.join(own, now()), now())]


def test_two_homes_divide_free_gpus_alike(ours, theirs):
    for _ in range(2):
        announce(ours, queue(*[1] * 8))
        announce(theirs, queue(*[1] * 8))
    given = [
        {s.allocation.gpus for s in decide(each.join(queue(*[1] * 8), now()), now())}
        for each in (ours, theirs)
    ]
    assert ([len(each) for each in given], given[0] & given[1]) == ([2, 2], set())


def test_a_wide_job_keeps_its_place_when_the_other_home_comes_to_hold_less(ours, theirs):
    wide = queue(1, 3, job0=(0,))
    wide = replace(wide, entries=(replace(wide.entries[0], hours=100), wide.entries[1]))

    def started_beside(narrow):
        announce(theirs, narrow)
        announce(ours, wide)
        return starts(theirs, narrow), starts(ours, wide)

    long = ours.leases.take([0], 1, "e/job0", "long")
    short = theirs.leases.take([1, 2], 2, "e/job0", "short")
    assert started_beside(queue(2, 1, 1, 1, job0=(1, 2))) == ([], [])
    short.give_back()
    assert started_beside(queue(1, 1, 1)) == ([], ["e/job1"])
    long.give_back()


def test_a_home_that_has_died_or_hangs_has_no_place(ours, theirs):
    announce(theirs, queue(*[1] * 8))
    assert len(starts(ours, queue(*[1] * 8))) == 2
    os.utime(theirs.file.path, (0, time.time() - 2 * notices.STALE_SECONDS))
    assert len(starts(ours, queue(*[1] * 8))) == 4
    os.utime(theirs.file.path)
    theirs.file.close()
    assert len(starts(ours, queue(*[1] * 8))) == 4


def test_a_home_that_leaves_its_turn_unused_is_passed_over(ours, theirs, monkeypatch):
    announce(theirs, queue(*[1] * 8))
    assert len(starts(ours, queue(*[1] * 8))) == 2
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 0)
    assert [len(starts(ours, queue(*[1] * 8))) for _ in range(2)] == [2, 4]


def test_holdings_count_only_where_the_gpus_are_leased(ours, theirs):
    theirs.publish(queue(4, job0=GPUS))
    assert starts(ours, queue(4)) == ["e/job0"]
    lease = theirs.leases.take(GPUS, 4, "e/job0", "token")
    joined = ours.join(queue(4), now())
    (slot,) = [each for each in simulate(joined, now()).slots if each.key == "e/job0"]
    lease.give_back()
    assert slot.start == pytest.approx(now() + 0.5, abs=0.05)


def test_past_use_outlasts_a_restart(lab, ours):
    ours.charge(queue(), now())
    ours.charge(queue(4, job0=GPUS), now() + 1)
    ours.leave()
    assert 3.5 < Turns(leases()).join(queue(), now() + 1).owners[""].use < 4


ODD = (
    None,
    -1,
    0,
    1e300,
    10**30,
    float("nan"),
    "",
    "\x1b[2J",
    "e/job0",
    "x" * 5000,
    [],
    ["e/job0"],
    {},
    True,
    0.5,
)


def spoiled(data, chance):
    if chance.random() < 0.03:
        return chance.choice(ODD)
    if isinstance(data, dict):
        return {key: spoiled(value, chance) for key, value in data.items()}
    return [spoiled(each, chance) for each in data] if isinstance(data, list) else data


def test_no_content_of_a_notice_raises_or_gives_away_a_leased_gpu(lab, ours, theirs):
    own = queue(1, 2, 0, 1, 4, job0=(3,))
    changes = (
        {},
        {"waits_on": ("e/job0",), "gang": "g"},
        {"service": True, "resources": Resources(0, cpus=1)},
    )
    changes += ({"uses": ("e/job2",), "resources": Resources(1, share=0.5, memory=5)}, {"reservation": "r"})
    jobs = tuple(replace(job, **change) for job, change in zip(own.entries, changes, strict=True))
    lease = theirs.leases.take([3], 1, "e/job0", "token")
    announce(theirs, replace(own, entries=jobs, reservations={"r": (2,)}, max_parallel={"e": 3}))
    data, chance, accepted = json.loads(theirs.file.path.read_text()), random.Random(1), 0
    for round_ in range(400):
        text = json.dumps(spoiled(data, chance))
        theirs.file.path.write_text(text[: chance.randrange(len(text))] if round_ % 10 == 0 else text)
        joined = Turns(ours.leases).join(queue(1, 1, 1, 1), now())
        accepted += len(joined.owners) - 1
        assert all(3 not in start.allocation.gpus for start in decide(joined, now()))
        assert (stops(joined, now()), "\x1b" in str(list(explain(joined, now()).values()))) == ([], False)
    lease.give_back()
    assert 50 < accepted < 350


def test_only_plain_files_under_their_owners_number_are_read(lab, ours, theirs):
    announce(theirs, queue(1))
    folder, name = theirs.file.path.parent, theirs.file.path.name
    theirs.file.path.rename(folder / name.replace(str(os.geteuid()), "4242", 1))
    os.mkfifo(folder / name)
    (folder / name.replace("queue", "link")).symlink_to("/dev/zero")
    (folder / name.replace("queue", "folder")).mkdir()
    assert notices.participants(folder) == []


def test_a_loan_outlasts_the_emptying_of_the_shared_folder(lab, ours, theirs):
    lending.lend(ours.leases, "2, 3", "2h")
    for file in ours.leases.folder.iterdir():
        file.unlink()
    assert len(starts(ours, queue(1, 1, 1, 1))) == 2
    assert [loan.gpus for loan in theirs.join(queue(), now()).loans] == [(2,), (3,)]


def test_a_loan_of_over_a_year_is_refused(ours):
    with pytest.raises(UsageError, match="a year"):
        lending.lend(ours.leases, "2", "400d")
