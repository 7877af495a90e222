"""Searches in the report: trials, their cuts, the best so far and the hours saved."""

import csv
import io
import math

import pytest

import sweepflow
from sweepflow.report import charts, formats, page, terminal
from sweepflow.report.data import as_data
from sweepflow.report.figures import figures_of
from tests.report.searching import SEARCH, STEPS, play
from tests.report.support import compare, report, score

MATRIX = {"lr": [3, 4, 1, 2], "seed": [1, 2]}


def curve(lr, seed, **_):
    """lr 4 is pruned at step 2, with a loss that no full run reaches. One seed of lr 2 is pruned too."""
    if lr == 4 or (lr, seed) == (2, 2):
        return [5, 0.5]
    return [lr + seed / 2 + STEPS - step for step in range(1, STEPS + 1)]


@pytest.fixture
def study(lab):
    return play(lab.study("tuned", {"tune": {"matrix": MATRIX, **SEARCH, "budget": "20h"}}), curve)


def test_a_pruned_job_is_no_failure_and_is_in_no_mean(study):
    made = report(study)
    rows = {row.axes["lr"]: row for row in made.tables[0].rows}
    means = {lr: row.metrics["val_loss"].mean for lr, row in rows.items() if row.n}
    assert means == {3: 3.75, 1: 1.75, 2: 2.5}
    assert [(each.job.id, each.kind) for each in made.left_out] == [
        (job, "pruned") for job in ("tune-4-1", "tune-4-2", "tune-2-2")
    ]
    assert "the best third goes on" in made.left_out[0].reason


def test_the_entrys_goal_decides_before_the_files_and_before_the_names(lab):
    jobs = {"tune": {"matrix": MATRIX, **SEARCH}}
    table = report(play(lab.study("tuned", jobs, report={"goals": {"accuracy": "max"}}), curve)).tables[0]
    assert (table.deciding, [row.axes for row in table.rows if row.best]) == ("val_loss", [{"lr": 1}])


def test_json_has_the_trials_the_best_so_far_and_the_hours_saved(study):
    [search] = as_data(report(study))["searches"]
    trials = [(each["axes"]["lr"], each["state"], each["step"], each["best"]) for each in search["trials"]]
    assert trials[:2] == [(1, "done", 10, True), (3, "done", 10, False)]
    assert sorted(trials[2:]) == [(2, "pruned", 2, False), (4, "pruned", 2, False)]
    hours = (search["gpu_hours"], search["saved_gpu_hours"], search["budget"])
    assert hours == pytest.approx((5 + 3 * 0.2, 3 * 0.8, 20))
    steps = [each[key] for each in search["best_so_far"] for key in ("gpu_hours", "score")]
    assert steps == pytest.approx([2, 3.75, 4.4, 1.75])


def test_every_form_tells_of_the_trials(study):
    made = report(study)
    headline = "4 trials (2 done, 2 pruned); 5.60 of 20 GPU-hours spent; about 2.40 saved by pruning (30%)"
    assert headline in terminal.as_text(made, 200)
    assert "| 4 | pruned | 0.500 | 2 | 0.40 |" in formats.as_markdown(made)
    assert r"4 & pruned & 0.500 & 2 & 0.40 \\" in formats.as_latex(made)
    lines = {line["lr"]: line for line in csv.DictReader(io.StringIO(formats.as_csv(made)))}
    assert [lines["4"][key] for key in ("val_loss_mean", "trial_state", "trial_score")] == [
        "",
        "pruned",
        "0.5",
    ]
    assert page.as_fragment(made).count('class="cut-mark"') == 2
    figures = dict(figures_of(made))
    ends = [line.get_xdata()[-1] for line in figures["tune-val_loss-trials"].axes[0].lines]
    assert ends == [2, 2, 10, 10]
    assert figures["tune-val_loss-best_so_far"].axes[0].lines[0].get_xydata()[-1] == pytest.approx(
        [5.6, 1.75]
    )


def test_a_pruned_job_of_an_older_definition_is_in_no_mean_with_stale_results(study):
    study.write({"tune": {"matrix": MATRIX, **SEARCH, "env": {"CHANGED": "1"}}})
    made = report(study, include_stale=True)
    assert [row.n for row in made.tables[0].rows] == [2, 0, 2, 1]
    assert "done (stale)" in terminal.as_text(made, 200)


def test_groups_that_do_not_compete_each_have_a_best_and_charts(lab):
    entry = {**SEARCH, "matrix": {"data": ["easy", "hard"], "lr": [1, 2]}}
    entry["early_stop"] = {"steps": STEPS, "by": ["data"]}
    study = play(
        lab.study("tuned", {"tune": entry}), lambda data, lr: [lr if data == "easy" else 9 - lr] * STEPS
    )
    [search] = report(study).searches
    assert [row.axes for row in search.rows if row.best] == [
        {"data": "easy", "lr": 1},
        {"data": "hard", "lr": 2},
    ]
    assert [plot.metric for plot in charts.search_plots(search)][2:] == [
        "Each trial's val_loss for data=hard",
        "Best val_loss for data=hard",
    ]


def test_a_diverged_trial_does_not_flatten_the_other_curves(lab):
    curves = {1: [3] + [1] * 9, 2: [3, 2], 3: [3, 2.5], 4: [3, 1e9, math.nan], 5: [math.nan]}
    study = play(
        lab.study("tuned", {"tune": {"matrix": {"lr": list(curves)}, **SEARCH}}), lambda lr: curves[lr]
    )
    plot = next(charts.search_plots(report(study).searches[0]))
    assert (len(plot.trials), plot.y_ticks[-1][1]) == (4, "5")


def test_the_values_that_tpe_chose_are_in_tables_downloads_and_a_study(lab):
    sample = {"count": 3, "method": "tpe", "axes": {"lr": {"uniform": [1, 2]}}}
    study = lab.study("tuned", {"tune": {"matrix": {"sample": sample}, **SEARCH}})
    play(study, lambda lr, trial: [lr] * STEPS, most=2)
    lines = list(csv.DictReader(io.StringIO(formats.as_csv(report(study)))))
    drawn = [float(line["val_loss_mean"]) for line in lines[:2]]
    assert [line["lr"] and float(line["lr"]) for line in lines] == [*drawn, ""]
    loaded = sweepflow.load(study.file)
    assert [job.axes.get("lr") for job in loaded.plan.jobs] == [*drawn, None]
    assert [each.get("lr") for each in loaded.results()] == [*drawn, None]
    assert [each.get("lr") for each in loaded.trials()] == [*sorted(drawn), None]


def test_a_comparison_leaves_pruned_jobs_out(lab, study):
    other = play(lab.study("other", {"tune": {"matrix": MATRIX, **SEARCH}}), curve)
    assert [row.axes["lr"] for row in compare(study, other).tables[0].rows] == [3, 1, 2]


def test_a_service_has_no_results(lab):
    server = {"matrix": {"model": ["a", "b"]}, "service": {"ready": "true"}}
    study = lab.study(
        "served", {"server": server, "eval": {"matrix": {"model": ["a", "b"]}, "uses": "server"}}
    )
    for job in ("server-a", "eval-a"):
        score(study, job, accuracy=0.5)
    made = report(study)
    assert ([table.name for table in made.tables], as_data(made)["missing"]) == (["eval"], ["eval-b"])
