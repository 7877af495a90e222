"""Searches, shares of a GPU and services on the board."""

import math
import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from sweepflow.store.files import lock_if_free
from sweepflow.store.records import Attempt, Record
from tests.report.searching import SEARCH, STEPS, play
from tests.report.support import finish, target
from tests.web.browsing import OUT_OF_VIEW, keep_screenshot, later, press, visit

pytestmark = pytest.mark.slow


@pytest.fixture
def start(bench):
    """Puts a running attempt on record, and holds its lock as a guard does."""
    with ExitStack() as guards:

        def start(job, minutes=5, **attempt):
            found, folder = target(bench.study).run_state().context.by_id[job], bench.folder(job)
            began = time.time() - minutes * 60
            running = Attempt(1, f"t-{job}", bench.run.id, "running", began, found.fingerprint, **attempt)
            folder.save(Record(job, (running,)))
            guards.enter_context(lock_if_free(folder.lock))

        yield start


def states(bench):
    return {job: each.state for job, each in target(bench.study).run_state().job_states.items()}


def test_a_search_shows_its_trials_their_cuts_and_what_it_saved(browser, server, bench, monkeypatch):
    def curve(lr, trial, seed):
        floor = 0.3 + abs(math.log10(lr) + 3) / 3 + seed / 100
        return [floor + 1 / step for step in range(1, (STEPS if trial % 3 == 1 else 1 + trial % 3) + 1)]

    sample = {"count": 16, "method": "tpe", "axes": {"lr": {"log_uniform": [1e-5, 1e-1]}}}
    bench.open({"tune": {"matrix": {"sample": sample, "seed": [1, 2]}, **SEARCH, "budget": "200h"}})
    play(bench.study, curve, most=30, run=bench.run.id, gpus=4)
    with visit(browser, server) as page:
        search = page.locator(".search")
        expect(search).to_contain_text("16 trials (5 done, 10 pruned, 1 not started)")
        expect(search).to_contain_text("about 16.0 GPU-hours")
        expect(search.locator(".cut-mark")).to_have_count(10)
        expect(search.locator("tbody tr").last).to_contain_text("the best third goes on")
        expect(page.locator(".leader")).to_contain_text("lr=")
        expect(page.locator("#matrix .square.pruned")).to_have_count(20)
        expect(page.locator("#matrix th[scope=col]")).to_have_text(["1", "2"])
        expect(page.locator("#failures")).to_be_hidden()
        expect(page.locator("#usage th").nth(8)).to_have_text("pruned")
        keep_screenshot(page, "search-1280")
        page.set_viewport_size({"width": 390, "height": 844})
        page.wait_for_selector(".devices.narrow")
        assert (
            page.evaluate(
                OUT_OF_VIEW, ".search td:not(:empty), .search dd, .search figure, #usage .number[data-name]"
            )
            == []
        )
        keep_screenshot(page, "search-390")

        async def airflow(*_):
            pass

        monkeypatch.setattr("sweepflow.web.app._call", airflow)
        page.locator("#matrix .square.pruned").first.click()
        expect(page.locator("#drawer")).to_contain_text("lr=")
        expect(page.locator("#drawer .action")).to_have_text(["Finish"])
        press(page, "Finish")
        expect(page.locator("#toast")).to_contain_text("Queued again 2 jobs")
    assert list(states(bench).values()).count("pruned") == 18


def test_shares_services_cores_and_advice_are_shown(browser, server, bench, start, monkeypatch):
    monkeypatch.setenv("SWEEPFLOW_CPUS", "64")
    monkeypatch.setenv("SWEEPFLOW_MEMORY", "512GB")
    bench.open(
        {
            "probe": {"matrix": {"layer": list(range(1, 25))}, "gpus": 0.25, "estimate": "20m"},
            "server": {"gpus": 2, "service": {"ready": "true"}},
            "score": {"matrix": {"task": ["math", "code"]}, "uses": "server", "cpus": 24, "memory": "100GB"},
            "train": {"gpus": 1},
        }
    )
    peaks = {"peak_gpu_memory": 6 * 10**9, "card_memory": 80 * 10**9, "gpu_percent": 22}
    finish(bench.study, "train", started=time.time() - 1500, ended=time.time() - 600, gpus=(0,), **peaks)
    for layer in range(1, 8):
        start(f"probe-{layer}", minutes=layer, gpus=((layer - 1) // 4,), share=0.25)
    start("server", 9, gpus=(2, 3), host="localhost", port=8000, ready=time.time() - 400)
    start("score-math")
    with visit(browser, server) as page:
        expect(page.locator("#usage")).to_contain_text("train peaked at 6 of 80 GB and 22% use")
        keep_screenshot(page, "shapes-1280")
        expect(page.locator("[data-gpu='0'] .part")).to_have_text(["25%"] * 4)
        expect(page.locator("[data-gpu='1'] .tenant").last).to_have_text("25%free")
        expect(page.locator("[data-gpu='3']")).to_contain_text("serving")
        expect(page.locator(".hosts")).to_have_text("24 of 64 cores100 GB of 512 GB memory")
        tops = "(bars) => bars.map((bar) => bar.style.top).sort()"
        bars = page.locator(".lane").first.locator(".bar.running")
        assert bars.evaluate_all(tops) == ["0%", "25%", "50%", "75%"]
        page.set_viewport_size({"width": 390, "height": 844})
        page.wait_for_selector(".devices.narrow")
        assert page.evaluate(OUT_OF_VIEW, ".tenant > *, .hosts span") == []
        keep_screenshot(page, "shapes-390")

        page.locator(".tenant").get_by_role("button", name="math").click()
        expect(page.locator("#drawer")).to_contain_text("24 cores and 100.0 GB of memory")
        page.locator("#drawer").get_by_role("button", name="server").click()
        expect(page.locator("#drawer")).to_contain_text("serves at localhost:8000")
        expect(page.locator("#drawer")).to_contain_text("A service for 2 jobs")


def test_bump_and_pause_are_for_those_who_may_edit(browser, server, bench, start):
    bench.open({"long": {"gpus": 4}, "next": {"matrix": {"n": [1, 2]}, "gpus": 4}})
    start("long", gpus=(0, 1, 2, 3))
    with visit(browser, server) as page:
        press(page, "next-2: waiting")
        expect(page.locator("#drawer .action")).to_have_text(["Bump", "Hold", "Cancel"])
        press(page, "Bump")
        expect(page.locator("#queue .line").first).to_contain_text("n=2 bumped to the front")
        press(page, "all jobs")
        server.read_only.add("bench")
        later(page)
        expect(page.locator("#drawer .action")).to_have_count(0)
        body = {"run": bench.run.id, "jobs": ["long"]}
        for action in ("bump", "pause"):
            path = f"/sweepflow/api/dags/bench/actions/{action}"
            assert server.client.post(path, json=body, headers={"X-Sweepflow": "1"}).status_code == 403
        server.read_only.clear()
        later(page)
        press(page, "Pause 3")
        press(page, "Yes, pause 3 jobs")
        expect(page.locator("#matrix .square.held")).to_have_count(2)
    assert bench.folder("long").stop_asked(bench.study.record("long").last) == "paused"
