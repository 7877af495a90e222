"""Services, with the real loop, guards and servers."""

import os
import signal

from sweepflow.catalog.registry import choose, compile_source
from sweepflow.guard import causes
from sweepflow.plan import Source
from tests.resources.support import busy
from tests.support.serving import service, user


def kill(study, job):
    os.kill(int((study.probe / f"{job}.pid").read_text()), signal.SIGKILL)


def test_servers_that_fill_the_machine_take_turns_and_a_change_makes_their_users_stale(lab, dispatcher):
    models = {"model": ["a", "b"]}
    jobs = {"server": service(matrix=models, gpus=2), "score": user(matrix=models | {"n": [1, 2]}, gpus=2)}
    study = lab.study("e", jobs)
    dispatcher.start(study.file)
    dispatcher.finish()
    assert (set(study.states().values()), busy()) == ({"done"}, {})
    for model in "ab":
        (served,) = study.record(f"server-{model}").attempts
        for n in (1, 2):
            (scored,) = study.record(f"score-{model}-{n}").attempts
            assert served.ready < scored.started < scored.ended < served.ended
    dispatcher.start(study.file, "run-2")
    dispatcher.finish()
    assert (len(study.record("server-a").attempts), study.record("server-a").earlier) == (1, 0)
    study.write(jobs | {"server": service(matrix=models, gpus=2, env={"BITS": 4})})
    choose(lab.home, compile_source(lab.home, Source(str(study.file))))
    assert study.states()["score-a-1"] == "stale"


def test_a_service_that_dies_is_restarted_and_its_users_keep_their_retries(lab, dispatcher):
    study = lab.study("e", {"server": service(retries=1), "score": user("wait")})
    dispatcher.start(study.file)
    study.started("score")
    kill(study, "server")
    study.started("score", 2)
    study.let_end()
    dispatcher.finish()
    assert [each.cause for each in study.record("score").attempts] == ["service lost", ""]
    assert study.states() == {"server": "done", "score": "done"}


def test_a_user_that_fails_because_its_service_died_is_not_blamed(lab, dispatcher):
    first = "[ $SWEEPFLOW_ATTEMPT != 1 ] || { kill -9 $(cat $PROBE/server.pid); exit 1; }"
    study = lab.study("e", {"server": service(retries=1), "score": {"run": first, "uses": "server"}})
    dispatcher.start(study.file)
    dispatcher.finish()
    assert [each.cause for each in study.record("score").attempts] == ["service lost", ""]


def test_a_service_that_never_gets_ready_fails_its_users_and_shows_its_log(lab, dispatcher):
    server = {
        "run": "echo loading the weights; sleep 300",
        "service": {"ready": "sleep 300", "timeout": "1s"},
    }
    study = lab.study("e", {"server": server, "score": user(gpus=1)})
    dispatcher.start(study.file)
    dispatcher.finish()
    assert study.states() == {"server": "failed", "score": "failed"}
    assert (study.job("server").cause, study.job("score").attempts) == (causes.NOT_READY, 0)
    assert "| loading the weights" in lab.cli("status", "e")


def test_a_service_that_returns_has_failed(lab, dispatcher):
    study = lab.study("e", {"server": {"run": "true", "service": {"ready": "false"}}, "score": user()})
    dispatcher.start(study.file)
    dispatcher.finish()
    assert study.job("server").cause == causes.SERVICE_ENDED
