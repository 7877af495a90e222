"""`simulate --replay`, and the forecast that counts on pruning."""

import json
import math
from random import Random
from statistics import median

import pytest
from typer.testing import CliRunner

from benchmarks.search import ours, peers
from benchmarks.search.tables import TABLES, Curve, tasks_of
from sweepflow.cli import app
from sweepflow.errors import UsageError
from tests.support.samples import sample
from tests.support.searches import Sweep


def simulate(sweep, *options):
    result = CliRunner().invoke(app, ["simulate", *map(str, (sweep.study.file, *options))])
    if isinstance(result.exception, UsageError):
        raise result.exception
    assert result.exit_code == 0, (result.output, result.exception)
    return result


def table(curves, seconds=360):
    rows = (f"{job},{n},{seconds},{x}\n" for job, values in curves.items() for n, x in enumerate(values, 1))
    return "job,step,seconds,loss\n" + "".join(rows)


def saved(sweep, content):
    file = sweep.lab.root / "curves.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def replayed(sweep, curves, gpus=4):
    content = table(curves) if isinstance(curves, dict) else curves
    return json.loads(simulate(sweep, "--replay", saved(sweep, content), "--gpus", gpus, "--json").stdout)


def ends(found):
    return {job["id"]: (job["steps"], job["state"]) for job in found["jobs"]}


FOUR = {f"tune-{x}": [x + 0.5] * 20 for x in (1, 2, 3, 4)}


@pytest.fixture
def four(lab):
    return Sweep(lab, {"x": [1, 2, 3, 4]})


def test_it_gives_the_cost_with_and_without_stopping(four):
    found = replayed(four, FOUR)
    assert list(ends(found).values()) == [(20, "done"), (20, "done"), (2, "pruned"), (2, "pruned")]
    assert (found["gpu_hours"], found["makespan_hours"]) == pytest.approx((4.4, 2))
    assert (found["full"]["gpu_hours"], found["full"]["makespan_hours"]) == pytest.approx((8, 2))
    assert found["best"] == found["full"]["best"] == {"id": "tune-1", "value": 1.5}


def test_it_says_in_words_whether_the_winner_is_kept(four):
    assert "It keeps the winner: tune-1" in simulate(four, "--replay", saved(four, table(FOUR))).output
    late = table(FOUR | {"tune-4": [9] * 19 + [0.1]})
    said = simulate(four, "--replay", saved(four, late)).output
    assert "It loses the winner: tune-4, with loss 0.1 (at step 2: 9, 4th of 4;" in said
    assert "4.4 GPU-hours, against 8" in said


@pytest.mark.parametrize("gpus", [1, 8])
def test_a_grid_from_worst_to_best_is_still_pruned(lab, gpus):
    sweep = Sweep(lab, {"x": list(range(60))})
    found = replayed(sweep, {f"tune-{x}": [60 - x + 1 / n for n in range(1, 21)] for x in range(60)}, gpus)
    assert found["best"]["id"] == "tune-59"
    assert found["gpu_hours"] < found["full"]["gpu_hours"] / 3


@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_repeats_stop_together_and_their_mean_decides(lab, gpus):
    levels = {1: (3, 3), 2: (2, 2), 3: (0, 9), 4: (8, 8), 5: (7, 7)}
    curves = {f"tune-{x}-{seed}": [pair[seed]] * 20 for x, pair in levels.items() for seed in (0, 1)}
    found = replayed(Sweep(lab, {"x": list(levels), "seed": [0, 1]}), curves, gpus)
    assert found["best"] == found["full"]["best"] == {"id": "tune-2-0", "value": 2}
    assert ends(found)["tune-5-0"] == (2, "pruned")
    assert ends(found)["tune-5-1"] == (0 if gpus == 1 else 2, "pruned")


def test_by_keeps_data_sets_apart(lab):
    sweep = Sweep(lab, {"data": ["easy", "hard"], "x": [1, 2, 3]}, early_stop={"steps": 20, "by": ["data"]})
    curves = {f"tune-{d}-{x}": [x + base] * 20 for d, base in (("easy", 0), ("hard", 10)) for x in (1, 2, 3)}
    found = replayed(sweep, curves, 8)
    assert [job for job, end in ends(found).items() if end[1] == "pruned"] == ["tune-easy-3", "tune-hard-3"]
    assert [each["id"] for each in found["winners"]] == ["tune-easy-1", "tune-hard-1"]


def test_nan_ends_a_trial_and_a_blank_is_no_report(four):
    found = replayed(four, FOUR | {"tune-1": [0.1] * 4 + [math.nan] * 16, "tune-4": [""] * 9 + [9] * 11}, 1)
    assert (ends(found)["tune-1"], ends(found)["tune-4"]) == ((5, "pruned"), (10, "pruned"))
    assert found["best"]["id"] == found["full"]["best"]["id"] == "tune-2"


def test_the_budget_and_the_jobs_widths_count(lab):
    found = replayed(Sweep(lab, {"x": [1, 2, 3, 4]}, gpus=2, budget="5h"), FOUR, 2)
    assert sorted(state for _, state in ends(found).values()) == ["done", "done", "skipped", "skipped"]
    assert (found["gpu_hours"], found["full"]["gpu_hours"]) == pytest.approx((8, 16))


def test_a_finished_experiment_is_replayed_under_a_new_rule(lab):
    old = Sweep(lab, {"x": [1, 2, 3, 4, 5]}, name="old", early_stop=False)
    for job, values in FOUR.items():
        old.ran(job, values, hours=2)
    new = Sweep(lab, {"x": [1, 2, 3, 4, 5]})
    result = simulate(new, "--replay", "old", "--json")
    found = json.loads(result.stdout)
    assert ends(found) == ends(replayed(new, FOUR))
    assert (found["gpu_hours"], found["full"]["gpu_hours"]) == pytest.approx((4.4, 8))
    assert "tune-5" in result.stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: "\ufeffMy sweep\n\n" + text.replace(",", ";").replace(".", ",") + ";;;\n",
        lambda text: text.replace("job,step,seconds,loss", "Job, Step ,SECONDS,Loss"),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
        lambda text: text + "tune-1,1,360,1.5\n",
        lambda text: text.replace("\n", ",a note\n", 2).replace("5\n", "5,3\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(four, change):
    assert replayed(four, change(table(FOUR))) == replayed(four, FOUR)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("seconds", "second", "no column seconds.*\n.*rename second"),
        ("tune-1,2,360", "tune-1,2,-1", "line 3: seconds"),
        ("tune-1,2,360", "tune-1,,360", "line 3: step"),
        ("tune-1,2,360,1.5", "tune-1,2,360,oops", "line 3: loss is oops"),
        ("tune-1,2,360,1.5", "tune-1,1,360,7", "lines 2 and 3"),
        ("tune-1,2,", ",2,", "line 3 names no job"),
        ("tune-1,2,", "tune1,2,", "line 3: .*no job tune1\n.*did you mean tune-1"),
        ("tune-2", "tune_2", "line 22: .* no job tune_2\n.*did you mean tune-2"),
    ],
)
def test_a_mistake_is_named_with_its_line(four, old, new, said):
    with pytest.raises(UsageError, match=f"curves.csv: .*{said}"):
        replayed(four, table(FOUR).replace(old, new))


def test_rows_of_jobs_that_the_file_no_longer_has_are_left_out(four):
    result = simulate(four, "--replay", saved(four, table(FOUR | {"tune-5": [0] * 20})), "--json")
    assert json.loads(result.stdout)["best"]["id"] == "tune-1"
    assert "tune-5" in result.stderr


def test_there_must_be_a_search_and_a_source(lab, four):
    with pytest.raises(UsageError, match="cannot read"):
        simulate(four, "--replay", "absent.csv")
    with pytest.raises(UsageError, match="no loss from an ended job"):
        simulate(four, "--replay", "sweep")
    four.study.write({"a": {}})
    with pytest.raises(UsageError, match="nothing to replay"):
        simulate(four, "--replay", "sweep")


def test_the_forecast_is_near_the_replay_also_after_a_run(lab):
    sweep = Sweep(lab, {"x": list(range(60))}, estimate="2h")
    levels = Random(0).sample(range(60), 60)
    real = replayed(sweep, {f"tune-{x}": [levels[x]] * 20 for x in range(60)})

    def forecast():
        return json.loads(simulate(sweep, "--gpus", 4, "--json").stdout)["makespan_hours"]

    before = forecast()
    assert before == pytest.approx(real["makespan_hours"], rel=0.35)
    for x in range(30):
        sweep.ran(f"tune-{x}", [x] * 2, "pruned", hours=0.2)
    assert forecast() == pytest.approx(before)


def test_whatever_the_curves_the_best_value_seen_is_the_result():
    rng = Random(0)
    for _ in range(30):
        curves = [
            Curve([rng.random() for _ in range(12)], [rng.choice((0, 1, 5)) for _ in range(12)], {})
            for _ in range(rng.randint(1, 20))
        ]
        result, full = ours.play(curves), peers.play([(e.losses, e.seconds) for e in curves], None)
        assert full.loss <= result.loss <= min(min(each.losses[:2]) for each in curves)
        assert result.gpu_seconds <= full.gpu_seconds + 1e-6


def test_the_default_rule_on_real_fine_tuning_curves():
    rng, found = Random(1), []
    for curves in [*tasks_of(TABLES[0], sample("curves")).values()] * 3:
        order = rng.sample(curves, len(curves))
        result, full = ours.play(order), peers.play([(e.losses, e.seconds) for e in order], None)
        ratios = full.gpu_seconds / result.gpu_seconds, full.makespan / result.makespan
        found.append((*ratios, result.loss - full.loss <= 1))
    fewer, sooner, near = zip(*found, strict=True)
    assert median(fewer) >= 5.5
    assert median(sooner) >= 4
    assert sum(near) >= 0.95 * len(near)
