"""The same typed value, and the same faults, through each way in which values come in."""

import codecs
import json
from collections.abc import Callable
from typing import Any

import pytest
import yaml

from sweepflow.errors import SpecError, UsageError
from sweepflow.plan import Plan
from sweepflow.state.form import Form
from tests.spec.support import argv, entry, job_of, plan_of, refused

PARAM = entry("args: {v: '${{ params.v }}'}", "params: {v: null}")
# Each takes a file's bytes, and gives the plan that reads it.
FILES: dict[str, Callable[[bytes], Plan]] = {
    "base": lambda data: plan_of(entry("", "extends: f.yaml"), files={"/project/f.yaml": data}),
    "config": lambda data: plan_of(entry("config: f.yaml"), files={"/project/f.yaml": data}),
    "args_from": lambda data: plan_of(entry("args_from: f.yaml"), files={"/project/f.yaml": data}),
    "site": lambda data: plan_of(entry(""), site="/project/f.yaml", files={"/project/f.yaml": data}),
}
TYPED = {
    **{text: text for text in ("1e-5", "3E-4", "1.e-3", "no", "on", "y", "1:30:00", "3.10", "007", "08")},
    **{text: text for text in ("2024-01-05", "run=3/step=5.pt", "a b", "it's", "x;y", "-1", "é語")},
    "1_000": "1000",
}


@pytest.mark.parametrize(("typed", "received"), [*TYPED.items(), ("$HOME", "$HOME")])
def test_an_argument_arrives_as_typed(typed: str, received: str) -> None:
    commands = {
        plan_of(entry(f"args:\n  v: {typed}")).jobs[0].command,
        plan_of(PARAM, sets=(f"v={typed}",)).jobs[0].command,
        plan_of(PARAM, form={"v": typed}).jobs[0].command,
        plan_of(entry(""), args=(f"v={typed}",)).jobs[0].command,
        FILES["args_from"](f"v: {typed}".encode()).jobs[0].command,
    }
    assert [argv(command) for command in commands] == [["--v", received]]


def test_a_variable_arrives_as_typed() -> None:
    data = ("env:\n" + "".join(f"  V{i}: {typed}\n" for i, typed in enumerate(TYPED))).encode()
    assert list(FILES["site"](data).jobs[0].site_env.values()) == list(TYPED.values())
    assert list(FILES["base"](data).jobs[0].env.values()) == list(TYPED.values())
    flat = '{"jobs": [{"id": "a", "command": "x", "env": {"A": 3.10, "B": 1e-5, "C": true}, "gpus": "2"}]}'
    (job,) = plan_of(flat, path="/p/x.json").jobs
    assert (job.env, job.gpus) == ({"A": "3.10", "B": "1e-5", "C": "true"}, 2)


def test_a_config_keeps_what_its_base_meant() -> None:
    base = b"lr: [1e-5, 1.e-3]\npython: 3.10\nshard: [007, 010, 08]\nsave: no\nday: 2024-01-05\nsteps: 1_000"
    written = "\n".join(FILES["config"](base).jobs[0].command.split("\n")[2:-2])
    assert "python: 3.10\n" in written
    assert yaml.safe_load(written) == {
        "lr": [1e-5, 1e-3],
        "python": 3.1,
        "shard": ["007", "010", "08"],
        "save": "no",
        "day": "2024-01-05",
        "steps": 1000,
    }
    assert len({FILES["config"](text).jobs[0].fingerprint for text in (b"a: 0.90", b"a: 9e-1")}) == 1


@pytest.mark.parametrize("kind", FILES)
def test_any_editor_gives_the_same_plan(kind: str) -> None:
    text = "env:\n  <<: [{A: é, B: 1}, {A: 2}]\n  B: 3\n"
    clean = FILES[kind]("env: {A: é, B: 3}".encode())
    for data in (codecs.BOM_UTF8 + text.encode(), ("---\n" + text).replace("\n", "\r\n").encode("utf-16")):
        assert FILES[kind](data) == clean


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("data", "words", "line"),
    [
        (b"", "empty", 1),
        (b"env:\n\tA: 1", "tab", 2),
        (b"env: {}\n---\nenv: {}", "second YAML document", 3),
        (b"env:\n  A: 1\n  A: 2", "lines 2 and 3", 3),
        (b"env: {A: 1,5}", "decimal comma", 1),
        (b"env: !!python/name:os.getcwd", "not allowed", 1),
        (b"env: " + b"[" * 99, "SWEEPFLOW_MAX_DEPTH", 1),
        (b"a: &a " + b"x" * 99_999 + b"\nb: [" + b"*a, " * 101 + b"]", "SWEEPFLOW_MAX_BYTES", 2),
        (b"#" * 10_000_001, "SWEEPFLOW_MAX_BYTES", None),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named(kind: str, data: bytes, words: str, line: int | None) -> None:
    if kind in ("config", "args_from") and words in ("empty", "lines 2 and 3"):
        # Another program's settings are read as that program reads them.
        assert [each.line for each in FILES[kind](data).warnings] == ([line] if data else [])
        return
    with pytest.raises(SpecError, match=words) as caught:
        FILES[kind](data)
    assert [(each.file, each.line) for each in caught.value.problems] == [("/project/f.yaml", line)]


@pytest.mark.parametrize("kind", FILES)
def test_what_is_only_suspect_is_a_warning(kind: str) -> None:
    warnings = FILES[kind](b"env:\n  A: 1\n  A: 1\n  HOURS: 1,5\n  IDS: '0,1'").warnings
    assert [(each.line, "decimal comma" in each.message) for each in warnings] == [(3, False), (4, True)]


@pytest.mark.parametrize("flag", ["sets", "args"])
def test_the_command_line_gives_each_key_once(flag: str) -> None:
    refused(PARAM, "'v' is given twice, as '1' and '2'", **{flag: ("v=1", "v=2")})
    (warning,) = plan_of(PARAM, **{flag: ("v=1", "v=1")}).warnings
    assert "same value" in warning.message
    refused(PARAM, "SWEEPFLOW_MAX_DEPTH", **{flag: ("v=" + "[" * 99,)})
    refused(PARAM, "not allowed", **{flag: ("v=!!python/name:os.getcwd",)})


def test_an_arg_is_read_like_the_files_own() -> None:
    keys = "args: {hours: 2, tag: a, fast: true}"
    assert argv(job_of(keys, args=("tag=", "fast=Off", "hours=null")).command) == ["--tag", ""]
    refused(entry(keys), "decimal comma", args=("hours=1,5",))
    refused(entry(keys), "two pairs of quotes", args=("tag=[INST] hello",))


def test_an_axis_that_is_set_empty_is_warned_of() -> None:
    text = entry("matrix: {seed: '${{ params.seeds }}'}", "params: {seeds: [1], spare: [1]}")
    (warning,) = plan_of(text, sets=("seeds=[]", "spare=[]")).warnings
    assert warning.file == "--set seeds=[]"
    refused(text, "the value 2 twice", sets=("seeds=[1, 2, 2]",))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (json.loads("[" * 99 + "]" * 99), "SWEEPFLOW_MAX_DEPTH"),
        (["x" * 1_000_001] * 10, "SWEEPFLOW_MAX_BYTES"),
        ({"a": ["b\0"]}, "NUL"),
    ],
    ids=range(3),
)
def test_a_form_has_the_limits_of_a_file(value: Any, words: str) -> None:
    assert refused(PARAM, words, form={"v": value}).file == "the trigger form"


def test_a_forms_own_fields_take_what_people_type() -> None:
    form = Form.of(plan_of(PARAM))
    assert form.read({"only_jobs": [" a\r", " "]}).only == ("a",)
    with pytest.raises(UsageError, match="did you mean 'only_jobs'"):
        form.read({"only_job": ["a"]})
