"""Pausing, bumping, lending and preemption, with the real loop and guards."""

from tests.support.lab import WAIT


def test_a_paused_job_frees_its_gpus_and_resumes_on_release(lab, dispatcher):
    study = lab.study("e", {"first": {"run": WAIT, "gpus": 4}, "second": {"gpus": 4}})
    dispatcher.start(study.file)
    study.started("first")
    lab.cli("pause", "e", "first")
    study.reaches("second", "done")
    study.reaches("first", "held", "paused")
    lab.cli("release", "e")
    study.started("first", 2)
    study.let_end()
    dispatcher.finish()
    assert [(each.cause, each.resumed) for each in study.record("first").attempts] == [
        ("paused", False),
        ("", True),
    ]


def test_a_bumped_job_goes_next_with_what_it_needs(lab, dispatcher):
    jobs = {name: {"gpus": 4, "priority": n} for n, name in enumerate(("first", "filler", "data", "urgent"))}
    jobs["first"]["run"], jobs["urgent"]["needs"] = WAIT, "data"
    study = lab.study("e", jobs)
    dispatcher.start(study.file)
    study.started("first")
    lab.cli("bump", "e", "urgent")
    study.let_end()
    dispatcher.finish()
    assert [event.job for event in study.events("start")] == ["first", "data", "urgent", "filler"]


def test_an_urgent_job_preempts_only_as_many_as_it_needs_and_they_use_no_retry(lab, dispatcher):
    filler = {"run": WAIT, "matrix": {"n": [1, 2, 3, 4]}, "gpus": 1, "priority": 9, "preemptible": True}
    study = lab.study("filler", {"fill": filler})
    dispatcher.start(study.file)
    for n in (1, 2, 3, 4):
        study.started(f"fill-{n}")
    urgent = lab.study("urgent", {"now": {"gpus": 2, "priority": 0}})
    dispatcher.start(urgent.file)
    urgent.reaches("now", "done")
    study.let_end()
    dispatcher.finish()
    outcomes = sorted([each.outcome for each in study.record(f"fill-{n}").attempts] for n in (1, 2, 3, 4))
    assert outcomes == [["done"]] * 2 + [["preempted", "done"]] * 2
    study.assert_sound()


def test_lending_now_moves_a_job_off_the_gpu(lab, dispatcher):
    study = lab.study("e", {"a": {"run": WAIT, "gpus": 1}})
    dispatcher.start(study.file)
    (gpu,) = study.started("a").gpus
    lab.cli("lend", gpu, "--until", "tomorrow 9am", "--now")
    assert study.started("a", 2).gpus != [gpu]
