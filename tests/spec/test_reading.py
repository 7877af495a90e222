import codecs
from pathlib import Path

import pytest

from sweepflow.errors import SpecError, UsageError
from sweepflow.plan import Source
from sweepflow.spec import duration_seconds, experiment_files, load, same_value
from tests.spec.support import argv, entry, job_of, jobs_of, plan_of, problems_of, refused


@pytest.mark.parametrize(
    ("typed", "value", "received"),
    [
        *[(text, float(text), text) for text in ("1e-5", "3E-4", "1.e-3", "3.10", ".5")],
        *[(text, int(text), text) for text in ("007", "010", "08", "-1")],
        *[
            (text, text, text)
            for text in ("no", "on", "y", "2024-01-05", "1:30:00", "2024_01", "12e4567", ".inf")
        ],
        ("1_000", 1000, "1000"),
        ("True", True, "True"),
        ("false", False, "false"),
        ("'3'", "3", "3"),
        ("!!str 3", "3", "3"),
    ],
)
def test_a_scalar_has_its_meaning_and_reaches_the_script_as_typed(
    typed: str, value: object, received: str
) -> None:
    job = job_of(f"matrix: {{v: [{typed}]}}\nrun: x ${{{{ v }}}}")
    assert (job.axes["v"], type(job.axes["v"])) == (value, type(value))
    assert argv(job.command) == [received] == [job.labels["v"]]
    assert same_value(received, job, "v")


def test_a_typed_filter_matches_by_meaning() -> None:
    job = job_of("matrix: {lr: [1e-3], dims: [[1, a]], on: [true]}")
    assert (
        same_value("0.001", job, "lr") and same_value("[1, a]", job, "dims") and same_value("True", job, "on")
    )
    assert not (same_value("0.01", job, "lr") or same_value("1", job, "on") or same_value("1", job, "other"))


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("hold: YES", "hold", True),
        ("hold: Off", "hold", False),
        ('gpus: "2"', "gpus", 2),
        ("gpus: ${{ 4 / 2 }}", "gpus", 2),
        ("estimate: 1:30:00", "estimate", 1.5),
        ("estimate: 1h30m", "estimate", 1.5),
        ("estimate: 90 min", "estimate", 1.5),
        ("estimate: 2-00:00:00", "estimate", 48),
        ("estimate: '2'", "estimate", 2),
        ("timeout: 1.5h", "timeout", 5400),
        ("grace: 0", "grace", 0),
        ("stall: 20m", "stall", 1200),
        ("first_look: 25%", "first_look", 0.25),
        ("retries: null", "retries", 0),
        ("env: {OMP_NUM_THREADS: 4, DEBUG: true}", "env", {"OMP_NUM_THREADS": "4", "DEBUG": "true"}),
        ("env: {T: {secret: hf}}", "secrets", {"T": "hf"}),
    ],
)
def test_keys_take_what_people_type(keys: str, field: str, value: object) -> None:
    assert getattr(job_of(keys), field) == value


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("estimate: 30:00", "write 30m or 30:00:00"),
        ("timeout: 90", "needs a unit"),
        ("estimate: 1,5", "decimal comma"),
        ("args: {hours: 1,5}", "decimal comma"),
        ("args: {lr:3}", "space after the ':'"),
        ("matrix: {model: a, b}", "several values go in [...]"),
        ("gpus: 1.5", "whole number"),
        ("gpus: -1", "whole number"),
        ("priority: .nan", "must be a number"),
        ("hold: maybe", "true or false"),
        ("gpu: 2", "did you mean 'gpus'"),
        ("need: []", "did you mean 'needs'"),
        ("order: packed", "top-level"),
        ("launcher: torchrn", "did you mean 'torchrun'"),
        ("args: {lr: ${{ lr }}}", "needs quotes"),
        ("args: [a]", "must be a mapping"),
        ("cwd: {{ a }}", "${{ name }}"),
        ("env: {A: [1]}", "cannot be a list"),
        ("env: {A: {secert: b}}", "secret: NAME"),
        ("run: [a, b]", "not a list"),
        ('run: "a\\0"', "NUL"),
        ("run: echo a: b", "quote the value"),
        ("run: !!python/object/apply:os.getcwd []", "!!python/object"),
        ("run: *.sh", "YAML"),
    ],
)
def test_a_mistake_is_one_problem_on_its_line(keys: str, words: str) -> None:
    refused(entry(keys), words, line=3)


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        (b"", "empty", 1),
        (b"# nothing\n", "empty", 1),
        (b"- a\n", "mapping", 1),
        (b"name: a\n", "no jobs", 1),
        (b"jobs:\n\ta: {run: x}\n", "tab", 2),
        (b"jobs: {a: {run: x}}\n---\njobs: {}\n", "second YAML document", 3),
        (b"Jobs: {a: {run: x}}\n", "did you mean 'jobs'", 1),
        (b"jobs:\n  a: {run: caf\xe9}\n", "UTF-8", 2),
        (b"jobs:\n  a: {run: \x07}\n", "control character", 2),
        (b"jobs:\n  a:\n", "no 'run'", 2),
        (b"jobs:\n  a:\n    run: x\n    run: y\n", "lines 3 and 4", 4),
        (b"jobs:\n  a:\n    run: 'x\n    gpus: 1\n", "YAML", 3),
        (b"x-a: &a [*a]\n", "no anchor", 1),
        ("name:\u00a0a\njobs: {a: {run: x}}\n".encode(), "no-break", 1),
        (b"```yaml\njobs: {a: {run: x}}\n```\n", "code fence", 1),
    ],
)
def test_a_broken_file_gets_its_line_and_cause(text: bytes, words: str, line: int) -> None:
    refused(text, words, line=line)


def test_every_problem_comes_at_once_and_each_only_once() -> None:
    problems = problems_of("""
        max_paralel: 2
        jobs:
          a:
            matrix: {seed: "${{ range(50) }}"}
            gpus: ${{ seed + 0.5 }}
            run: |
              x ${{ sed }} ${{ job.gpus }}
              y ${{ params.z }}
          b: {matrix: {n: [1, 1]}, run: x}
          c: {needs: [b, d], run: "x ${{ needs.b.dir }}"}
    """)
    assert [problem.line for problem in problems] == [1, 5, 7, 8, 9, 10]


def test_an_equal_key_twice_is_a_warning() -> None:
    (warning,) = plan_of(entry("gpus: 1\ngpus: 1")).warnings
    assert warning.line == 4


def test_merge_keys_merge_and_may_be_overridden() -> None:
    job = job_of("<<: [*a, *b]\nretries: 3", "x-a: &a {gpus: 1, retries: 1}\nx-b: &b {gpus: 2, priority: 5}")
    assert (job.gpus, job.retries, job.priority) == (1, 3, 5)


def test_keys_that_differ_only_in_spelling_stay_apart() -> None:
    jobs = jobs_of("matrix: {p: [3.1, 3.10]}\nrun: x ${{ vars.i[p] }}", "vars: {i: {3.1: old, 3.10: new}}")
    assert [job.command for job in jobs] == ["x old", "x new"]


TEXT = "jobs:\n  a:\n    run: |\n      x é\n      y\n"


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        f"---\n{TEXT}---\n".encode(),
    ],
)
def test_any_editor_gives_the_same_plan(data: bytes) -> None:
    assert plan_of(data) == plan_of(TEXT.encode())


def test_a_missing_file_is_a_problem(tmp_path: Path) -> None:
    for path in (tmp_path / "none.yaml", tmp_path):
        with pytest.raises(SpecError, match="cannot read"):
            load(Source(str(path)), tmp_path)


def test_experiments_are_found_and_leftovers_are_not(tmp_path: Path) -> None:
    wanted = ["a.yaml", "b.YML", "sub/c.YAML"]
    others = [
        ".x.yaml.swp",
        "x.yaml~",
        ".#x.yaml",
        "._x.yaml",
        "#x.yaml#",
        "_base.yaml",
        ".git/d.yaml",
        "e.json",
    ]
    for name in wanted + others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert experiment_files(tmp_path) == [tmp_path / name for name in wanted]
    assert experiment_files(tmp_path / "none") == []


def test_durations_for_the_command_line() -> None:
    assert duration_seconds("1h30m") == 5400
    with pytest.raises(UsageError, match="unit"):
        duration_seconds("90")
