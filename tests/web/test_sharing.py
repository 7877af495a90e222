"""One-off commands, colleagues and loans on the board."""

import os
import subprocess
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from sweepflow.scheduler.sharing.notices import user_name
from sweepflow.store.loans import lent_gpus
from tests.support.bench import Bench
from tests.web.browsing import OUT_OF_VIEW, keep_screenshot, later, press, visit

pytestmark = pytest.mark.slow
USER = user_name(os.geteuid())


@pytest.fixture
def command(lab):
    """Starts a one-off command, which holds its GPUs until the test ends."""
    started = []

    def start(*options, home="home"):
        script, env = ("bash", "-c", "echo; read -r secret"), {"SWEEPFLOW_HOME": str(lab.root / home)}
        started.append(lab.spawn("exec", *options, "--", *script, stdin=subprocess.PIPE, env=env))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()


def test_commands_and_other_homes_are_on_the_gpus_and_in_the_queue(browser, server, bench, command):
    command("--gpus", 2, "--time", "2h", home="colleague").stdout.readline()
    command("--gpus", 0.5, "--time", "1h").stdout.readline()
    command("--gpus", 4, "--time", "1h", home="colleague").stderr.readline()
    bench.open({"train": {"matrix": {"lr": [1, 2, 3]}, "gpus": 2, "estimate": 3}})
    with visit(browser, server) as page:
        expect(page.locator("[data-gpu='1']")).to_contain_text(f"{USER}: ")
        keep_screenshot(page, "sharing-1280")
        expect(page.locator("[data-gpu='1']")).to_contain_text("2.0 h left")
        expect(page.locator("[data-gpu='2'] .part")).to_have_text(["50%", "50%"])
        expect(page.locator("#queue .title")).to_contain_text("3 jobs and 1 other")
        expect(page.locator("#queue div.line")).to_contain_text("(bash)needs 4 GPUs, in about")
        assert page.locator(".lane").first.locator(".bar.foreign[title*=running]").count() == 1
        assert page.locator(".lane").first.locator(".bar.foreign[title*=forecast]").count() >= 1
    assert "secret" not in server.client.get("/sweepflow/api/dags/bench/board").text


def test_gpus_are_lent_until_a_time_in_the_browsers_zone_and_taken_back(browser, server, bench):
    bench.open({"train": {"gpus": 1}})
    zone = "Asia/Tokyo"
    until = (datetime.now(ZoneInfo(zone)) + timedelta(days=2)).replace(
        hour=9, minute=0, second=0, microsecond=0
    )
    with visit(browser, server, 390, timezone_id=zone) as page:
        press(page, "Lend…")
        for gpu in ("GPU 2", "GPU 3"):
            page.get_by_label(gpu, exact=True).check()
        page.get_by_label("Until").fill(f"{until:%Y-%m-%dT%H:%M}")
        page.get_by_label("To", exact=True).fill("no such user")
        press(page, "Lend")
        expect(page.locator("#toast")).to_contain_text("this machine has no user")
        assert page.evaluate(OUT_OF_VIEW, "#drawer label, #drawer .action") == []
        keep_screenshot(page, "lend-390")
        page.get_by_label("To", exact=True).fill("")
        press(page, "Lend")
        expect(page.locator("[data-gpu='3']")).to_contain_text(f"lent by {USER} until")
        expect(page.locator("#toast")).to_contain_text("09:00. Your jobs there may finish.")
        assert [each.until for each in lent_gpus(bench.lab.home)] == [until.timestamp()] * 2
        expect(page.locator("#drawer")).to_be_hidden()
        keep_screenshot(page, "lent-390")
        press(page, "Take back GPU 2")
        expect(page.locator("[data-gpu='2']")).not_to_contain_text("lent")

        Bench(bench.lab, "private").open({"a": {}})
        server.read_only.add("private")
        later(page)
        expect(page.locator("#gpus .link")).to_have_count(0)
    for change in ("lend", "end"):
        path, body = f"/sweepflow/api/dags/bench/loans/{change}", {"gpus": [3], "until": "1h"}
        assert server.client.post(path, json=body, headers={"X-Sweepflow": "1"}).status_code == 403
    assert [each.uuid for each in lent_gpus(bench.lab.home)] == ["virtual-3"]
