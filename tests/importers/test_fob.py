import json
from collections import Counter

import pytest

from tests.importers.support import file_with, imported, refusal
from tests.spec.test_config import written
from tests.support.samples import sample

WIDE = ("classification", "segmentation", "translation")
NARROW = ("classification_small", "graph", "graph_tiny", "mnist", "tabular")


@pytest.fixture
def checkout(tmp_path):
    package = tmp_path / "FOB/pytorch_fob"
    file_with(package / "engine/default.yaml", "engine: {devices: null, sbatch_args: {time: 00:30:00}}")
    for task in WIDE:
        file_with(package / f"tasks/{task}/default.yaml", "engine: {devices: 4, sbatch_args: {time: 7200}}")
    for task in NARROW:
        file_with(package / f"tasks/{task}/default.yaml", f"task: {{name: {task}}}")
    return package.parent


@pytest.mark.parametrize(
    ("name", "runs"),
    [("3_benchmark_optimizers", 432), ("4_multiple_task_versions", 8), ("5_slurm", 180), ("mnist", 99)],
)
def test_real_experiments(name, runs):
    found = imported("fob", sample(f"fob/{name}.yaml"))
    assert len({json.dumps(written(job)) for job in found.plan.jobs}) == len(found.plan.jobs) == runs
    assert found.text.count("\n") < 45 and not found.plan.warnings


def test_real_settings(checkout):
    jobs = imported("fob", sample("fob/3_benchmark_optimizers.yaml"), checkout=checkout).plan.jobs
    assert Counter(job.gpus for job in jobs) == {4: 162, 1: 270}
    assert imported("fob", sample("fob/5_slurm.yaml")).plan.slurm == {
        "mode": "array",
        "srun": True,
        "partition": "my_gpu_partition",
    }
    assert imported("fob", sample("fob/mnist.yaml")).plan.slurm["time_factor"] == 1.8
    assert (
        imported("fob", sample("fob/engine_default.yaml")).plan.by_id["train-mnist-adamw_baseline"].estimate
        == 0.5
    )


def test_lists_at_any_depth_are_choices(tmp_path):
    text = """
        task: {name: mnist, model: {width: [8, 16, 8]}}
        optimizer:
          sgd: {lr: 1.e-3, schedule: [{kind: step, every: [1, 2]}, {kind: flat}]}
          lion:
        engine: {seed: [1, 2], log_extra: {grads: [yes, no]}, early_stopping: null}
        evaluation: {output_types: [pdf, png]}
    """
    *runs, plot = imported("fob", file_with(tmp_path / "e.yaml", text)).plan.jobs
    assert len(runs) == 2 * 4 * 4
    assert written(runs[0]) == {
        "task": {"name": "mnist", "model": {"width": 8}},
        "optimizer": {"name": "sgd", "lr": 1e-3, "schedule": {"kind": "step", "every": 1}},
        "engine": {
            "seed": 1,
            "log_extra": {"grads": True},
            "early_stopping": None,
            "run_scheduler": "sequential",
            "plot": False,
        },
    }
    assert (len(plot.after), plot.gpus) == (32, 0) and plot.command.endswith(
        f"evaluate_experiment {tmp_path}/e.yaml"
    )


@pytest.mark.parametrize(
    ("engine", "resources"),
    [
        ("{}", {(1, 0.5), (4, 2)}),
        ("{devices: 2, sbatch_args: {time: 900}}", {(2, 0.25)}),
        ("{devices: [2, 8]}", {(2, 0.5), (8, 0.5), (2, 2), (8, 2)}),
        ("[{devices: 2}, {seed: 3, sbatch_args: {time: '01:00:00'}}]", {(2, 0.5), (2, 2), (1, 1), (4, 1)}),
        ("{accelerator: cpu}", {(0, 0.5), (0, 2)}),
    ],
)
def test_devices_and_times(engine, resources, checkout, tmp_path):
    file = file_with(tmp_path / "e.yaml", f"task: [mnist, translation]\noptimizer: sgd\nengine: {engine}")
    jobs = imported("fob", file, checkout=checkout).plan.jobs[:-1]
    assert {(job.gpus, job.estimate) for job in jobs} == resources and jobs[0].cwd == str(checkout)


def test_slurm_settings_and_the_template(checkout, tmp_path):
    file_with(checkout / "t.sh", "module load x\n__FOB_COMMAND__\n")
    engine = "{run_scheduler: slurm_jobs, sbatch_script_template: t.sh, "
    engine += "sbatch_args: {qos: low, nodes: 2, output: o.log}, save_sbatch_scripts: d}"
    file = file_with(tmp_path / "e.yaml", f"task: mnist\noptimizer: sgd\nengine: {engine}\nextra: 1")
    found = imported("fob", file, checkout=checkout)
    assert found.plan.slurm == {"mode": "jobs", "srun": True, "qos": "low"}
    assert [job.nodes for job in found.plan.jobs] == [2, 1]
    assert all("module load x\nbash " in job.command for job in found.plan.jobs)
    extra, scripts, output = found.notes
    assert "'extra'" in extra and "always keeps its scripts" in scripts and "sets --output itself" in output


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("program: a.py", "no FOB experiment"),
        ("task: mnist\noptimiser: sgd", "e.yaml:2: unknown key 'optimiser'"),
        ("task: [{lr: 1}]", "needs a name"),
        ("task: mnist\nengine: {seed: []}", "e.yaml:2: 'seed' is an empty list"),
        ("task: mnsit", "did you mean 'mnist'"),
        ("task: mnist\nengine: {sbatch_args: {time: '30:00'}}", "ambiguous"),
        ("task: mnist\nengine: {sbatch_args: {qos: [a, b]}}", "several values"),
    ],
)
def test_mistakes(text, words, checkout, tmp_path):
    assert words in refusal("fob", file_with(tmp_path / "e.yaml", text), checkout=checkout)
