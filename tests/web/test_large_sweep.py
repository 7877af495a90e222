"""The board at a laptop's and a phone's width, with 600 jobs whose ids are long and nearly alike."""

import json
import math
import os
import time
from contextlib import ExitStack
from unittest import mock

import pytest
from playwright.sync_api import expect

from sweepflow.store.files import lock_if_free
from sweepflow.store.records import Attempt, Record
from tests.report.support import target
from tests.support.bench import Bench
from tests.support.lab import Lab
from tests.web.browsing import OUT_OF_VIEW, keep_screenshot, press, visit

pytestmark = pytest.mark.slow
MATRIX = {
    "model": [
        "meta-llama/Llama-3.1-8B-Instruct",
        "meta-llama/Llama-3.2-3B-Instruct",
        "Qwen/Qwen2.5-7B-Instruct",
        "mistralai/Mistral-7B-Instruct-v0.3",
    ],
    "dataset": ["HuggingFaceH4/ultrachat_200k", "allenai/tulu-3-sft-mixture", "open-r1/OpenR1-Math-220k"],
    "sample": {"count": 25, "axes": {"lr": {"log_uniform": [1e-6, 1e-3]}, "decay": {"uniform": [0, 0.1]}}},
    "seed": [1, 2],
}
ENDED, GPUS = 72, 8
OVERPRINTED = """(selector) => {
    const boxes = [...document.querySelectorAll(selector)].map((each) => each.getBoundingClientRect());
    return boxes.some((a, i) => boxes.slice(0, i).some((b) => a.left < b.right && b.left < a.right));
}"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """A run that is going: 72 jobs have ended, two of them badly, and 8 run."""
    lab = Lab(tmp_path_factory.mktemp("large"), "virtual:8")
    with mock.patch.dict(os.environ, lab.env), ExitStack() as guards:
        bench = Bench(lab).open({"finetune": {"matrix": MATRIX, "gpus": 1, "estimate": "20m"}})
        for place, job in enumerate(target(bench.study).run_state().context.jobs[: ENDED + GPUS]):
            folder, start = bench.folder(job.id), time.time() - 11400 + place // GPUS * 1200
            outcome = "running" if place >= ENDED else "failed" if place in (20, 41) else "done"
            ended = None if outcome == "running" else start + 1190
            cause = "CUDA out of memory" if outcome == "failed" else ""
            attempt = Attempt(
                *(1, f"t{place}", bench.run.id, outcome, start, job.fingerprint, ended),
                gpus=(place % GPUS,),
                cause=cause,
            )
            folder.save(Record(job.id, (attempt,)))
            floor = 1 + abs(math.log10(job.axes["lr"]) + 4.5) / 4 + job.axes["seed"] / 50
            losses = [floor + 1 / step for step in range(1, 9)]
            (folder.path / "metrics.json").write_text(json.dumps({"eval_loss": losses}))
            if outcome == "running":
                guards.enter_context(lock_if_free(folder.lock))
        yield bench.study


@pytest.mark.parametrize("width", [1280, 390])
def test_what_tells_jobs_apart_is_in_view(browser, server, sweep, width):
    with visit(browser, server, width) as page:
        expect(page.locator("#report tr.best")).to_have_count(1)
        keep_screenshot(page, f"large-{width}")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        for rows, many in (("#queue .job-name", 200), ("#gpus .job-name", GPUS), ("#failures .job-name", 2)):
            assert len(set(page.locator(rows).all_inner_texts())) == many
            assert page.evaluate(OUT_OF_VIEW, rows) == []
        expect(page.locator("[data-gpu='0']")).to_contain_text("Llama-3.1-8B-Instruct tulu-3-sft-mixture lr=")
        expect(page.locator("#matrix .square")).to_have_count(600)
        assert page.evaluate(OUT_OF_VIEW, "#matrix .square, #matrix th, #report tr.best td") == []
        for labels in (".axis span", ".mark span"):
            assert page.locator(labels).count() >= 2
            assert not page.evaluate(OVERPRINTED, labels)
            assert page.evaluate(OUT_OF_VIEW, labels) == []

        page.get_by_label("Columns").select_option("lr")
        assert page.locator("#matrix").get_by_text("25 columns: scroll sideways").count() == 1
        page.locator("[data-gpu='0'] button").click()
        expect(page.locator("#drawer")).to_contain_text("model=meta-llama/Llama-3.1-8B-Instruct")
        assert page.evaluate(OUT_OF_VIEW, "#drawer h2, #drawer .action") == []
        keep_screenshot(page, f"large-{width}-job")


def test_the_queue_is_searched_and_goes_on_to_its_last_job(browser, server, sweep):
    with visit(browser, server) as page:
        rows = page.locator("#queue .line")
        press(page, "Show 200 more of 320")
        press(page, "Show 120 more")
        expect(rows).to_have_count(520)
        page.get_by_label("Find jobs").fill("mistral openr1 seed=2")
        expect(rows).to_have_count(25)
        page.get_by_label("Find jobs").fill("out of memory")
        press(page, "Choose all 2 matching jobs, queued or not")
        expect(page.locator("#drawer .line")).to_have_count(2)
