"""Scripts that know nothing of sweepflow give a table and curves."""

from dataclasses import replace
from pathlib import Path

import pytest

from sweepflow.state.freeing import free_checkpoints
from tests.frameworks.support import ENV
from tests.metrics.support import PATTERN
from tests.report.support import report, target
from tests.training.support import needs_extra


def job_of(script, **keys):
    run = f"python {Path(__file__).with_name('unchanged')}/{script}.py --lr 0.1 --out ${{{{ job.dir }}}}"
    return {"run": run, "env": ENV, **keys}


@pytest.mark.parametrize(
    ("package", "script", "keys", "metrics", "steps"),
    [
        ("transformers", "printing", {"metrics": {"log": f"^{PATTERN}"}}, "val_loss", [4, 8, 12]),
        ("lightning", "lightning_tensorboard", {}, "val_loss train_loss_step train_loss_epoch", [3, 7, 11]),
        ("transformers", "hugging_face", {}, "eval_loss loss train_loss", [4, 8, 12]),
    ],
    ids=["printing", "lightning", "trainer"],
)
def test_a_script_gives_a_table_and_curves(bench, package, script, keys, metrics, steps):
    needs_extra(package)
    bench.open({"a": job_of(script, **keys)})
    assert bench.try_once("a").kind == "success", bench.log("a")

    [table] = report(bench.study).tables
    [row] = table.rows
    assert table.metrics == tuple(metrics.split())
    expected = float(bench.log("a").rpartition("expected")[2].split()[0])
    assert row.metrics[table.deciding].mean == pytest.approx(expected, rel=1e-3)
    assert [step for step, _ in row.results[0].readings.curves[table.deciding].points] == steps


def test_the_trainer_finishes_a_pruned_trial_whose_checkpoint_was_deleted(bench):
    needs_extra("transformers")
    search = {"matrix": {"x": [1]}, "goal": {"eval_loss": "min"}, "early_stop": {"steps": 12}}
    bench.open({"a": job_of("hugging_face", **search)})
    assert bench.try_once("a-1").kind == "success", bench.log("a-1")
    record = bench.study.record("a-1")
    bench.folder("a-1").save_attempt(record, replace(record.last, outcome="pruned"))
    [freed] = free_checkpoints(target(bench.study).run_state(), "none", delete=True)
    assert freed.deleted == ("model/checkpoint-12",)

    assert bench.try_once("a-1", cleared=1).kind == "success", bench.log("a-1")
    assert [each.outcome for each in bench.study.record("a-1").attempts] == ["pruned", "done"]
