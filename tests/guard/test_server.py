"""Guards that are forked from a server behave like those that a task starts."""

import os

import psutil
import pytest

from sweepflow.guard.environment import SERVER_VARIABLE
from sweepflow.guard.server import start_server
from tests.support.lab import WAIT, guard_of


@pytest.fixture
def server(lab, monkeypatch):
    monkeypatch.setenv(SERVER_VARIABLE, "")
    before = set(psutil.Process().children())
    start_server()
    (found,) = set(psutil.Process().children()) - before
    yield found
    if found.is_running():
        found.kill()
        found.wait()


def test_a_job_outlives_the_server_and_later_ones_do_without(bench, server):
    bench.open({"a": {"run": WAIT, "gpus": 1}, "b": {"run": f'[ -z "${SERVER_VARIABLE}" ]'}})
    first = bench.in_background("a")
    assert guard_of(psutil.Process(bench.study.started("a").pid)).parent() == server
    server.kill()
    server.wait()
    bench.study.let_end()
    assert (first.result().kind, bench.try_once("b").kind) == ("success", "success")


def test_the_loss_of_a_forked_guard_is_noticed(bench, server):
    first = bench.open({"a": {"run": WAIT, "gpus": 1}}).in_background("a")
    guard_of(psutil.Process(bench.study.started("a").pid)).kill()
    assert (first.result().kind, bench.study.record("a").last.outcome) == ("retry", "interrupted")


def test_a_secret_in_the_schedulers_environment_is_not_in_the_guards(bench, monkeypatch, request):
    monkeypatch.setenv("HF_TOKEN", "hf_0123")
    request.getfixturevalue("server")
    bench.open({"a": {"run": WAIT}, "b": {"env": {"HF_TOKEN": {"secret": "HF_TOKEN"}}}}).in_background("a")
    guard = guard_of(psutil.Process(bench.study.started("a").pid))
    assert ("HF_TOKEN" in guard.environ(), guard.ppid()) == (False, os.getpid())
