import json

import pytest

from tests.spec.support import argv, entry, job_of, jobs_of, plan_of, refused

TOP = "params: {items: 3, lr: 1e-3, on: True}\nvars: {t: {1: one, _k: v}}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("params.items + 1", ["4"]),
        ("params.lr ~ '/' ~ true", ["1e-3/true"]),
        ("0.1 * 3", ["0.3"]),
        ("params.on is true", ["true"]),
        ("[vars.t[1], vars.t._k, vars.t.get('z', 'd')]", ["one", "v", "d"]),
        ("'a-b'.split('-') | map('upper')", ["A", "B"]),
        ("[min(1, 2), max([1, 2]), len('abc')] + range(1)", ["1", "2", "3", "0"]),
        ("'%03d' % 7 ~ '{:.1f}'.format(2)", ["0072.0"]),
        ("[params.lr, true] | join(',')", ["1e-3,true"]),
        ("{'a': {'b': '}}'}}", ['{"a":{"b":"}}"}}']),
        ("nothing | default(job.id)", ["a"]),
        ("job.dir ~ job.gpus", ["/home/runs/exp/a0"]),
        ("'${{'", ["${{"]),
    ],
)
def test_what_an_expression_gives(source: str, expected: list[str]) -> None:
    assert argv(job_of(f"run: {json.dumps('x ${{ ' + source + ' }}')}", TOP).command) == expected


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("lr", "did you mean 'params.lr'"),
        ("params.item", "did you mean 'items'"),
        ("[nothing]", "unknown name 'nothing'"),
        ("1 +", "not an expression"),
        ("a && b", "'and'"),
        ("1 / 0", "division by zero"),
        ("1e999 - 1", "too large"),
        ("['%c' % 55296]", "surrogates"),
        ("'a' + 1", "'~' joins"),
        ("1 | uper", "did you mean 'upper'"),
        ("[1, 2] | random", "no filter"),
        ("open('f')", "no function 'open'"),
        ("split_batch(8, 2, 3)", "among 3 devices"),
        ("'a'.upper", "call it"),
        ("fail('no such arm')", "no such arm"),
        ("''.__class__", "out of an expression's reach"),
        ("'' | attr('__class__')", "out of an expression's reach"),
        ("'{0.__class__}'.format(1)", "out of an expression's reach"),
        ("params['_values']", "has no"),
        ("vars.t.pop(1)", "no key 'pop'"),
        ("[1].append(2)", "has no 'append'"),
    ],
)
def test_a_wrong_expression_is_refused_on_its_line(source: str, words: str) -> None:
    refused(entry("run: |\n  x\n  y ${{ " + source + " }}", TOP), words, line=7)


def test_a_broken_expression_is_found_where_no_job_uses_it() -> None:
    refused(entry("", "let: {v: '${{ 1 + }}'}"), "not an expression", line=1)
    refused(entry("run: x ${{ 1"), "never closed", line=3)


def test_a_top_level_let_is_worked_out_only_for_jobs_that_use_it() -> None:
    plan = plan_of("""
        let: {twice: "${{ 2 * n }}"}
        jobs:
          a: {run: "x ${{ twice if false else 0 }}"}
          b: {matrix: {n: [2]}, let: {more: "${{ twice + 1 }}"}, run: "x ${{ more }}"}
    """)
    assert [job.command for job in plan.jobs] == ["x 0", "x 5"]


def test_a_jobs_own_let_is_always_worked_out() -> None:
    refused(entry("let: {check: \"${{ fail('too wide') }}\"}"), "too wide", line=3)


def test_a_name_that_depends_on_itself_is_refused() -> None:
    refused(entry("let: {p: '${{ q }}'}\ngpus: ${{ p }}", "let: {q: '${{ job.gpus }}'}"), "depends on itself")


def test_axes_with_reserved_names_are_reached_through_axes() -> None:
    assert (
        jobs_of("matrix: {env: [pong], len: [3]}\nrun: x ${{ axes.env }} ${{ len }} ${{ len('a') }}")[
            0
        ].command
        == "x pong 3 1"
    )
    refused(entry("matrix: {env: [pong]}\nrun: x ${{ env }}"), "axes.env", line=4)


def test_text_around_a_condition_is_refused() -> None:
    refused(entry("if: ${{ 1 }} == 2"), "one whole expression", line=3)


def test_the_word_no_is_false_in_a_condition() -> None:
    assert jobs_of("if: ${{ params.go }}", "params: {go: no}") == ()


def test_constants_hold_no_expressions() -> None:
    refused(entry("", "vars: {v: '${{ 1 }}'}"), "under 'let'", line=1)


def test_a_number_in_quotes_is_not_repeated() -> None:
    refused(entry("run: x ${{ params.n * 2 }}", "params: {n: '3'}"), "'3' is text", "| int")
    assert job_of("run: x ${{ '0' * 2 }}${{ '-' * 2 }}").command == "x 00--"


def test_a_filter_gives_a_real_list() -> None:
    run = "x ${{ 'some' if [1] | select('even') else 'no' }} ${{ [1, 2] | map('string') | length }}"
    assert job_of(f"run: {run} ${{{{ [[1], [2]] | sum(start=[0]) }}}}").command == "x no 2 0 1 2"


@pytest.mark.filterwarnings("error")
def test_nothing_of_pythons_own_shows() -> None:
    refused(entry("run: x ${{ (-1)[2:] }}"), "not subscriptable")
    assert (
        job_of("run: x ${{ 'abc'[1:] }} ${{ params | upper }}", "params: {a: 1}").command
        == """x bc '{"A":1}'"""
    )
