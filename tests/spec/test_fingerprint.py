from typing import Any

import pytest

from tests.spec.support import job_of


def mark(keys: str, top: str = "", **options: Any) -> str:
    return job_of(keys, top, **options).fingerprint


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("run: x", "run: y"),
        ("args: {a: 3.1}", "args: {a: 3.10}"),
        ("env: {A: 1}", "env: {A: 2}"),
        ("env: {A: 1, B: $A}", "env: {B: $A, A: 1}"),
        ("env: {A: {secret: one}}", "env: {A: {secret: two}}"),
        ("", "cwd: sub"),
        ("inputs: a", "inputs: b"),
        ("run: x ${{ job.gpus }}", "run: x ${{ job.gpus }}\ngpus: 2"),
        ("run: x ${{ env.A }}", "run: x ${{ env.B }}"),
        ("run: x ${{ 1 if env.A else 2 }}", "run: x ${{ 1 if env.A else 3 }}"),
        ("let: {v: 2}\nrun: x ${{ 1 if env.A else v }}", "let: {v: 3}\nrun: x ${{ 1 if env.A else v }}"),
    ],
)
def test_what_runs_is_covered(one: str, other: str) -> None:
    assert mark(one) != mark(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            "",
            "gpus: 2\npriority: 1\nestimate: 2\ntimeout: 1h\nretries: 2\nhold: true\nwait_for: f\noutputs: o",
        ),
        ("env: {A: 1, B: 2}\ninputs: [a, b]", "inputs: [b, a]  # why\nenv: {B: 2, A: 1}"),
        ("run: x", "run: |\n  x"),
        ("", "args: {resume: '${{ job.resume or none }}'}"),
    ],
)
def test_what_does_not_change_the_result_is_not(one: str, other: str) -> None:
    assert mark(one) == mark(other)


def test_neither_the_home_nor_the_projects_place_is_covered() -> None:
    keys = """
        run: x ${{ job.dir }}/f "${{ job.dir }}" ${{ job.dir if env.A else 1 }}
        args: {out: {dir: "${{ job.dir }}"}}
        env: {OUT: "${{ job.dir }}"}
        cwd: ${{ job.dir }}
        inputs: ${{ job.dir }}/in
    """
    assert mark(keys) == mark(keys, runs="/it's $my home/é", path="/elsewhere/exp.yaml")
    assert mark("") == mark("", path="/elsewhere/exp.yaml")


def test_the_recipe_never_changes() -> None:
    assert mark("args: {a: 1}\nenv: {B: 2}") == "f271898768694c8edde158d712a18649"
