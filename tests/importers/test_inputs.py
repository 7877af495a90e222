"""Other tools' files as people really type them."""

import json

import pytest

from tests.importers.support import file_with, imported, own_command, refusal
from tests.spec.support import argv
from tests.spec.test_config import written

CLEAN = {
    "fob": "task: mnist\noptimizer: {name: sgd, lr: [1, 2]}\nengine:\n  plot: false\n",
    "wandb": "program: t.py\nmethod: grid\nparameters:\n  lr: {values: [1, 2]}\n",
    "open-instruct": "model_name_or_path: m\ndataset_mixer:\n  a: 1\n",
}
AWKWARD = ["run=3/step=5.pt", "a b", "it's", "x;y", "$HOME", "-1", "{{.ID}}", "${{ x }}", "${#a[@]}", "é"]
BOMB = "x0: &x0 [a, a]\n" + "".join(f"x{n + 1}: &x{n + 1} [*x{n}, *x{n}]\n" for n in range(40))


@pytest.fixture
def file(tmp_path):
    return lambda text: file_with(tmp_path / "f.yaml", text)


def received(tool, values, file):
    """What the program gets for each of a list of values."""
    if tool == "wandb":
        jobs = imported(tool, file(CLEAN[tool].replace("[1, 2]", values))).plan.jobs
        return [argv('python() { x "$@"; }\n' + own_command(job))[1].removeprefix("--lr=") for job in jobs]
    if tool == "fob":
        jobs = imported(tool, file(CLEAN[tool].replace("[1, 2]", values))).plan.jobs
        return [written(job)["optimizer"]["lr"] for job in jobs]
    (job,) = imported(tool, file(f"model_name_or_path: m\nlr: {values}")).plan.jobs
    words = argv('accelerate() { x "$@"; }\n' + job.command)
    return words[words.index("--lr") + 1 : words.index("--output_dir")]


@pytest.mark.parametrize("tool", ["wandb", "open-instruct"])
def test_values_reach_the_script_as_typed(tool, file):
    typed = [
        "1e-5",
        "3E-4",
        "1.e-3",
        "3.1",
        "3.10",
        "007",
        "010",
        "08",
        "2024-01-05",
        "1:30:00",
        "Adam",
        "adam",
    ]
    values = ", ".join([*typed, "1_000", *map(json.dumps, AWKWARD)])
    assert received(tool, f"[{values}]", file) == [*typed, "1000", *AWKWARD]


def test_values_reach_fobs_config_with_their_meaning(file):
    values = ", ".join(["1e-5, 3E-4, 1.e-3, 1_000, 2024-01-05, org/a, org_a", *map(json.dumps, AWKWARD)])
    wanted = [1e-5, 3e-4, 1e-3, 1000, "2024-01-05", "org/a", "org_a", *AWKWARD]
    assert received("fob", f"[{values}]", file) == wanted


@pytest.mark.parametrize("tool", CLEAN)
def test_no_among_other_words_is_a_word(tool, file):
    assert received(tool, "[no, on, y]", file) == ["no", "on", "y"]


def test_no_by_itself_is_false_as_it_is_to_the_other_tool_and_a_note_says_so(file):
    found = imported("fob", file("task: mnist\noptimizer: sgd\nengine:\n  test: no\n  plot: 'False'"))
    (job,) = found.plan.jobs
    assert written(job)["engine"]["test"] is False and "f.yaml:4: no is read as false" in found.notes[0]


@pytest.mark.parametrize("tool", ["fob", "wandb"])
def test_a_value_that_is_listed_twice_is_named_and_runs_once(tool, file):
    found = imported(tool, file(CLEAN[tool].replace("[1, 2]", "[1, 2, 2]")))
    assert len(found.plan.jobs) == 2 and "'lr' lists 2 twice, which runs once" in found.notes


def test_numbers_in_quotes_count_as_numbers(file):
    sweep = "program: t\nmethod: Random\nrun_cap: '9'\nparameters: {n: {min: '1', max: '3'}}"
    assert sorted(job.axes["n"] for job in imported("wandb", file(sweep)).plan.jobs) == [1, 2, 3]
    engine = "task: mnist\nengine: {devices: '2', sbatch_args: {time: 1:30:00}}"
    job = imported("fob", file(engine)).plan.jobs[0]
    assert (job.gpus, job.estimate) == (2, 1.5)


def test_merge_keys_are_merged(file):
    text = "x: [&a {name: sgd, lr: 1}, &b {wd: 3}]\ntask: mnist\noptimizer: {<<: [*a, *b], lr: 2}"
    assert written(imported("fob", file(text)).plan.jobs[0])["optimizer"] == {"name": "sgd", "lr": 2, "wd": 3}


@pytest.mark.parametrize("tool", CLEAN)
def test_however_it_was_saved_it_gives_the_same_experiment(tool, file):
    path = file(text := CLEAN[tool])
    clean = imported(tool, path).text
    for data in (text.replace("\n", "\r\n").encode("utf-8-sig"), f"---\n{text}".encode("utf-16")):
        path.write_bytes(data)
        assert imported(tool, path).text == clean


@pytest.mark.parametrize("tool", CLEAN)
def test_a_broken_or_oversized_file_is_refused_with_its_place_and_cause(tool, file):
    text, line = CLEAN[tool], CLEAN[tool].count("\n") + 1
    for broken, words in {
        "": "f.yaml:1: the file is empty",
        text + "a: 1\na: 2": f"lines {line} and {line + 1}, with different values",
        text + "a:\n\tb: 1": f"f.yaml:{line + 1}: ",
        text + "---\na: 1": "a second YAML document",
        text + "a: !!python/object/apply:os.getcwd []": f"f.yaml:{line}: ",
        text + "a: " + "[" * 65 + "]" * 65: "SWEEPFLOW_MAX_DEPTH",
        text + BOMB: "SWEEPFLOW_MAX_BYTES",
        text + "#" * 10_000_000: "SWEEPFLOW_MAX_BYTES",
    }.items():
        assert words in refusal(tool, file(broken))
    assert any("with the same value" in note for note in imported(tool, file(text + "a: 1\na: 1")).notes)


@pytest.mark.parametrize(
    ("tool", "text", "words"),
    [
        ("fob", "Task: mnist", "f.yaml:1: unknown key 'Task'\n  fix: did you mean 'task'?"),
        ("fob", "task: mnist\nengine:\n  device: 2", "f.yaml:3: unknown key 'device'"),
        ("fob", "task: mnist\nengine:\n  sbatch_time_factor: 1,5", "decimal comma"),
        (
            "fob",
            "task: mnist\nengine:\n  devices: 1,5",
            "f.yaml:2: 'devices' is '1,5', a number with a decimal",
        ),
        ("fob", f"task: mnist\nengine: { {key: [*range(10)] for key in 'abcdef'} }", "1,000,000 jobs"),
        ("wandb", CLEAN["wandb"] + "comand: [a]", "f.yaml:5: unknown key 'comand'"),
        ("wandb", CLEAN["wandb"] + "metric: {name: a, goal: maximise}", "did you mean 'maximize'"),
        ("wandb", CLEAN["wandb"] + "  a:\n    min: 0,5\n    max: 1", "f.yaml:5: 'a' is '0,5'"),
        ("wandb", CLEAN["wandb"] + "  a: {values: []}", "f.yaml:5: the 'values' of 'a'"),
        ("wandb", CLEAN["wandb"] + "  a: {min: 1, max: 60000}", "120,000 jobs; the limit is 100,000"),
        ("wandb", CLEAN["wandb"].replace("method: grid\n", ""), "names no 'method'"),
        ("open-instruct", "Tasks: []", "did you mean 'tasks'"),
        ("open-instruct", "tasks:\n- resources: {gpucount: 2}", "f.yaml:2: unknown key 'gpucount'"),
        ("open-instruct", "tasks:\n- {command: [python, a.py], timeout: '30:00'}", "ambiguous"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named(tool, text, words, file):
    assert words in refusal(tool, file(text))
