import json
import os

from sweepflow.state.actions import JobAction
from sweepflow.state.run import RunContextCache, other_run_states, run_state_of
from sweepflow.web.data import Rights, board_data, job_data
from tests.report.support import finish, target
from tests.support.bench import Bench
from tests.support.lab import WAIT

ALL = Rights(act=True, read_output=True)


def data(bench, rights=ALL):
    found = target(bench.study)
    run_state = found.run_state()
    others = other_run_states(found.home, run_state.context.machine, bench.study.name)
    return board_data(run_state, others, found.ref, rights)


def test_each_gpu_shows_its_job_its_use_its_reservation_or_whose_it_is(fake_gpus, bench):
    rows = [[1, 0, 0, 0, 0], [2, 0, os.getpid(), 9000, 55], [3, 0, 0, 0, 0]]
    fake_gpus(*rows)
    jobs = {
        "a": {"run": WAIT, "gpus": 1, "estimate": 2},
        "b": {"gpus": 1, "reservation": "judge", "needs": "a"},
    }
    bench.open(jobs, reservations={"judge": {"gpus": [2]}}).in_background("a")
    bench.study.started("a")
    fake_gpus([1, 0, 0, 2048, 97], *rows[1:])
    shown = data(bench)
    ours, theirs, kept = shown["gpus"]
    assert (ours["tenant"]["job"], ours["memory_bytes"], ours["percent"]) == ("a", 2 * 2**30, 97)
    assert round(ours["tenant"]["due"] - ours["tenant"]["started"]) == 7200
    assert (theirs["tenant"], f"(pid {os.getpid()})" in theirs["taken"]) == (None, True)
    assert (kept["reserved"], ours["reserved"]) == (("judge",), ())
    assert [(bar.job, bar.kind, bar.gpus) for bar in shown["timeline"]] == [
        ("a", "running", (0,)),
        ("a", "forecast", (0,)),
        ("b", "forecast", (2,)),
    ]


def test_an_experiment_that_the_user_may_not_see_is_never_named(bench):
    private = Bench(bench.lab, "private")
    private.open({"first": {"run": WAIT, "gpus": 3}, "second": {"gpus": 4}}).in_background("first")
    try:
        private.study.started("first")
        bench.open({"a": {"gpus": 1, "estimate": 9}})
        assert "would delay private/second" in data(bench)["jobs"][0]["reason"]
        hidden = json.dumps(data(bench, Rights(True, True, {"private"})))
        assert "would delay a job of another experiment" in hidden
        assert not any(word in hidden for word in ("private", '"first"', "second"))
    finally:
        private.study.let_end()


def test_log_lines_and_buttons_go_only_to_those_with_the_right(bench):
    bench.open({"a": {}, "b": {"needs": "a"}, "c": {"hold": True}, "d": {}, "e": {}})
    finish(bench.study, "a", outcome="failed", cause="script error", lines=("KeyError: private",))
    finish(bench.study, "e")
    shown = data(bench)
    offers = [["retry"], ["retry"], ["pause", "release", "cancel"], ["hold", "pause", "bump", "cancel"], []]
    assert [job["can"] for job in shown["jobs"]] == offers
    assert shown["failures"] == [{"reason": "script error", "line": "KeyError: private", "jobs": ["a"]}]
    limited = data(bench, Rights(act=False, read_output=False))
    assert not any(job["can"] for job in limited["jobs"])
    assert "KeyError" not in json.dumps(limited)


def test_a_log_that_links_out_of_the_jobs_folder_is_not_served(bench):
    bench.open({"a": {}})
    log, run_state = finish(bench.study, "a").log(1), target(bench.study).run_state()
    log.write_text("ours\n")
    assert job_data(run_state, run_state.context.by_id["a"])["log"] == ["ours"]
    log.rename(bench.lab.root / "elsewhere")
    log.symlink_to(bench.lab.root / "elsewhere")
    assert job_data(run_state, run_state.context.by_id["a"])["log"] == []


def test_a_kept_campaign_follows_records_actions_and_new_runs(bench):
    kept = RunContextCache()

    def look():
        found = target(bench.study)
        return run_state_of(found.home, found.ref, found.run_state().context.machine, found.run, kept)

    bench.open({"a": {}, "b": {}})
    first = look()
    finish(bench.study, "a")
    JobAction.of("cancel", first, [first.context.by_id["b"]]).apply()
    assert look().context is first.context
    assert [each.state for each in look().job_states.values()] == ["done", "cancelled"]
    bench.open()
    assert look().job_states["b"].state == "waiting"


def test_a_stale_job_can_be_accepted_and_its_command_is_quoted_only_to_those_who_may_read_it(bench):
    bench.open({"a": {"run": "true --key old"}}).try_once("a")
    bench.close()
    bench.study.write({"a": {"run": "true --key new"}})
    [job] = data(bench)["jobs"]
    assert (job["can"], "new" in job["reason"]) == (["accept"], True)
    assert data(bench, Rights(False, False))["jobs"][0]["reason"] == "its definition has changed"
