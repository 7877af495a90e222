"""`goal`, `early_stop`, `budget`, the values that TPE chooses, and `needs.NAME.best`."""

import pytest

from sweepflow.errors import SpecError
from sweepflow.plan import BestOf, Distribution, EarlyStop, Job, LateValues, Pick, Search
from sweepflow.spec import at_start
from tests.spec.support import entry, jobs_of, plan_of, refused, schema_errors

TUNED = """
jobs:
  tune:
    matrix:
      data: [a, b]
      sample: {count: 3, method: tpe, axes: {lr: {log_uniform: [1e-5, 1e-2]}, py: [3.9, 3.10]}}
      seed: [1, 2]
    gpus: 1
    run: x ${{ lr }} ${{ py }} ${{ seed }}
    goal: {val_loss: min}
    early_stop: {steps: 50, by: data}
    budget: 200h
  final:
    matrix: {data: [a, b], seed: [1, 5]}
    needs: tune
    run: x ${{ needs.tune.best.axes.lr }} ${{ needs.tune.best.axes.py }}
"""
TPE = "goal: {loss: min}\nmatrix: {sample: {count: 1, method: tpe, axes: {n: {integer: [2, 8]}}}}\n"
GRID = (
    "jobs:\n  t: {matrix: {lr: [1e-4, 2, 3], seed: [1, 2]}, run: x, goal: {acc: max}}\n  f:\n    needs: t\n"
)
PICKS = tuple(
    Pick(f"t{i}", f"/d{i}", {"lr": 0.0001}, {"acc": 0.9 - i / 10}, {"lr": "1e-4"}) for i in range(3)
)


def started(job: Job, **late: object) -> Job:
    return at_start(job, env={}, attempt=2, oom_count=1, resume="", late=LateValues(**late))


def fingerprints(text: str) -> dict[str, str]:
    return {job.id: job.fingerprint for job in plan_of(text).jobs}


def test_the_keys_make_a_search() -> None:
    plan = plan_of(TUNED)
    chosen = {"lr": Distribution(low=1e-5, high=1e-2, log=True), "py": Distribution((3.9, 3.1))}
    assert plan.searches == {"tune": Search("val_loss", "min", EarlyStop(50, by=("data",)), 200, chosen)}
    job = plan.by_id["tune-b-2-1"]
    assert (job.setting, job.trial, job.axes) == ("tune-b-2", 2, {"data": "b", "trial": 2, "seed": 1})
    assert job.command == "x '<lr>' '<py>' 1"
    assert started(job, axes={"lr": 0.00031, "py": 3.1}).command == "x 0.00031 3.10 1"
    assert not plan.warnings and not schema_errors(TUNED)


def test_a_rehearsal_keeps_the_placeholders() -> None:
    assert all(started(job) == job for job in plan_of(TUNED).jobs)


def test_the_goal_and_the_repeats_default_to_the_reports() -> None:
    keys = "matrix: {lr: [1], fold: [0, 1], seed: [7]}\nearly_stop: {steps: 9, min_steps: 2, keep: 1/4}"
    top = "report: {goals: {acc: maximize, loss: min}, repeats: fold}"
    plan = plan_of(entry(keys, top))
    assert plan.searches["a"] == Search("acc", "max", EarlyStop(9, 2, 0.25))
    assert {job.setting for job in plan.jobs} == {"a-1-7"}
    assert not plan_of(entry("matrix: {fold: [0, 1]}", top)).searches


def test_settings_that_print_alike_have_different_names() -> None:
    keys = "matrix: [{x: [1]}, {y: [1]}]\nid: j${{ axes | first }}\ngoal: {loss: min}"
    assert len({job.setting for job in jobs_of(keys)}) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("count: 3", "count: 30"),
        ("val_loss: min", "acc: max"),
        ("steps: 50", "steps: 9, keep: 0.5"),
        ("200h", "5"),
        ("1e-2]", "1]"),
        ("[3.9,", "[3.8, 3.9,"),
    ],
)
def test_the_searchs_own_settings_are_in_no_fingerprint(old: str, new: str) -> None:
    assert fingerprints(TUNED).items() <= fingerprints(TUNED.replace(old, new)).items()


def test_what_is_done_with_a_chosen_value_is_in_the_fingerprint() -> None:
    texts = [
        entry(TPE + f"run: x ${{{{ m }}}}\nlet: {{m: '${{{{ {formula} }}}}'}}", f"vars: {{k: {k}}}")
        for formula, k in (("n * vars.k", 1), ("n * vars.k", 2), ("n + vars.k", 2))
    ]
    assert len({fingerprints(text)["a-0"] for text in texts}) == 3


def test_a_chosen_value_works_wherever_a_late_one_does() -> None:
    (job,) = jobs_of(
        TPE
        + """let: {twice: "${{ n * 2 }}", name: "n${{ axes.n }}"}
run: x $(( ${{ n }} + 1 ))
args: {batch: "${{ twice // 2 ** job.oom_count }}", big: "${{ n > 5 }}", trial: "${{ axes.trial }}"}
env: {NAME: "${{ name | upper }}"}
config: {set: [{model.depth: "${{ n }}"}, {if: n > 7, deep: true}]}"""
    )
    now = started(job, axes={"n": 6})
    assert now.command.endswith("x $(( 6 + 1 )) --batch 6 --big --trial 0") and now.env == {"NAME": "N6"}
    assert "model:\n  depth: 6\nSWEEPFLOW_END" in now.command
    assert "deep: true" in started(job, axes={"n": 8}).command


def test_a_chosen_mapping_binds_its_keys() -> None:
    sample = "{count: 1, method: tpe, axes: {opt: [{name: adam, eps: 1e-8}, {name: sgd, eps: 1e-3}]}}"
    (job,) = jobs_of(
        f"goal: {{loss: min}}\nmatrix: {{sample: {sample}}}\nrun: x ${{{{ name }}}}\nargs: ${{{{ opt }}}}"
    )
    assert started(job, axes={"opt": {"name": "sgd", "eps": 0.001}}).command == "x sgd --name sgd --eps 1e-3"


def test_the_best_is_joined_on_all_but_the_repeat_axes() -> None:
    job = plan_of(TUNED).by_id["final-b-5"]
    assert job.needs == () and job.after == tuple(f"tune-b-{t}-{s}" for t in range(3) for s in (1, 2))
    assert job.best_of == (BestOf("tune", fields=("axes",)),)
    best = Pick("tune-b-1-2", "/d", {"lr": 0.002, "py": 3.1})
    assert started(job, picks={"tune": (best,)}).command == "x 0.002 3.10"


def test_a_second_search_is_not_joined_on_its_trials() -> None:
    second = "  more:\n    needs: tune\n    run: x ${{ n * needs.tune.best.axes.lr }}\n    "
    job = plan_of(TUNED + second + TPE.replace("\n", "\n    ", 1)).by_id["more-0"]
    assert len(job.after) == 12
    assert started(job, axes={"n": 2}, picks={"tune": PICKS}).command == "x 0.0002"


@pytest.mark.parametrize(
    ("expression", "use", "text"),
    [
        ("needs.t.best.axes.lr", BestOf("t", 1, False, ("axes",)), "1e-4"),
        ("needs['t'].best.metrics.acc * 100", BestOf("t", 1, False, ("metrics",)), "90.0"),
        ("needs.t.top[1].dir", BestOf("t", 2, False, ("dir",)), "/d1"),
        (
            "needs.t.top[2 if attempt > 1 else 0].id if false else needs.t.top[2].id",
            BestOf("t", 3, False, ("id",)),
            "t2",
        ),
        ("needs.t.top[rank].id", BestOf("t", 2, False, ("id",)), "t1"),
        ("needs.t.top[:2] | map(attribute='id')", BestOf("t", 2), "t0 t1"),
        ("needs.t.top | map(attribute='dir')", BestOf("t", 3), "/d0 /d1 /d2"),
        ("needs.t.best.id ~ needs.t.dirs | length", BestOf("t", 1, True, ("id",)), "t06"),
    ],
)
def test_what_is_read_of_the_best(expression: str, use: BestOf, text: str) -> None:
    keys = f"    matrix: {{rank: [1]}}\n    let:\n      v: ${{{{ {expression} }}}}\n    run: x ${{{{ v }}}}"
    job = plan_of(GRID + keys).by_id["f-1"]
    assert job.best_of == (use,)
    assert started(job, picks={"t": PICKS[: use.count]}).command == f"x {text}"


@pytest.mark.parametrize(
    ("expression", "picks", "word"),
    [("best.id", (), "no setting"), ("top[2].id", PICKS[:1], "only 1"), ("best.metrics.f1", PICKS, "'f1'")],
)
def test_a_best_that_is_not_there_fails_the_start(
    expression: str, picks: tuple[Pick, ...], word: str
) -> None:
    job = plan_of(GRID + f"    run: x ${{{{ needs.t.{expression} }}}}").by_id["f"]
    with pytest.raises(SpecError, match=word):
        started(job, picks={"t": picks})


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (entry("goal: loss"), "direction"),
        (entry("goal: {loss: low}"), "'low'"),
        (entry("goal: {a: min, b: max}"), "2 metrics"),
        (entry("early_stop: {steps: 5}"), "needs a goal"),
        (entry("goal: {a: min}\nearly_stop: true"), "{steps: 50}"),
        (entry("goal: {a: min}\nearly_stop: {steps: 5, min_steps: 5}"), "stop nothing"),
        (entry("goal: {a: min}\nearly_stop: {steps: 5, keep: 3}"), "between 0 and 1"),
        (entry("goal: {a: min}\nmatrix: {data: [1]}\nearly_stop: {steps: 5, by: dat}"), "'data'"),
        (entry("goal: {a: min}\nmatrix: {seed: [1]}\nearly_stop: {steps: 5, by: seed}"), "averaged"),
        (entry("budget: 0"), "above 0"),
        (entry(TPE.partition("\n")[2]), "needs a goal"),
        (entry(TPE + "gpus: ${{ n }}"), "when the job starts"),
        (entry(TPE + "id: j${{ axes.n }}"), "when the job starts"),
        (entry(TPE + "run: x ${{ n.size }}"), "'size'"),
        (entry(TPE.replace("{n:", "{seed:")), "only repeat"),
        (entry(TPE) + "  b: {run: x, needs: {job: a, where: {n: 2}}}", "needs.a.best"),
        (GRID.replace(", goal: {acc: max}", "") + "    run: x ${{ needs.t.best.id }}", "needs a goal"),
        (GRID + "    run: x ${{ needs.t.best.axes.lrr }}", "'lr'"),
        (GRID + "    run: x ${{ needs.t.bset.id }}", "'best'"),
        (GRID + "    run: x ${{ needs.t.top[3].id }}", "no place 3"),
        (GRID + "    run: x\n    cwd: ${{ needs.t.best.dir }}", "'run'"),
    ],
)
def test_what_cannot_work_is_refused(text: str, word: str) -> None:
    refused(text, word)


@pytest.mark.parametrize(("keys", "word"), [(TPE, "never uses"), ("budget: 5h", "no GPU")])
def test_what_has_no_effect_is_a_warning(keys: str, word: str) -> None:
    (warning,) = plan_of(entry(keys)).warnings
    assert word in warning.message
