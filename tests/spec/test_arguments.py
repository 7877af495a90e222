import json

import pytest

from tests.spec.support import argv, entry, job_of, jobs_of, plan_of, refused

ARGS = (
    "args: {lr: 1e-3, fast: true, slow: false, gone: null, dims: [1, a b], none: [], "
    "opt: {b: 0.90, c: [x]}, -n: 007}"
)


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("plain", '--lr|1e-3|--fast|--dims|1|a b|--opt|{"b":0.90,"c":["x"]}|-n|007'),
        ("equals", '--lr=1e-3|--fast|--dims|1|a b|--opt={"b":0.90,"c":["x"]}|-n=007'),
        ("dotted", "--lr|1e-3|--fast|--dims|1|a b|--opt.b|0.90|--opt.c|x|-n|007"),
        (
            "[dotted, booleans]",
            "--lr|1e-3|--fast|true|--slow|false|--dims|1|a b|--opt.b|0.90|--opt.c|x|-n|007",
        ),
        ("hydra", 'lr=1e-3|fast=true|slow=false|dims=[1,"a b"]|none=[]|opt.b=0.90|opt.c=[x]|-n=007'),
    ],
)
def test_each_style(style: str, expected: str) -> None:
    assert argv(job_of(f"{ARGS}\nargs_style: {style}").command) == expected.split("|")


def test_hydra_gets_quotes_around_text_that_it_would_parse() -> None:
    job = job_of("""args: {a: "run=3/s,5", b: '007', c: 'say "x"'}\nargs_style: hydra""")
    assert argv(job.command) == ['a="run=3/s,5"', 'b="007"', r'c="say \"x\""']


def test_awkward_values_are_one_argument_each() -> None:
    values = ["run=3/step=5.pt", "a b", "it's", "x;y", "$HOME", "-1"]
    jobs = jobs_of(f'matrix: {{c: {json.dumps(values)}}}\nrun: x ${{{{ c }}}}\nargs: {{c: "${{{{ c }}}}"}}')
    assert [argv(job.command) for job in jobs] == [[value, "--c", value] for value in values]


@pytest.mark.parametrize(
    "run",
    [
        "x\n",
        "x\n\n",
        "true\nx # it's done\n",
        "x\n# the end\n",
        "x \\\n",
        "x;",
        "true && x",
        "x <<EOF\nb\nEOF\n",
        "x 2>&1",
    ],
)
def test_args_go_to_the_last_command(run: str) -> None:
    assert argv(job_of(f"run: {json.dumps(run)}\nargs: {{k: v}}").command) == ["--k", "v"]


def test_args_come_before_a_comment_that_holds_an_expression() -> None:
    assert argv(job_of("run: 'x ${{ 1 }} # ${{ 2 }}'\nargs: {k: v}").command) == ["1", "--k", "v"]


@pytest.mark.parametrize("run", ["for i in 1; do x; done", "if x; then x; fi\n", "(x)", "{ x; }", "# x"])
def test_args_after_a_compound_command_are_refused(run: str) -> None:
    refused(entry(f"run: {json.dumps(run)}\nargs: {{k: v}}"), "cannot be appended", line=3)


def test_args_after_a_pipe_are_warned_of() -> None:
    (warning,) = plan_of(entry("run: x | tee log\nargs: {k: v}")).warnings
    assert "pipeline" in warning.message


def test_layers_merge_by_key_and_null_removes() -> None:
    job = job_of(
        "matrix: {o: [{b: 2, c: null}]}\nargs: ${{ o }}",
        "defaults: {args: {a: 1, b: 1, c: 1, m: {x: 1, y: 1}}}",
        args=("a=3.10", "a.m.y=null", "m.z=[1, 2]"),
    )
    assert argv(job.command) == ["--a", "3.10", "--b", "2", "--m", '{"x":1,"z":[1,2]}']


def test_arg_without_a_job_reaches_the_entries_that_have_args() -> None:
    text = "jobs: {prep: {run: x}, train: {run: x, args: {a: 1}}}"
    assert [job.command for job in plan_of(text, args=("b=2",)).jobs] == ["x", "x --a 1 --b 2"]
    assert [job.command for job in plan_of(text, args=("prep.b=2",)).jobs] == ["x --b 2", "x --a 1"]
    refused(text, "did you mean 'train'", args=("trian.b=2",))
    refused(text, "KEY=VALUE", args=("b",))
