"""`gc --checkpoints`: what goes, what stays, and what becomes of the jobs that need it."""

import json
import os

import pytest

from sweepflow.errors import UsageError
from sweepflow.plan import Job
from sweepflow.state.actions import JobAction
from sweepflow.state.deleted import need_of
from sweepflow.state.freeing import free_checkpoints
from sweepflow.state.opening import plan_actions, with_reruns
from sweepflow.store.records import Freed, Run, RunOptions
from tests.report.support import finish, target
from tests.support.bench import Bench
from tests.support.searches import Sweep


def trainer(*steps, best=None):
    files = {f"checkpoint-{n}/{name}": "{}" for n in steps for name in ("optimizer.pt", "training_args.bin")}
    state = {"best_model_checkpoint": best and f"/old/checkpoint-{best}", "log_history": [{"loss": 1}]}
    return files | {f"checkpoint-{n}/trainer_state.json": json.dumps(state) for n in steps}


def files(*names):
    return dict.fromkeys(names, "x")


def curve(axis, *pairs):
    return {"metrics.json": "\n".join(json.dumps({axis: x, "val_loss": y}) for x, y in pairs)}


STEPS = files("step_10.pt", "optimizer_10.pt", "step_20.pt", "optimizer_20.pt", "step_30.pt")
EPOCHS = files("epoch=0-step=10.ckpt", "epoch=1-step=20.ckpt")
STATE = "checkpoint-30/trainer_state.json"
DATA = files("features.pt", "train.bin", "data/model_inputs.npz", "tokenizer.model", "embeddings.safetensors")


def own(*steps):
    return list(trainer(*steps))


@pytest.mark.parametrize(
    ("written", "keep", "left"),
    [
        (trainer(10, 20, 30) | files("model.bin"), "last", [*own(30), "model.bin"]),
        (trainer(10, 20, 30, best=10) | files("model.bin"), "best", [*own(10), STATE]),
        (trainer(10, 30) | files("checkpoint-10/scores.csv"), "none", [STATE, "checkpoint-10/scores.csv"]),
        (STEPS | files("optimizer_30.pt"), "last", ["step_30.pt", "optimizer_30.pt"]),
        (STEPS, "last", ["step_20.pt", "optimizer_20.pt", "step_30.pt"]),
        (STEPS, "best", list(STEPS)),
        (STEPS | curve("step", (10, 3), (20, 1), (30, 2)), "best", ["step_20.pt", "optimizer_20.pt"]),
        (STEPS | curve("step", (15, 3), (25, 1), (30, 2)), "best", list(STEPS)),
        (EPOCHS | curve("step", (9, 1), (19, 2)), "best", ["epoch=0-step=10.ckpt"]),
        (EPOCHS | files("model.pt") | curve("epoch", (0, 3), (1, 2), (2, 1)), "best", ["model.pt"]),
        (EPOCHS | files("last.ckpt"), "last", ["last.ckpt"]),
        (files("best.pt", "last.pt", "vae.ckpt"), "best", ["best.pt", "vae.ckpt"]),
        (files("best.pt", "last.pt"), "last", ["last.pt"]),
        (files("best.pt"), "last", ["best.pt"]),
        (files("model.pt"), "best", ["model.pt"]),
        (
            files("a/best.pt", "a/last.pt", "b/step_1.pt", "b/step_2.pt"),
            "best",
            ["a/best.pt", "b/step_1.pt", "b/step_2.pt"],
        ),
        (files("a/step_1.pt", "a/step_2.pt", "b/step_1.pt"), "last", ["a/step_2.pt", "b/step_1.pt"]),
        (files("final/model.safetensors") | {"final/config.json": "{}"}, "none", ["final/config.json"]),
        (files("ckpt-1.index", "ckpt-1.data-00000-of-00001", "5/default/d/0a1", "5/_METADATA"), "none", []),
        (DATA | files("model.pkl", ".venv/model.pt"), "none", [*DATA, ".venv/model.pt"]),
        (files("step_5/states.pt", "model_outputs.pt"), "none", ["step_5/states.pt", "model_outputs.pt"]),
        (files("step_5/model.pt", "step_5/probe.npz"), "none", ["step_5/probe.npz"]),
    ],
    ids=range(22),
)
def test_what_is_left(lab, written, keep, left):
    study = lab.study("e", {"train": {}})
    path = finish(study, "train", written).path

    def there():
        return {name for name in written if (path / name).exists()} - {"metrics.json"}

    listed = free_checkpoints(target(study).run_state(), keep)
    assert there() == written.keys() - {"metrics.json"}
    assert free_checkpoints(target(study).run_state(), keep, delete=True) == listed
    assert there() == set(left)
    assert sum(each.bytes for each in listed) == sum(
        len(written[name]) for name in written if not (path / name).exists()
    )


def test_a_mistyped_choice_is_not_taken_for_none(lab):
    with pytest.raises(UsageError):
        free_checkpoints(target(lab.study("e", {"train": {}})).run_state(), "lsat", delete=True)


def test_no_link_is_followed_and_one_that_names_the_best_is_heeded(lab):
    study, shared = lab.study("e", {"train": {"outputs": ["base", "model.pt"]}}), lab.root / "shared"
    (shared / "checkpoint-1").mkdir(parents=True)
    (weights := shared / "checkpoint-1/model.pt").write_text("theirs")
    path = finish(study, "train", files("step_1.pt", "step_2.pt", "checkpoint-3/model.pt")).path
    links = {"base": shared, "model.pt": weights, "checkpoint-3/inner": shared, "best.pt": "step_1.pt"}
    for name, to in (links | {"last.pt": "step_2.pt"}).items():
        (path / name).symlink_to(to)
    free_checkpoints(target(study).run_state(), "best", delete=True)
    assert {each.name for each in path.iterdir()} == {
        ".sweepflow",
        "base",
        "model.pt",
        "best.pt",
        "step_1.pt",
        "checkpoint-3",
    }
    assert weights.read_text() == "theirs" and target(study).run_state().job_states["train"].state == "done"


@pytest.mark.parametrize(
    ("user", "left"),
    [
        ({"needs": ["train"]}, ["best.pt", "last.pt"]),
        ({"after": ["train"], "run": "ls ${{ needs.train.dir }}"}, ["best.pt", "last.pt"]),
        ({"needs": ["train"], "run": "cat ${{ needs.train.dir }}/best.pt"}, ["best.pt"]),
        ({"needs": ["train"], "run": "cat ${{ needs.train.dir }}/metrics.json"}, []),
        ("another experiment", ["last.pt"]),
    ],
)
def test_what_an_unfinished_job_needs_stays(lab, user, left):
    study = lab.study("e", {"train": {}, "failed": {}, **({"eval": user} if isinstance(user, dict) else {})})
    path = finish(study, "train", files("best.pt", "last.pt")).path
    resumable = finish(study, "failed", files("last.pt"), outcome="failed").path / "last.pt"
    if isinstance(user, str):
        lab.study("other", {"eval": {"run": f"cat {path}/last.pt"}})
        lab.cli("status", "other")
    free_checkpoints(target(study).run_state(), "none", delete=True)
    assert sorted(file.name for file in path.glob("*.pt")) == left and resumable.exists()


GONE = Freed("/h/runs/e/train", ("out/model.pt", "checkpoint-5", "final/"))


@pytest.mark.parametrize(
    ("command", "freed", "needed"),
    [
        ("x /h/runs/e/train/out/model.pt", GONE, "certainly"),
        ("x --ckpt='/h/runs/e/train'/checkpoint-5/model.pt", GONE, "certainly"),
        ("x ../train/checkpoint-$N", GONE, "certainly"),
        ("x /h/runs/e/train/final", GONE, "certainly"),
        ("cd /h/runs/e/train; x out/model.pt", GONE, "certainly"),
        ("x /h/runs/e/train", GONE, "perhaps"),
        ("x /h/runs/e/train/out", GONE, "perhaps"),
        ("x", GONE, "perhaps"),
        ("x /h/runs/e/train", Freed(GONE.folder, GONE.files, kept=True), None),
        ("x /h/runs/e/train/metrics.json /h/runs/e/train-2/out/model.pt", GONE, None),
        ("x /h/runs/e/train/final/config.json /h/runs/e/train/checkpoint-50", GONE, None),
        ("x $DATA/m.pt", Freed(GONE.folder, ("/data/m.pt",), ("$DATA/m.pt",)), "certainly"),
    ],
)
def test_whether_a_job_needs_a_deleted_file(command, freed, needed):
    need = need_of(Job("eval", "eval", command, "/", "f", needs=("train",)), "train", freed)
    assert (need and ("certainly" if need.certain else "perhaps")) == needed


WRITE = "echo $$ > ${{ job.dir }}/model.pt; echo $$ > ${{ job.dir }}/pid"
MODEL = "${{ needs.train.dir }}/model.pt"
CHAIN = {
    "base": {"run": WRITE, "outputs": ["model.pt"]},
    "train": {
        "run": "cat ${{ needs.base.dir }}/model.pt; " + WRITE,
        "needs": ["base"],
        "outputs": ["model.pt"],
    },
    "eval": {"run": f"cat {MODEL}", "needs": ["train"], "inputs": [MODEL]},
}
LATER = {"later": {"run": f"cat {MODEL}", "needs": ["train"]}}


def run_all(bench, jobs):
    """Return the jobs that ran."""
    bench.open(jobs)
    assert {bench.try_once(job).kind for job in jobs} == {"success"}
    bench.close()
    return [job for job in jobs if bench.study.record(job).last.run_id == bench.run.id]


def test_results_count_after_gc_and_a_later_job_has_the_files_made_again(bench):
    run_all(bench, CHAIN)
    assert "Deleted 2 checkpoints" in bench.lab.cli(
        "gc", "bench", "--checkpoints", "--keep", "none", "--delete"
    )
    assert not (bench.folder("train").path / "model.pt").exists()
    pid = "${{ needs.train.dir }}/pid"
    jobs = CHAIN | {"table": {"run": f"cat {pid}", "needs": ["train"], "inputs": [pid]}}
    assert run_all(bench, jobs) == ["table"]
    bench.study.write(jobs | LATER)
    forecast = bench.lab.json("simulate", bench.study.file, "--remaining")
    assert [job["id"] for job in forecast["jobs"]] == ["base", "train", "later"]
    assert run_all(bench, jobs | LATER) == ["base", "train", "later"]
    assert set(bench.study.states().values()) == {"done"}
    assert run_all(bench, jobs | LATER) == []
    bench.try_once("train", cleared=1)
    assert bench.study.job("eval").reason == "train has a newer result"


def test_a_job_added_in_mid_run_is_blocked_until_retry_has_the_file_made_again(bench):
    run_all(bench, CHAIN)
    free_checkpoints(target(bench.study).run_state(), "none", delete=True)
    bench.open().study.write(CHAIN | LATER)
    bench.study.reaches("later", "blocked", "model.pt, which was deleted")
    run_state = target(bench.study).run_state()
    assert JobAction.of("retry", run_state, run_state.context.jobs).apply()[:3] == ["base", "train", "later"]
    assert {bench.try_once(job, cleared=1).kind for job in ("base", "train", "later")} == {"success"}
    assert set(bench.study.states().values()) == {"done"}


@pytest.mark.parametrize(
    ("command", "stale", "remade"),
    [(MODEL, "keep", ("train",)), ("${{ needs.train.dir }}", "auto", ()), ("x", "rerun", ("train",))],
)
def test_costly_work_is_made_again_unasked_only_where_the_need_is_certain(lab, command, stale, remade):
    study = lab.study("e", {"train": {"outputs": ["model.pt"]}})
    finish(study, "train", files("model.pt"), ended=9000.0)
    free_checkpoints(target(study).run_state(), "none", delete=True)
    study.write({"train": {"outputs": ["model.pt"]}, "eval": {"needs": ["train"], "run": f"x {command}"}})
    request = RunOptions(stale=stale)
    planned = plan_actions(target(study).run_state().context.plan, study.store, request, {})
    assert with_reruns(Run("run", 0.0, request), planned).remake == remade


def test_outside_its_folder_only_what_the_job_alone_declared_and_wrote_goes(bench):
    (out := bench.lab.root / "out").mkdir()
    (out / "own").mkdir()
    (out / "own/base_model.pt").write_text("there before")
    os.utime(out / "own/base_model.pt", (1, 1))
    write = f"cd {out}; echo 1 | tee own/model.pt shared_model.pt undeclared_model.pt"
    outputs = [f"{out}/own", f"{out}/shared_model.pt"]
    run_all(bench, {"a": {"run": write, "outputs": outputs}, "b": {"run": "true", "outputs": outputs[1:]}})
    [freed] = free_checkpoints(target(bench.study).run_state(), "none", delete=True)
    assert freed.deleted == (f"{out}/own/model.pt",) and len(list(out.rglob("*.pt"))) == 3
    other = {"run": f"ls {out}/own/b"}
    bench.study.write({"a": {"run": write, "outputs": outputs[:1]}, "c": other})
    (out / "own/model.pt").write_text("perhaps c's")
    os.utime(out / "own/model.pt", ns=(bench.folder("a").script(1).stat().st_mtime_ns,) * 2)
    assert free_checkpoints(target(bench.study).run_state(), "none") != []
    finish(bench.study, "c", ended=1e10)
    assert free_checkpoints(target(bench.study).run_state(), "none") == []


def test_pruned_trials_lose_their_checkpoints_and_keep_none_of_the_job_before_them(lab):
    sweep = Sweep(lab, {"x": [1, 2]}, {"base": {}}, needs="base")
    sweep.ran("base", [])
    for job, outcome in (("tune-1", "done"), ("tune-2", "pruned")):
        sweep.ran(job, [1], outcome, used={"base": "base-1"})
    for job in sweep.plan.by_id:
        (sweep.study.store.folder(job).path / "model.pt").write_text("x")
    found = free_checkpoints(target(sweep.study).run_state(), "none", delete=True)
    assert {each.job: each.deleted for each in found} == dict.fromkeys(sweep.plan.by_id, ("model.pt",))
    assert sweep.study.states() == {"tune-1": "done", "tune-2": "pruned", "base": "done"}


def test_the_best_checkpoint_of_a_trial_goes_by_its_entrys_goal(lab):
    pattern = r"epoch (?P<step>\d+) val (?P<val_loss>\S+) (?P<bleu>\S+)"
    sweep = Sweep(lab, {"x": [1]}, metrics={"log": pattern}, goal={"val_loss": "min"})
    sweep.ran("tune-1", ["3 30", "1 10", "2 20"])
    for step in (1, 2, 3):
        (sweep.study.store.folder("tune-1").path / f"step_{step}.pt").write_text("x")
    (found,) = free_checkpoints(target(sweep.study).run_state(), "best")
    assert found.kept == ("step_2.pt",)


def test_the_best_trial_keeps_its_files_for_the_job_that_reads_its_folder(lab):
    sweep = Sweep(
        lab, {"x": [1, 2]}, {"test": {"needs": "tune", "run": "cat ${{ needs.tune.best.dir }}/model.pt"}}
    )
    for x in (1, 2):
        sweep.ran(f"tune-{x}", [x])
        (sweep.study.store.folder(f"tune-{x}").path / "model.pt").write_text("x")
    assert Bench(lab, "sweep").open().try_once("test").kind == "success"
    found = free_checkpoints(target(sweep.study).run_state(), "none")
    assert {each.job: each.deleted for each in found} == {"tune-1": (), "tune-2": ("model.pt",)}
