"""Chromium on the board's real routes, with no Airflow running. Airflow's login is left to the live tests."""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = (
    "--disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync"
)
ORIGIN = "http://127.0.0.1"
# The elements that reach beyond their section or the screen, or whose text is cut.
OUT_OF_VIEW = """(selector) => [...document.querySelectorAll(selector)].filter((each) => {
    const [own, box] = [each, each.closest("section, aside")].map((it) => it.getBoundingClientRect());
    return own.left < box.left || own.right > Math.min(box.right, innerWidth)
        || each.scrollWidth > each.clientWidth + 1;
}).map((each) => each.textContent || each.title)"""


@pytest.fixture(scope="module")
def browser(needs):
    with sync_playwright() as playwright:
        expect.set_options(timeout=15_000)
        yield playwright.chromium.launch(executable_path=needs("chromium"), args=FLAGS.split())


class Server:
    """Answers a page's requests in this process, so that no socket is opened."""

    def __init__(self, monkeypatch):
        from airflow.api_fastapi.core_api import security
        from fastapi import FastAPI, HTTPException
        from fastapi.testclient import TestClient

        from sweepflow.web.app import app

        def user():
            if not self.signed_in:
                raise HTTPException(401, "Not authenticated")
            return SimpleNamespace(get_name=lambda: "admin")

        def is_authorized_dag(method, details, **_):
            return method == "GET" or details.id not in self.read_only

        self.signed_in, self.reachable, self.read_only = True, True, set()
        monkeypatch.setitem(app.dependency_overrides, security.get_user, user)
        monkeypatch.setattr(security.DagModel, "get_team_name", lambda _: None)
        manager = SimpleNamespace(is_authorized_dag=is_authorized_dag)
        monkeypatch.setattr(security, "get_auth_manager", lambda: manager)
        root = FastAPI()
        root.mount("/sweepflow", app)
        self.client = TestClient(root, base_url=ORIGIN, follow_redirects=False)

    def answer(self, route):
        if not self.reachable:
            return route.abort()
        request = route.request
        response = self.client.request(
            request.method, request.url, headers=request.headers, content=request.post_data_buffer
        )
        return route.fulfill(status=response.status_code, headers=response.headers, body=response.content)


@contextmanager
def visit(browser, server, width=1280, query="", **options):
    """Fails if a script of the board throws. The page's clock stands still until `later`."""
    faults = []
    page = browser.new_page(viewport={"width": width, "height": 844}, **options)
    page.set_default_timeout(15_000)
    page.clock.install(time=time.time() - 60)
    page.clock.pause_at(time.time())
    page.route("**/*", server.answer)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.goto(f"{ORIGIN}/sweepflow/{query}")
    try:
        yield page
    finally:
        page.close()
    assert faults == []


def later(page):
    """Let the page's next refresh come now, with all that is loaded only now and then."""
    page.clock.fast_forward("10:00")
    # A refresh that was under way has set no timer yet.
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def keep_screenshot(page, name):
    """Save the page in the folder BOARD_SCREENSHOTS, if that is set."""
    if folder := os.environ.get("BOARD_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
