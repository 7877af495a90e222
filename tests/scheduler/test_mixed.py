"""The policy on shares, cores, memory, services, gangs and several people."""

import pytest

from sweepflow.scheduler.policy import OURS, Capacity, Loan, Owner, explain, simulate
from tests.scheduler.scenario import GB, job, on, queue, start_times, started, stopped

PEOPLE = {OURS: Owner("ada", "a"), "b": Owner("bob", "b")}


def many(name, number, *shape, **more):
    return [job(f"{name}{n}", *shape, **more) for n in range(number)]


def test_a_share_goes_to_the_gpu_that_it_fills_best():
    running = {"half": on(0, share=0.5), "most": on(1, share=0.75)}
    jobs = (job("half", 0.5), job("most", 0.75), job("new", 0.25))
    assert started(queue(*jobs, gpus=3, running=running)) == {"new": (1,)}


def test_gpu_memory_passes_over_small_cards_and_says_what_there_is():
    cards = {0: 24 * GB, 1: 80 * GB}
    both = queue(*many("a", 3, gpu_memory=40 * GB), job("huge", gpu_memory=90 * GB), gpus=2, card_bytes=cards)
    assert started(both) == {"a0": (1,), "a1": (1,)}
    assert "the largest has 80.0 GB" in simulate(both).blocked["huge"]


def test_a_stream_of_shares_does_not_starve_a_whole_gpu():
    jobs = (job("first", 0.25, 2), job("whole", 1, priority=1), *many("late", 20, 0.25, 3, priority=2))
    assert start_times(queue(*jobs, gpus=1))["whole"] == 2


def test_memory_is_counted_and_smaller_jobs_do_not_starve_a_large_one():
    jobs = (*many("large", 2, 0, memory=200 * GB), *many("small", 9, 0, 5, memory=100 * GB, priority=1))
    machine = queue(*jobs, gpus=0, capacity={"": Capacity(64, 250 * GB)})
    assert start_times(machine)["large1"] == 1
    assert explain(machine, 0)["large1"].startswith("needs 200.0 GB of memory, 50.0 GB free")


def test_services_that_would_fill_the_machine_take_turns():
    servers = many("server", 2, 2, 0.1, service=True)
    users = [job(f"user{n}", 2, uses=f"server{n}") for n in range(2)]
    times = start_times(queue(*servers, *users, gpus=4))
    assert times == pytest.approx({"server0": 0, "user0": 0.1, "server1": 1.1, "user1": 1.2})


def test_the_repeats_of_a_setting_start_together():
    jobs = (job("first", 1, 2), job("a1", gang="a"), job("a2", gang="a"))
    assert start_times(queue(*jobs, gpus=2)) == {"first": 0, "a1": 2, "a2": 2}


def test_a_priority_counts_only_among_ones_own_jobs():
    jobs = (*many("ours", 8, priority=9), *many("theirs", 8, priority=-9, owner="b"))
    assert len(started(queue(*jobs, gpus=4, owners=PEOPLE))) == 2


def test_of_two_who_hold_as_much_the_one_who_has_used_less_goes_first():
    jobs = (job("ours"), job("theirs", owner="b"))
    heavy = PEOPLE | {OURS: Owner("ada", "a", use=5)}
    assert [bool(started(queue(*jobs, gpus=1, owners=each))) for each in (PEOPLE, heavy)] == [True, False]


def test_preemption_loses_the_least_work_and_only_where_it_helps():
    fillers = many("fill", 3, 1, 9, priority=5, preemptible=True)
    running = {"fill0": on(0), "fill1": on(1, saved=3.9), "fill2": on(2, since=2), "firm": on(3)}
    others = (*fillers, job("firm", 1, 9, priority=5))
    assert stopped(queue(*others, job("urgent", 2), gpus=4, running=running), 4).keys() == {"fill1", "fill2"}
    assert stopped(queue(*others, job("urgent", 4), gpus=4, running=running), 4) == {}


def test_a_job_that_was_preempted_may_get_on_before_it_is_again():
    jobs = (job("fill", 1, 9, priority=5, preemptible=True, preemptions=2), job("urgent"))
    machine = queue(*jobs, gpus=1, running={"fill": on(0)})
    assert [bool(stopped(machine, minutes / 60)) for minutes in (9, 11)] == [False, True]


def test_a_colleague_preempts_down_to_an_even_share():
    jobs = (*many("ours", 4, 1, 9, preemptible=True), *many("theirs", 4, owner="b"))
    running = {f"ours{n}": on(n) for n in range(4)}
    assert len(stopped(queue(*jobs, gpus=4, running=running, owners=PEOPLE), 1)) == 2


def test_lent_gpus_come_back():
    machine = queue(job("wide", 2), gpus=2, owners=PEOPLE, loans=(Loan("ada", (1,), until=3),))
    assert start_times(machine) == {"wide": 3}
