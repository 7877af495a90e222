from pathlib import Path

import pytest

from sweepflow.errors import SpecError
from sweepflow.plan import Source
from sweepflow.spec import load
from tests.spec.support import entry, jobs_of, plan_of, refused


def test_a_large_file_is_refused() -> None:
    refused(b"#" * 10_000_001, "10,000,001 bytes", "SWEEPFLOW_MAX_BYTES")


def test_deep_nesting_is_refused() -> None:
    refused("vars: " + "[" * 100_000, "65 levels", "SWEEPFLOW_MAX_DEPTH", line=1)
    refused("[" * 100_000, "65 levels", "SWEEPFLOW_MAX_DEPTH", line=1, path="/p/plan.json")
    refused("x-0: &a0 []\n" + "".join(f"x-{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)), "65 levels")


def test_aliases_that_multiply_are_refused() -> None:
    text = "x-0: &a0 [a]\n" + "".join(f"x-{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(12))
    refused(text, "aliases", "SWEEPFLOW_MAX_BYTES")


@pytest.mark.parametrize("axis", [str(list(range(100))), '"${{ range(100) }}"'])
def test_jobs_are_counted_before_they_are_made(axis: str) -> None:
    axes = ", ".join(f"{name}: {axis}" for name in "abcde")
    refused(entry(f"matrix: {{{axes}}}"), "10,000,000,000 jobs", "SWEEPFLOW_MAX_JOBS", line=3)


def test_the_setting_moves_the_limit(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SWEEPFLOW_MAX_JOBS", "6")
    assert len(jobs_of("matrix: {m: [1, 2, 3], n: '${{ range(m) }}'}")) == 6
    refused(entry("matrix: {m: [1, 2, 4], n: '${{ range(m) }}'}"), "7 jobs", "limit is 6")
    refused(entry("matrix: {o: [{m: [1, 2, 3], n: [1, 2, 3]}]}"), "9 jobs")
    monkeypatch.setenv("SWEEPFLOW_MAX_JOBS", "many")
    refused(entry(""), "SWEEPFLOW_MAX_JOBS is 'many'")


@pytest.mark.parametrize(
    ("path", "opening", "item"),
    [
        ("/p/e.yaml", "jobs:\n  a: {run: x, matrix: {n: [", "{}, "),
        ("/p/e.yaml", "name: e\njobs: {", "a{}: 1, "),
        ("/p/plan.json", '{"name": "p",\n"jobs": [', "{{}}, "),
    ],
    ids=["axis", "entries", "flat plan"],
)
def test_a_huge_list_is_refused_before_its_end_is_read(path: str, opening: str, item: str) -> None:
    never_closed = opening + "".join(map(item.format, range(100_100)))
    refused(never_closed, "at least 100,001 items", "SWEEPFLOW_MAX_JOBS", line=2, path=path)


def test_the_limit_on_jobs_can_allow_longer_lists_and_never_shortens_them(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    text = entry("run: x ${{ params.shards | length }}", "params: {shards: [1, 2, 3]}")
    form = {"shards": [0] * 100_001}
    refused(text, "100,001 items", "SWEEPFLOW_MAX_JOBS", form=form)
    monkeypatch.setenv("SWEEPFLOW_MAX_JOBS", "100001")
    assert plan_of(text, form=form).jobs[0].command == "x 100001"
    monkeypatch.setenv("SWEEPFLOW_MAX_JOBS", "1")
    assert plan_of(text).jobs[0].command == "x 3"


def test_a_plans_dependencies_and_text_are_bounded(monkeypatch: pytest.MonkeyPatch) -> None:
    text = "jobs: {a: {run: xxxx, matrix: {m: [1, 2, 3]}}, b: {run: x, matrix: {n: [1, 2, 3]}, needs: a}}"
    assert len(plan_of(text).jobs) == 6
    for setting in ("SWEEPFLOW_MAX_PLAN_BYTES", "SWEEPFLOW_MAX_DEPENDENCIES"):
        monkeypatch.setenv(setting, "8")
        refused(text, setting)


@pytest.mark.parametrize(
    "source",
    [
        "'a' * 10 ** 11",
        "[[0] * 10000] * 10000",
        "range(10 ** 11)",
        "10 ** (10 ** 10)",
        "'a'.ljust(10 ** 11)",
        "'a' | center(10 ** 11)",
        "'%99999999999d' % 1",
        "'%0.99999999999f' | format(1)",
        "'{:99999999999}'.format(1)",
        "'{:{}}'.format(1, 10 ** 11)",
        "('a' * 99999).replace('a', 'b' * 99999)",
        "('a' * 99999) | replace('a', 'b' * 99999)",
        "range(99999) | join('b' * 99999)",
        "('b' * 99999).join('a' * 99999)",
        "[1] | batch(10 ** 11, 0) | list",
        "range(99999) | map('center', 999999) | list",
    ],
)
def test_a_huge_result_is_refused_before_it_is_made(source: str) -> None:
    refused(entry(f"run: |\n  x ${{{{ {source} }}}}"), "limit", line=4)


@pytest.mark.parametrize(
    "source",
    [
        "range(300) | select('in', range(300)) | list",
        "range(300)" + " | map('abs')" * 20 + " | list",
        "range(3000)" + " | sort" * 20,
        "('a' * 9000) | wordwrap(1)",
        " + ".join(["len(range(3000))"] * 20),
    ],
    ids=range(5),
)
def test_an_expression_has_only_so_many_steps(source: str, monkeypatch: pytest.MonkeyPatch) -> None:
    text = entry(f"matrix: {{n: [1, 2]}}\nrun: |\n  x ${{{{ {source} }}}}")
    assert len(plan_of(text).jobs) == 2
    monkeypatch.setenv("SWEEPFLOW_MAX_STEPS", "20000")
    refused(text, "steps", "SWEEPFLOW_MAX_STEPS", line=5)


@pytest.mark.parametrize(
    ("keys", "setting"),
    [
        ("run: x ${{ 'y' * 300000 }}", "SWEEPFLOW_MAX_PLAN_BYTES"),
        ("run: x, outputs: ${{ 'y' * 300000 }}", "SWEEPFLOW_MAX_PLAN_BYTES"),
        ("run: x, needs: a", "SWEEPFLOW_MAX_DEPENDENCIES"),
    ],
)
def test_a_plan_far_past_a_limit_is_refused_from_a_few_jobs(keys: str, setting: str) -> None:
    text = "jobs:\n  a:\n    matrix: {m: '${{ range(1500) }}'}\n    run: x\n"
    text += "  b:\n    matrix: {n: '${{ range(1500) }}'}\n    " + keys.replace(", ", "\n    ")
    refused(text, "about", setting, line=5)


def test_trying_a_few_jobs_takes_no_param_off_the_form() -> None:
    keys = "matrix: {n: '${{ range(200) }}'}\ngpus: ${{ width }}\nrun: x ${{ params.a }} ${{ width }}"
    assert plan_of(entry(keys, "params: {a: 1, b: 1}\nlet: {width: '${{ params.b }}'}")).form_params == ("a",)


def test_bases_that_share_a_base_read_it_once() -> None:
    files = {f"/project/_{i}.yaml": f"extends: [_{i + 1}.yaml, _{i + 1}.yaml]" for i in range(40)}
    files["/project/_40.yaml"] = "defaults: {gpus: 3}"
    assert plan_of(entry("", "extends: _0.yaml"), files=files).jobs[0].gpus == 3


def test_a_file_with_no_end_is_refused(tmp_path: Path) -> None:
    with pytest.raises(SpecError, match="SWEEPFLOW_MAX_BYTES"):
        load(Source("/dev/zero"), tmp_path)


def test_lets_that_double_are_stopped() -> None:
    lets = "let:\n  v0: aaaaaaaa\n" + "".join(
        f"  v{i + 1}: ${{{{ v{i} }}}}${{{{ v{i} }}}}\n" for i in range(40)
    )
    refused(entry("run: x ${{ v40 }}", lets), "SWEEPFLOW_MAX_BYTES")
