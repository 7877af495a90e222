import json

import pytest

from sweepflow.plan import LateValues
from sweepflow.spec import at_start
from tests.importers.support import file_with, imported, own_command, refusal
from tests.spec.support import argv
from tests.spec.test_config import written
from tests.support.samples import sample

FIXED = (
    "parameters: {lr: {values: [1e-3]}, fast: {value: no}, dims: {value: [1, 2]}, s: {value: 'a; ${{ b }}'}}"
)


@pytest.fixture
def sweep(tmp_path):
    return lambda text, method="grid": file_with(
        tmp_path / "s.yaml", f"program: t.py\nmethod: {method}\n{text}"
    )


def words(job):
    return argv('python() { x "$@"; }\n' + own_command(job), {"WHO": "a b"})


def test_a_real_grid():
    jobs = imported("wandb", sample("wandb/rebrac_d4rl_sweep.yaml")).plan.jobs
    assert len(jobs) == 360
    assert words(jobs[0]) == [
        "src/algorithms/rebrac.py",
        "--config_path=configs/rebrac/door/door_cloned.yaml",
        "--train_seed=10",
    ]


def test_a_real_random_search():
    file = sample("wandb/dalle_mini_sweep.yaml")
    assert "--count" in refusal("wandb", file)
    plan = imported("wandb", file, count=500).plan
    rates = [job.axes["learning_rate"] for job in plan.jobs]
    assert 1.01e-4 <= min(rates) < 1.05e-4 and 0.97e-3 < max(rates) <= 1.01e-3
    assert plan.goals == {"eval/loss": "min"}
    assert own_command(plan.jobs[0]).startswith("python3 train.py --streaming --output_dir ./output ")


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", ["--lr=1e-3", "--fast=False", "--dims=[1, 2]", "--s=a; ${{ b }}"]),
        ("args_no_boolean_flags", ["--lr=1e-3", "--dims=[1, 2]", "--s=a; ${{ b }}"]),
        ("args_no_equals", ["--lr", "1e-3", "--fast", "False", "--dims", "[1, 2]", "--s", "a; ${{ b }}"]),
        ("args_no_hyphens", ["lr=1e-3", "fast=false", "dims=[1,2]", 's="a; ${{ b }}"']),
        ("args_json", [json.dumps({"lr": 1e-3, "fast": False, "dims": [1, 2], "s": "a; ${{ b }}"})]),
    ],
)
def test_the_macros(macro, expected, sweep):
    command = ["${env}", "${interpreter}", "${program}", "--who=${envvar:WHO}", "$x; y", f"${{{macro}}}"]
    (job,) = imported("wandb", sweep(f"command: {json.dumps(command)}\n{FIXED}")).plan.jobs
    assert words(job) == ["t.py", "--who=a b", "$x; y", *expected]
    assert written(job)["dims"] == {"value": [1, 2]} and job.env["WANDB_SWEEP_PARAM_PATH"].endswith(".yaml")


def test_the_json_file(sweep):
    (job,) = imported("wandb", sweep(f"command: [python, '${{args_json_file}}']\n{FIXED}")).plan.jobs
    assert words(job)[0].endswith("/parameters.json") and written(job)["lr"] == 1e-3


def test_nested_parameters_and_awkward_names(sweep):
    text = """parameters:
      opt: {parameters: {lr: {values: [1, 2]}, name: {value: adam}}}
      env: {values: [a]}
      zip: {min: 1, max: 2}
      net: {values: [{dims: [1, 2]}]}
    """
    jobs = imported("wandb", sweep(text)).plan.jobs
    assert len(jobs) == 4
    assert words(jobs[-1])[1:] == ["--opt.lr=2", "--opt.name=adam", "--env=a", "--zip=2", "--net.dims=[1, 2]"]
    assert written(jobs[0])["opt"] == {"value": {"lr": 1, "name": "adam"}}


@pytest.mark.parametrize(
    ("body", "holds"),
    [
        ("min: 1, max: 3", lambda v: v in (1, 2, 3)),
        ("min: 1, max: 3.0", lambda v: isinstance(v, float) and 1 <= v <= 3),
        ("distribution: log_uniform_values, min: 1e-5, max: 1e-3", lambda v: 1e-5 <= v <= 1e-3),
        ("distribution: inv_log_uniform, min: 1, max: 2", lambda v: 0.135 <= v <= 0.368),
        ("distribution: q_log_uniform_values, min: 32, max: 256, q: 8", lambda v: v in range(32, 257, 8)),
        ("distribution: q_normal, mu: 50, sigma: 2", lambda v: isinstance(v, int) and 35 < v < 65),
        ("values: [a, b], probabilities: [1, 0]", lambda v: v == "a"),
    ],
)
def test_distributions(body, holds, sweep):
    file = sweep(f"run_cap: 50\nparameters: {{v: {{{body}}}, w: {{min: 0, max: 1.0}}}}", "random")
    jobs = imported("wandb", file).plan.jobs
    assert len(jobs) == 50 and all(holds(job.axes["v"]) for job in jobs)


def test_the_result_is_utf8_in_any_locale(sweep, lab):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Zoë" in lab.cli("import", sweep("parameters: {a: {value: Zoë}}"), "--from", "wandb", env=locale)


def test_what_has_no_counterpart_is_named(sweep, lab):
    file = sweep(
        "early_terminate: {type: hyperband, strict: true}\nmetric: {name: f1, target: 1}\n"
        "parameters: {a: {values: [1, 2]}}",
        "bayes",
    )
    process = lab.spawn("import", file, "--from", "wandb", "--count", 9)
    out, err = process.communicate()
    for word in ("Bayesian", "early_terminate.strict", "metric.target", "only 2 different"):
        assert word in out and word in err
    assert len(lab.json("plan", file_with(lab.folder / "new.yaml", out))["jobs"]) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("parameters:\n  a: 1", "s.yaml:4: the parameter 'a' must be a mapping"),
        ("parameters: {a: {valeus: [1]}}", "did you mean 'values'"),
        ("parameters: {a: {min: 0.1, max: 1}}", "continuous range"),
        ("parameters: {a: {distribution: beta}}", "no counterpart"),
        ("command: [a, '${argz}', '${args_x}']\n" + FIXED, "${args_x}"),
        ("name: x", "no W&B sweep"),
    ],
)
def test_mistakes(text, words, sweep):
    assert words in refusal("wandb", sweep(text))


@pytest.mark.parametrize(("macro", "prefix"), [("args_override_hydra", "++"), ("args_append_hydra", "+")])
def test_hydras_macros(sweep, macro, prefix):
    text = f'command: [python, "${{program}}", "${{{macro}}}"]\nparameters: {{depth: {{values: [2, 4]}}}}'
    jobs = imported("wandb", sweep(text)).plan.jobs
    assert list(map(words, jobs)) == [["t.py", f"{prefix}depth={depth}"] for depth in (2, 4)]


@pytest.mark.parametrize(
    ("hyperband", "expected"),
    [
        ("min_iter: 2", (20, 2, None)),
        ("max_iter: 27, s: 2", (27, 3, None)),
        ("min_iter: 30, eta: 2", (240, 30, 0.5)),
    ],
)
@pytest.mark.parametrize("more", ["", ", resume: {value: null}"])
def test_bayes_and_early_terminate_become_a_search(sweep, hyperband, expected, more):
    text = (
        f"metric: {{name: f1, goal: maximize}}\nearly_terminate: {{type: hyperband, {hyperband}}}\n"
        f"parameters: {{opt.lr: {{min: 0.1, max: 0.9}}, epochs: {{value: 20}}{more}}}"
    )
    plan = imported("wandb", sweep(text, "bayes"), count=5).plan
    stop = plan.searches["train"].early_stop
    assert (stop.steps, stop.min_steps, stop.keep) == expected
    job = at_start(
        plan.jobs[4], env={}, attempt=1, oom_count=0, resume="", late=LateValues(axes={"opt.lr": 0.25})
    )
    assert words(job) == ["t.py", "--opt.lr=0.25", "--epochs=20"]
    assert written(job).items() >= {"opt.lr": {"value": 0.25}, "epochs": {"value": 20}}.items()
