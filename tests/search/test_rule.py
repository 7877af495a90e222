"""The stopping rule, on trials made by hand."""

import math
from dataclasses import replace

import pytest

from sweepflow.plan import BestOf, EarlyStop, Job, Plan, Search, Source
from sweepflow.search.model import Progress, Repeat, Trial, ranked
from sweepflow.search.order import start_order
from sweepflow.search.rule import Rule, fit_together, rules_of

JOB = Job("tune", "tune", "", "", "", gpus=1)
NAN = math.nan


def repeat(values, state="running", sign=1, first=1, every=1):
    points = [(first + every * place, value) for place, value in enumerate(values)]
    return Repeat(JOB, state, Progress().extended(points, sign))


def trial(*repeats):
    return Trial(tuple(replace(e, job=replace(JOB, id=f"seed-{n}")) for n, e in enumerate(repeats)))


def flat(value, steps, state="running", **how):
    return trial(repeat([value] * steps, state, **how))


def done(*values):
    return [flat(value, 50, "done") for value in values]


def rule(direction="min", winners=1, steps=50, **settings):
    return Rule(Search("loss", direction), EarlyStop(steps, **settings), winners)


def reason(own, others, of=None, **how):
    return (of or rule()).reason_to_stop(own, [*others, own], **how)


def test_the_reason_gives_step_score_rank_and_who_goes_on():
    others = done(*[0.1] * 13, *[0.9] * 4)
    expected = "at step 9: 0.71, 14th of 18; the best third goes on"
    assert reason(flat(0.71, 9), others, rule(min_steps=9)) == expected
    assert reason(flat(0.71, 30), others) == "at step 30: 0.71, 14th of 18; the best 2 go on"


@pytest.mark.parametrize(("step", "places"), [(2, 30), (6, 10), (18, 4), (40, 2)])
def test_the_places_shrink_to_a_third_as_the_step_triples(step, places):
    others = done(*range(1, 90))
    assert not reason(flat(places - 0.5, step), others)
    assert reason(flat(places + 0.5, step), others)


def test_keep_sets_the_part_that_goes_on():
    others, gentle = done(*range(1, 20)), rule(keep=0.5)
    assert not reason(flat(9.5, 2), others, gentle)
    assert reason(flat(10.5, 2), others, gentle).endswith("the best half goes on")


@pytest.mark.parametrize(
    ("of", "own", "stops"),
    [
        (rule(), flat(9, 1), False),
        (rule(), flat(9, 40), True),
        (rule(), flat(9, 41), False),
        (rule(min_steps=1), flat(9, 1), True),
        (rule(min_steps=10), flat(9, 9), False),
        (rule(steps=10), flat(9, 1), False),
        (rule(steps=10), flat(9, 2), True),
        (rule(), flat(9, 1, first=10), False),
        (rule(), flat(9, 1, first=25), True),
        (rule(steps=4), flat(9, 3, first=0), True),
        (rule(steps=4), flat(9, 4, first=0), False),
    ],
)
def test_a_trial_is_judged_from_its_second_report_until_near_its_end(of, own, stops):
    assert bool(reason(own, done(1, 2, 3, 4), of)) == stops


def test_a_score_is_the_best_so_far_and_ties_stop_nobody():
    assert not reason(trial(repeat([0.5, 9, 9, 9])), done(1, 2, 3))
    assert not reason(flat(1, 9), done(1, 1, 1, 1))


def test_a_metric_that_is_maximised_is_shown_as_it_is():
    others = [flat(value, 9, sign=-1) for value in (90, 80)]
    assert reason(flat(70, 9, sign=-1), others, rule("max")).startswith("at step 9: 70, 3rd of 3")
    assert not reason(flat(95, 9, sign=-1), others, rule("max"))


def test_a_trial_that_is_catching_up_goes_on_unless_it_is_far_down():
    rising, parallel = trial(repeat([9, 8, 6, 4])), [trial(repeat([x + 5, x + 4, x + 2, x])) for x in (1, 2)]
    assert not reason(rising, done(1, 2))
    assert reason(rising, parallel)
    assert reason(rising, done(*[1] * 6))


def test_nan_stops_at_once_and_alone():
    assert reason(trial(repeat([NAN]), Repeat(JOB)), []) == "at step 1: NaN"
    assert reason(flat(math.inf, 3), done(1, 2))


@pytest.mark.parametrize(
    "leader",
    [flat(1, 20, "failed"), trial(repeat([1] * 20 + [NAN], "pruned")), trial(repeat([1, NAN], "done"))],
)
def test_a_leader_that_broke_down_stops_nobody(leader):
    assert not reason(flat(5, 9), [leader, leader, *done(1)])


def test_enough_trials_finish_for_those_who_read_them():
    assert not reason(flat(5, 9), [flat(1, 20, "pruned")] * 5)
    assert not reason(flat(5, 30), done(1, 2, 3), rule(winners=3))
    assert reason(flat(5, 30), done(1, 2, 3, 4), rule(winners=3))
    follower = replace(JOB, id="final", name="final", best_of=(BestOf("tune", 3),))
    plan = Plan("p", Source(""), (JOB, follower), searches={"tune": Search("loss", "min", EarlyStop(50))})
    assert rules_of(plan)["tune"].winners == 3


def test_others_count_by_their_score_at_the_same_step():
    late = [trial(repeat([9] * 9 + [1] * 41, "done"))] * 3
    assert not reason(flat(5, 9), late)
    assert reason(flat(5, 20), late)
    assert not reason(flat(5, 9), [flat(1, 5, "done", first=10, every=10)] * 3)
    assert reason(flat(5, 9), [flat(1, 7, "done", first=7, every=7)] * 3)


def test_repeats_are_judged_by_their_mean_once_all_have_reported():
    others = [trial(repeat([x] * 50, "done"), repeat([x] * 50, "done")) for x in (3, 4)]
    assert not reason(trial(repeat([6] * 9), repeat([1] * 9)), others)
    assert reason(trial(repeat([9] * 9), repeat([1] * 4)), others).startswith("at step 4: 5,")
    assert not reason(trial(repeat([9] * 9), repeat([])), others)
    assert not reason(trial(repeat([9] * 9), Repeat(JOB)), others)
    assert reason(trial(repeat([9] * 9), repeat([0], "failed")), others)


def test_one_at_a_time_a_fold_is_compared_with_the_same_fold():
    others = [trial(repeat([x + 10] * 50, "done"), repeat([x] * 50, "done")) for x in (3, 4)]
    assert not reason(trial(repeat([12] * 9), Repeat(JOB)), others, waits=False)
    assert reason(trial(repeat([15] * 9), Repeat(JOB)), others, waits=False)


def test_a_trial_that_was_retried_finishes():
    own = trial(replace(repeat([9, NAN]), retried=True))
    assert not reason(own, done(1, 2))
    assert rule().expected_part(own, [own], 100) == 1


def test_the_forecast_follows_the_rank():
    others = done(*range(1, 30))
    best, middling, poor = (rule().expected_part(flat(x, 2), others, 30) for x in (0, 4.5, 99))
    assert best == pytest.approx(1)
    assert poor == 2 / 50 < middling < 0.2


def test_a_full_run_that_lacks_a_repeat_ranks_last():
    lucky = trial(repeat([0], "done"), repeat([1], "failed"))
    whole = trial(repeat([4], "done"), repeat([2], "done"))
    assert ranked([lucky, flat(0, 3, "pruned"), whole]) == [whole, lucky]


def test_whether_repeats_fit_together():
    plan, three = Plan("p", Source(""), ()), trial(*[Repeat(JOB)] * 3)
    assert [fit_together(plan, three, gpus) for gpus in (2, 3, None)] == [False, True, True]
    assert not fit_together(replace(plan, entry_max_parallel={"tune": 2}), three, 8)


def test_a_grid_starts_spread_out_with_its_repeats_together():
    grid = [replace(JOB, id=f"{n}-{seed}", setting=str(n)) for seed in "ab" for n in range(40)]
    jobs = (replace(JOB, id="prepare", name="prepare"), *grid)
    plan = Plan("p", Source(""), jobs, searches={"tune": Search("loss", "min", EarlyStop(50))})
    first, *order = start_order(plan, jobs)
    assert first.id == "prepare"
    assert sorted(job.id for job in order) == sorted(job.id for job in grid)
    assert [job.setting for job in order[::2]] == [job.setting for job in order[1::2]]
    assert {int(job.setting) // 10 for job in order[:16]} == {0, 1, 2, 3}
