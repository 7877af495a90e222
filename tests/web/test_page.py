"""The page over time: its address, results that change, a lost login and a lost connection."""

import re

import pytest
from playwright.sync_api import expect

from tests.report.support import fill, score
from tests.support.bench import Bench
from tests.web.browsing import later, press, visit

pytestmark = pytest.mark.slow
GRID = {"train": {"matrix": {"lr": [1, 2]}}, "late": {}}


def ended(lab, name, **top):
    bench = Bench(lab, name).open(GRID, **top)
    fill(bench.study, lambda lr=0: {"accuracy": lr / 4, "loss": lr} if lr else None)
    bench.close()
    return bench


def test_a_reload_keeps_the_experiment_the_job_and_the_options(browser, server, lab):
    ended(lab, "older"), ended(lab, "newer")
    with visit(browser, server, query="?experiment=gone") as page:
        expect(page.locator("#toast")).to_have_text("There is no experiment gone.")
        page.get_by_label("Experiment").select_option("older")
        page.get_by_label("Show", exact=True).select_option("top 1")
        press(page, "train-2: done")
        assert page.url.endswith("?experiment=older&top=1&job=train-2")
        page.reload()
        expect(page.locator("#drawer")).to_contain_text("runs/older/train-2")
        expect(page.locator("#report .figures tbody tr")).to_have_count(1)
        page.keyboard.press("Escape")
        assert "job=" not in page.url


def test_an_ended_sweeps_results_follow_its_metrics_files_and_its_goal(browser, server, lab):
    bench = ended(lab, "study")
    with visit(browser, server) as page:
        leader = page.locator(".leader")
        expect(leader).to_contain_text("lr=2: accuracy 0.5")
        score(bench.study, "train-1", accuracy=0.75, loss=3)
        later(page)
        expect(leader).to_contain_text("1: accuracy 0.75")
        bench.open(GRID, report={"goals": {"loss": "min"}}).close()
        later(page)
        expect(leader).to_contain_text("2: loss 2")


def test_a_lost_connection_and_a_lost_login_are_told_in_words(browser, server, lab):
    ended(lab, "study")
    with visit(browser, server) as page:
        press(page, "late: waiting")
        server.reachable = False
        press(page, "Hold")
        expect(page.locator("#toast")).to_contain_text("Airflow did not answer, so this may not have been")
        expect(page.locator("#trouble")).to_contain_text("Running jobs go on without it. This is how things")
        press(page, "Close")
        press(page, "train-1: done")
        expect(page.locator("#toast")).to_contain_text("Airflow does not answer")
        server.reachable, server.signed_in = True, False
        later(page)
        back_to_the_job = re.compile(r"/api/v2/auth/login\?next=.*job%3Dtrain-1")
        expect(page.get_by_role("link", name="Sign in again")).to_have_attribute("href", back_to_the_job)
        server.signed_in = True
        later(page)
        expect(page.locator("#trouble")).to_be_hidden()


def test_a_browser_with_no_login_is_sent_to_sign_in_and_a_script_is_refused(server, lab):
    server.signed_in = False
    sent = server.client.get("/sweepflow/?job=a", headers={"Accept": "text/html"})
    assert sent.headers["location"] == "/api/v2/auth/login?next=%2Fsweepflow%2F%3Fjob%3Da"
    assert server.client.get("/sweepflow/").status_code == 401


def test_cpu_jobs_that_run_at_once_are_drawn_side_by_side(browser, server, lab):
    bars = [("a", "running", 0, 5), ("b", "done", 1, 4), ("c", "forecast", 5, 7), ("a", "forecast", 5, 9)]
    timeline = [dict(zip(("job", "kind", "start", "end"), bar, strict=True)) for bar in bars]
    lanes = """async (bars) => {
        const { sideBySide } = await import("/sweepflow/assets/timeline.js");
        return sideBySide(bars).map((lane) => lane.map((bar) => bar.job).join(""));
    }"""
    with visit(browser, server) as page:
        assert page.evaluate(lanes, timeline) == ["aa", "bc"]
