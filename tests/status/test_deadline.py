from sweepflow.catalog.registry import compile_source
from sweepflow.plan import Source
from sweepflow.resources.inventory import virtual_machine
from sweepflow.status.deadline import Drop, MoreGpus, assess
from sweepflow.status.forecast import WhatIf, scenario_of, schedule_of

SIX = {"t": {"matrix": {"n": [1, 2, 3, 4, 5, 6]}, "gpus": 1, "estimate": 2, "priority": "${{ -n }}"}}


def deadline(lab, jobs, hours, **top):
    plan = compile_source(lab.home, Source(str(lab.study("due", jobs, **top).file))).plan
    scenario = scenario_of(lab.home, plan, virtual_machine(2), WhatIf())
    return assess(scenario, schedule_of(scenario), hours * 3600)


def test_a_job_that_ends_on_the_deadline_is_in_time(lab):
    assert deadline(lab, SIX, 6).late == ()


def test_the_fewest_jobs_to_drop_and_the_fewest_gpus_to_add(lab):
    found = deadline(lab, SIX, 5)
    assert {job.id for job in found.late} == set(found.drop.jobs) == {"t-1", "t-2"}
    assert (found.drop.gpu_hours, found.drop.end, found.more_gpus) == (4, 4, MoreGpus(3, 4))
    assert deadline(lab, SIX, 3).more_gpus == MoreGpus(6, 2)


def test_what_an_urgent_job_needs_is_kept_and_a_summary_is_saved_by_dropping_others(lab):
    jobs = {
        "base": {"gpus": 2, "estimate": 1, "priority": 9},
        "main": {"gpus": 2, "estimate": 1, "needs": ["base"]},
        "extra": {"gpus": 2, "estimate": 1, "priority": 5},
        "plot": {"estimate": 0.1, "needs": ["extra"]},
        "summary": {"estimate": 0.5, "after": ["main", "extra"], "priority": 10},
    }
    assert deadline(lab, jobs, 2.5).drop == Drop(("extra", "plot"), 2, 2.5)


def test_a_job_longer_than_the_time_left_does_not_condemn_the_rest(lab):
    found = deadline(lab, {**SIX, "long": {"gpus": 1, "estimate": 9, "priority": -9}}, 6)
    assert (found.too_long, found.drop, found.more_gpus) == (("long",), Drop(("long",), 9, 6), MoreGpus(3, 6))


def test_more_gpus_are_not_offered_where_they_would_not_help(lab):
    assert deadline(lab, SIX, 5, max_parallel=2).more_gpus is None


def test_the_command_prints_the_late_jobs_and_both_remedies(lab):
    arguments = ("simulate", lab.study("due", SIX).file, "--gpus", 2, "--deadline", "5h")
    printed = lab.cli(*arguments)
    assert "2 jobs of 6 will not be done by then" in printed
    assert "Without the least urgent (2 jobs, 4.0 GPU-hours), the rest end in 4.0 h" in printed
    assert "On 3 GPUs (1 more), all end in 4.0 h" in printed
    assert lab.json(*arguments)["deadline"]["more_gpus"] == {"gpus": 3, "end": 4}


def test_a_share_costs_its_part_and_added_gpus_are_as_large_as_the_others(lab):
    found = deadline(lab, {"t": {"matrix": {"n": list(range(8))}, "gpu_memory": "40GB", "estimate": 2}}, 3)
    assert (found.drop.gpu_hours, found.more_gpus) == (4, MoreGpus(4, 2))


def test_a_service_is_never_late_and_what_it_needs_is_dropped_only_with_its_users(lab):
    jobs = {
        "train": {"gpus": 1, "estimate": 1, "priority": 9},
        "server": {"gpus": 1, "estimate": 1, "needs": ["train"], "service": {"ready": "true"}},
        "score": {"matrix": {"n": [1, 2, 3]}, "gpus": 1, "estimate": 1, "uses": "server"},
    }
    found = deadline(lab, jobs, 4)
    assert ([job.id for job in found.late], found.too_long) == (["score-3"], ())
    assert found.drop == Drop(("score-3",), 1, 4)
