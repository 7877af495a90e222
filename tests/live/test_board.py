"""The board in Chromium, on a real Airflow with a run going."""

import json
import re
import socket
import zipfile
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from sweepflow.airflow.services.settings import stored_settings
from sweepflow.catalog.registry import choose, compile_source
from sweepflow.plan import Source
from tests.report.support import fill, finish
from tests.support.lab import QUICK, WAIT
from tests.web.browsing import FLAGS, press

pytestmark = pytest.mark.airflow
ENV = {"AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer"}
MARKUP = "<img src=x>"
API = "/sweepflow/api/dags/board"


@pytest.fixture(scope="module")
def study(airflow):
    """`wide` never fits beside `long`, so its jobs wait for as long as the tests need them to."""
    metrics = """echo '{"accuracy": ${{ 0.5 + index.arm / 4 }}}' > $SWEEPFLOW_JOB_DIR/metrics.json; """
    study = airflow.study(
        "board",
        {
            "long": {"run": WAIT, "gpus": 2, "estimate": 2, "first_look": 0.5},
            "wide": {"matrix": {"size": ["s", "m"], "lr": [1, 2, 3]}, "gpus": 4, "priority": 1},
            "score": {"matrix": {"arm": ["plain", MARKUP]}, "run": metrics + QUICK},
            "broken": {"run": f"echo '{MARKUP}'; {QUICK}"},
            "follower": {"needs": "broken"},
        },
    )
    study.make_fail("broken")
    study.start()
    study.started("long")
    return study


@pytest.fixture(scope="module")
def browser(needs):
    with sync_playwright() as playwright:
        expect.set_options(timeout=90_000)
        yield playwright.chromium.launch(executable_path=needs("chromium"), args=FLAGS.split())


def token_of(airflow, user):
    password = json.loads((airflow.home.airflow / "passwords.json").read_text())[user]
    with client(airflow) as http:
        return http.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]


def client(airflow, user=None):
    cookies = {"_token": token_of(airflow, user)} if user else None
    return httpx.Client(
        base_url=stored_settings(airflow.home).url, cookies=cookies, timeout=90, trust_env=False
    )


@contextmanager
def visit(browser, airflow, user, path):
    """Fails if a script of the board throws, or if anything is fetched from another server."""
    url, faults = stored_settings(airflow.home).url, []
    page = browser.new_page(base_url=url, viewport={"width": 1500, "height": 1100})
    page.set_default_timeout(90_000)
    page.context.add_cookies([{"name": "_token", "value": token_of(airflow, user), "url": url}])
    page.on("pageerror", lambda error: "/sweepflow/" in error.stack and faults.append(error.stack))
    page.on(
        "request",
        lambda request: request.url.removeprefix("blob:").startswith(url) or faults.append(request.url),
    )
    page.goto(path)
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def page(browser, airflow, study):
    with visit(browser, airflow, "admin", "/sweepflow/?dag=board") as page:
        yield page


def test_the_board_shows_a_live_run_inside_airflow(browser, airflow, study):
    with visit(browser, airflow, "admin", "/dags/board") as page:
        page.locator("a[href$='/plugin/sweepflow-board']").click()
        board = page.frame_locator("iframe")
        expect(board.locator("[data-gpu='1']")).to_contain_text(re.compile(r"long.* · 2\.0 h left"))
        expect(board.locator("[data-gpu='2']")).to_contain_text("free")
        expect(board.locator(".bar.running[title^=long]")).to_have_count(2)
        expect(board.locator(".bar.forecast[title^=wide-m-3]")).to_have_count(4)
        expect(board.locator(".times")).to_contain_text(re.compile(r"First look.*Ends.*in 8\.0 h"))
        expect(board.locator("#queue")).to_contain_text("needs 4 GPUs, 2 free; first in line")
        expect(board.locator("#failures")).to_contain_text("ValueError: broken broke")
        expect(board.locator(".leader")).to_have_text(f"Best so far {MARKUP}: accuracy 0.7500")
        expect(board.locator("#report tr.best")).to_contain_text(f"{MARKUP} 1 0.7500")

        expect(board.locator("#matrix th[scope=row]")).to_have_text(["s", "m"])
        board.get_by_label("Columns").select_option("size")
        expect(board.locator("#matrix th[scope=row]")).to_have_text(["1", "2", "3"])

        expect(board.locator("html")).to_have_css("color-scheme", "light")
        page.emulate_media(color_scheme="dark")
        expect(board.locator("html")).to_have_css("color-scheme", "dark")

        press(board, "broken: failed")
        expect(board.locator("#drawer")).to_contain_text("script error: exit status 3")
        page.reload()
        expect(board.locator("#drawer .log")).to_contain_text(f"{MARKUP} working on broken")
        expect(board.locator("#drawer")).to_contain_text("probe.sh 0.3")
        expect(board.locator("#drawer")).to_contain_text(f"Environment{socket.gethostname()}")
        expect(board.locator("img")).to_have_count(0)
        board.get_by_role("link", name="Airflow task").click()
        page.wait_for_url(f"**/dags/board/runs/{study.run_id}/tasks/broken")

        page.locator("a[href='/plugin/sweepflow']").click()
        expect(board.locator("h1")).to_have_text("board")


def test_without_a_login_every_route_refuses(airflow, study):
    paths = ["/sweepflow/", "/sweepflow/assets/main.js", "/sweepflow/api/experiments"]
    paths += [f"{API}/{rest}" for rest in ("board", "jobs/long", "results", "report.csv", "usage")]
    with client(airflow) as stranger, client(airflow, "guest") as guest:
        assert {path: stranger.get(path).status_code for path in paths} == dict.fromkeys(paths, 401)
        assert {path: guest.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)
        assert act(stranger, study, "cancel").status_code == 401


def test_a_browser_with_no_login_signs_in_and_comes_back(browser, airflow, study):
    password = json.loads((airflow.home.airflow / "passwords.json").read_text())["guest"]
    with browser.new_page(base_url=stored_settings(airflow.home).url) as page:
        page.set_default_timeout(90_000)
        page.goto("/sweepflow/?experiment=board&job=long")
        page.locator("[name=username]").fill("guest")
        page.locator("[name=password]").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("#drawer .log")).to_contain_text("working on long")


def act(http, study, action, headers=None, **wish):
    wish = {"run": study.run_id, "jobs": ["long"]} | wish
    return http.post(f"{API}/actions/{action}", json=wish, headers=headers or {"X-Sweepflow": "1"})


def test_a_viewer_sees_all_and_can_change_nothing(browser, airflow, study):
    with visit(browser, airflow, "guest", "/sweepflow/") as page:
        press(page, "long: running")
        expect(page.locator("#drawer .log")).to_contain_text("working on long")
        expect(page.locator("#drawer .action")).to_have_count(0)
    with client(airflow, "guest") as guest:
        for action in ("hold", "release", "retry", "cancel", "accept"):
            assert act(guest, study, action, jobs=["long", "wide-s-1", "broken"]).status_code == 403
    assert (study.job("long").reason[:3], study.job("wide-s-1").state) == ("for", "waiting")


def test_another_site_an_old_page_and_a_path_for_a_name_are_refused(airflow, study):
    with client(airflow, "admin") as admin:
        for headers in (
            {"Accept": "text/html"},
            {"X-Sweepflow": "1", "Origin": "http://127.0.0.1:1"},
            {"X-Sweepflow": "1", "Sec-Fetch-Site": "same-site"},
        ):
            assert act(admin, study, "cancel", headers).status_code == 403
        assert act(admin, study, "cancel", run="an earlier one").status_code == 409
        assert act(admin, study, "cancel", jobs=["long", "../long"]).status_code == 404
        for path in ("/sweepflow/assets/..%2Fapp.py", f"{API}/jobs/%2E%2E", "/sweepflow/api/dags/~/board"):
            assert admin.get(path).status_code == 404
    assert study.job("long").reason.startswith("for")


def test_hold_a_row_and_release_one_of_its_jobs(page, study):
    press(page, "m")
    press(page, "Hold 3")
    expect(page.locator("#matrix .square.held")).to_have_count(3)
    press(page, "wide-m-2: held")
    press(page, "Release")
    expect(page.locator("#toast")).to_have_text("Released 1 job: wide-m-2")
    assert [job for job, state in study.states().items() if state == "held"] == ["wide-m-1", "wide-m-3"]


def test_retry_runs_a_failed_job_and_what_it_blocked_in_the_users_name(page, airflow, study):
    study.reaches("follower", "blocked")
    study.make_fail("broken", False)
    press(page, "broken: failed")
    press(page, "Retry")
    expect(page.get_by_role("button", name="follower: done")).to_have_count(1)
    expect(page.locator("#failures")).to_be_hidden()
    assert (study.starts()["broken"], study.starts()["follower"]) == (2, 1)
    events = airflow.api.call("GET", "eventLogs?event=post_clear_task_instances")["event_logs"]
    assert {event["owner"] for event in events} == {"admin"}


def test_cancel_asks_first_and_stops_jobs_and_retry_takes_up_the_ended_run(page, study):
    press(page, "long: running")
    press(page, "Cancel")
    press(page, "Keep")
    page.keyboard.press("Escape")
    for row in ("s", "m"):
        press(page, row)
        press(page, "Cancel 3")
        press(page, "Yes, cancel 3 jobs")
        expect(page.locator("#toast")).to_contain_text(f"Cancelled 3 jobs: wide-{row}-1")
    assert study.events("term") == []
    page.locator("[data-gpu='0'] button").click()
    press(page, "Cancel")
    press(page, "Yes, cancel 1 job")
    expect(page.locator(".tally")).to_contain_text("7 cancelled")
    assert [event.job for event in study.events("term")] == ["long"]
    assert not any(job.startswith("wide") for job in study.starts())

    expect(page.locator(".name .badge")).to_have_text("ended")
    press(page, "Retry")
    study.started("long", 2)
    expect(page.locator(".name .badge")).to_have_text("running")


@pytest.fixture
def judged(airflow, study, monkeypatch):
    """Two finished experiments. In `tuned`, lr=1 ends better, lr=2 was better, and one result is stale."""
    for name in ("SWEEPFLOW_HOME", "SWEEPFLOW_GPUS", "SWEEPFLOW_EXPERIMENTS"):
        monkeypatch.setenv(name, airflow.env[name])

    def curves(lr, seed, gain=0):
        tasks = {f"task_{number}": number for number in range(200)}
        return {"val_loss": [9, 5 - lr + seed / 8 - gain, 5 + lr + seed / 4 - gain * seed]} | tasks

    matrix = {"lr": [1, 2], "seed": [1, 2, 3]}
    for name, gain in (("base", 0), ("tuned", 0.5)):
        made = airflow.study(name, {"train": {"matrix": matrix}}, report={"goals": {"val_loss": "min"}})
        choose(airflow.home, compile_source(airflow.home, Source(str(made.file))))
        fill(made, lambda lr, seed, gain=gain: curves(lr, seed, gain))
    finish(made, "train-1-3", fingerprint="an older one", gpus=(0, 1), ended=100.0 + 3 * 3600)
    return made


def test_results_are_judged_compared_and_accepted_on_the_board(browser, airflow, judged):
    with visit(browser, airflow, "admin", "/sweepflow/?dag=tuned") as page:
        report, best = page.locator("#report"), page.locator("#report tr.best td")
        expect(report).to_contain_text("The winner of train changes")
        expect(best.nth(1)).to_have_text("2 of 3")
        page.get_by_label("Stale results").select_option("included")
        expect(best.nth(1)).to_have_text("3 (1 stale)")
        expect(report.get_by_text("task_199")).to_be_hidden()
        report.get_by_text("189 more metrics").click()
        expect(report.get_by_text("task_199")).to_be_visible()

        page.get_by_label("Metric", exact=True).fill("val_los")
        page.keyboard.press("Enter")
        expect(report).to_contain_text("did you mean val_loss")
        page.get_by_label("Metric", exact=True).fill("val_*")
        page.keyboard.press("Enter")
        page.get_by_label("Step", exact=True).select_option("best")
        page.get_by_label("Show", exact=True).select_option("top 1")
        expect(report.locator(".figures td")).to_have_text(["2", "3", "2.750 ± 0.125", "★ best"])
        with page.expect_download() as download:
            page.get_by_role("link", name="Figures").click()
        assert "train-val_loss-curves.pdf" in zipfile.ZipFile(download.value.path()).namelist()

        page.get_by_label("Step", exact=True).select_option("last")
        page.get_by_label("Compare against").select_option("base")
        expect(report.locator("tbody tr").last).to_contain_text("-1.000 [-2.242, +0.242] 0.074 paired")

        expect(page.locator("#usage tbody td").nth(3)).to_have_text("6.00")
        page.get_by_label("Period").select_option("last 7 days")
        expect(page.locator("#usage tbody tr")).to_have_count(0)

        press(page, "train-1-3: stale")
        press(page, "Accept")
        press(page, "Yes, accept 1 job")
        expect(page.locator(".tally")).to_contain_text("6 done")
        expect(page.locator("#drawer")).to_contain_text("on the board, by admin")
        expect(report).not_to_contain_text("stale")
    assert judged.record("train-1-3").last.acceptances[0].note == "on the board, by admin"
