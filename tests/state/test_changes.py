"""A stale reason says what changed, and `accept` overrules just that change."""

import json

import pytest

from sweepflow.state.changes import command_changes
from sweepflow.store.inputs import read_inputs
from tests.support.searches import Sweep

LONG = "/data/" + "x" * 60


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("t.py --lr 1e-3 --seed 1", "t.py --lr 3e-4 --seed 1", "--lr 1e-3 → 3e-4"),
        ("t.py --lr=1e-3", "t.py --lr=3e-4", "--lr 1e-3 → 3e-4"),
        ("t.py opt.lr=1 'a=[1,2]'", "t.py opt.lr=2 'a=[1,3]'", "opt.lr 1 → 2, a [1,2] → [1,3]"),
        ("t.py --shift -1", "t.py --shift -2", "--shift -1 → -2"),
        ("t.py --sizes 1 2 | tee", "t.py --sizes 1 3 | tee", "--sizes 1 2 → 1 3"),
        ("t.py --a 1", "t.py --fast --a 1 --b 'x y'", "added --fast, added --b 'x y'"),
        ("t.py --a 1 \\\n --b 2", "t.py --b 2", "removed --a 1"),
        ("t.py --a 1 --b 2", "t.py --b 2 --a 1", "the order of its arguments"),
        ("python old.py", "python new.py", "old.py → new.py"),
        ("a --n 1; b\nc --n 2", "a --n 1; b\nc --n 3", "--n 2 → 3"),
        ("opt:\n  lr: 1\nlr: 5\nrun", "opt:\n  lr: 2\nlr: 5\nrun", "opt.lr 1 → 2"),
        ('{\n  "o": {\n    "lr": 1,\n', '{\n  "o": {\n    "lr": 2,\n', "o.lr 1 → 2"),
        (f"t --data {LONG}/a", f"t --data {LONG}/b", f"--data …{'x' * 12}/a → …{'x' * 12}/b"),
        ("echo it's", "echo it's done", "added done"),
        ("w " * 5000 + "--n 1", "w " * 5000 + "--n 2", "--n 1 → 2"),
    ],
    ids=range(15),
)
def test_the_difference_of_two_commands(old, new, said):
    assert ", ".join(command_changes(old, new)) == said


def jobs(lr="1e-3", **more):
    return {
        "a": {"run": f"echo > $SWEEPFLOW_JOB_DIR/out --lr {lr}", "outputs": ["out"], **more},
        "b": {"run": "true", "needs": ["a"]},
    }


def run_all(bench, written=None):
    bench.open(written)
    assert [bench.try_once(job).kind for job in "ab"] == ["success", "success"]
    bench.close()
    return [bench.study.record(job).last.token for job in "ab"]


def test_the_reason_says_as_much_as_the_record_knows(bench):
    run_all(bench, jobs(env={"MODE": "x"}))
    bench.study.write(jobs("3e-4", env={"MODE": "y"}, inputs=["t.py"]))
    detail = "its definition has changed: --lr 1e-3 → 3e-4, MODE x → y"
    assert bench.study.job("a").reason == f"{detail}, added the input t.py"
    file = bench.folder("a").provenance(1)
    file.write_text(json.dumps({**json.loads(file.read_text()), "definition": None}))
    assert bench.study.job("a").reason == detail
    file.write_text("{")
    assert bench.study.job("a").reason == "its definition has changed"


def test_the_reason_names_the_files_of_an_input(bench):
    (source := bench.lab.folder / "src").mkdir()
    for name in ("train.py", "same.py", "old.py"):
        (source / name).write_text(name)
    run_all(bench, jobs(inputs=["src"]))
    (source / "old.py").unlink(), (source / "same.py").touch(), (source / "train.py").write_text("new")
    assert bench.study.job("a").reason == "its input src has changed: old.py (gone), train.py"


def test_an_acceptance_outlasts_runs_and_holds_only_for_its_change(bench):
    script = bench.lab.folder / "train.py"
    script.write_text("one")
    tokens = run_all(bench, jobs(inputs=["train.py"]))
    script.write_text("one  # a comment")
    assert "Accept that too: a" in bench.lab.cli("accept", "bench", "b")
    assert "a: its input train.py has changed" in bench.lab.cli("accept", "bench", "--note", "a comment")
    assert run_all(bench) == tokens
    job = bench.study.job("a")
    assert job.accepted == "its input train.py has changed" and "(a comment)" in job.reason
    for text, state in [("two", "stale"), ("one", "done"), ("one  # a comment", "done")]:
        script.write_text(text)
        assert bench.study.states() == {"a": state, "b": "done"}
    bench.study.write(jobs("3e-4", inputs=["train.py"]))
    assert bench.study.job("a").state == "stale"


def test_accepting_in_a_run_spares_the_redo(bench):
    tokens = run_all(bench, jobs())
    bench.open(jobs("3e-4"))
    assert "Accepted 1 job" in bench.lab.cli("accept", "bench", "a")
    assert [bench.try_once(job).kind for job in "ab"] == ["success", "success"]
    assert [bench.study.record(job).last.token for job in "ab"] == tokens


def test_a_result_whose_output_was_deleted_by_hand_can_be_accepted(bench):
    tokens = run_all(bench, jobs())
    (bench.folder("a").path / "out").unlink()
    assert "its output out is missing" in bench.lab.cli("accept", "bench")
    assert run_all(bench) == tokens


@pytest.mark.parametrize("edit", ["command", "input"])
def test_accepting_an_edit_spares_the_pruned_trials_too(lab, edit):
    script = lab.root / "train.py"
    script.write_text("one")
    settings = {"run": "true", "inputs": [str(script)], "outputs": ["model.pt"]}
    sweep = Sweep(lab, {"x": [1]}, **settings)
    sweep.ran("tune-1", [1], "pruned", inputs=read_inputs(sweep.plan.jobs[0], {}))
    if edit == "input":
        script.write_text("another")
    else:
        sweep.write({"x": [1]}, **settings | {"run": "true --verbose"})

    def planned():
        return [each["change"] for each in lab.json("plan", sweep.study.file, "--diff")["diff"]]

    assert planned() == ["stale"]
    lab.cli("accept", "sweep")
    assert (planned(), sweep.study.states()) == (["done"], {"tune-1": "pruned"})
