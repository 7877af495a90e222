import json
import re

import pytest

from tests.spec.support import entry, ids_of, jobs_of, plan_of, refused


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("matrix: {m: [x, y], n: [1, 2], k: z}", "x-1-z x-2-z y-1-z y-2-z"),
        ("matrix: [{m: x, n: [1, 2]}, {m: y}]", "x-1 x-2 y"),
        ("matrix: {cell: [{m: a, d: x}, {m: b, d: y}]}", "a-x b-y"),
        ("matrix: {opt: [{name: sgd, lr: [1, 2]}, {name: adam, lr: [3]}]}", "sgd-1 sgd-2 adam-3"),
        ("matrix: {zip: {m: [1, 2], n: [x, y]}, k: [p, q]}", "1-x-p 1-x-q 2-y-p 2-y-q"),
        ('matrix: {m: [1, 2], n: "${{ range(m) }}"}', "1-0 2-0 2-1"),
        ('matrix: {m: [p, q], n: "${{ range(index.m) }}", k: [z]}', "q-0-z"),
        ("matrix: \"${{ [{'m': [1, 2]}, {'m': 3}] }}\"", "1 2 3"),
        ("matrix: {lr: [1e-5, 3E-4]}\nexclude: [{lr: 0.00001}]", "3E-4"),
        ("matrix: {p: [3.1, 3.10]}\nexclude: {p: 3.10}", "3.1"),
        ("matrix: {m: [1, 2, 3], n: [x, y]}\nexclude: [{m: [1, 2], n: x}, {m: 3}]", "1-y 2-y"),
        ("matrix: {o: [{n: a, lr: [1, 2]}]}\nexclude: [{o: {lr: 1}}]", "a-2"),
        ("matrix: {m: [1], n: [x]}\ninclude: [{n: y, m: 2}]", "1-x 2-y"),
        ("include: [{m: 1}, {m: 2}]", "1 2"),
        ("matrix: {m: [1, 2, 3]}\nif: m != 2\ngpus: ${{ fail('looked at') if m == 2 else 0 }}", "1 3"),
        ("matrix: {m: [x], lr: [1e-3, 1]}\nbaseline: {lr: 0.001}", "x x-1"),
    ],
)
def test_forms_of_a_matrix(keys: str, expected: str) -> None:
    assert ids_of(keys) == [f"a-{suffix}" for suffix in expected.split()]


def test_a_list_on_a_plain_axis_is_one_value() -> None:
    jobs = jobs_of("matrix: {layers: [[64, 64], [128]]}\nrun: x ${{ layers }}")
    assert [(job.axes, job.command) for job in jobs] == [
        ({"layers": [64, 64]}, "x 64 64"),
        ({"layers": [128]}, "x 128"),
    ]


def test_a_bound_mapping_is_there_whole_and_by_key() -> None:
    jobs = jobs_of("""
        matrix: {opt: [{name: sgd, lr: [1, 2]}, {name: adam, lr: [3]}]}
        run: x ${{ index.opt }} ${{ index.lr }} ${{ index.name }}
        args: ${{ opt }}
    """)
    assert [job.command for job in jobs] == [
        "x 0 0 0 --name sgd --lr 1",
        "x 0 1 0 --name sgd --lr 2",
        "x 1 0 1 --name adam --lr 3",
    ]
    assert jobs[0].labels == {"name": "sgd", "lr": "1"}


def test_a_key_of_two_axes_has_only_its_dotted_name() -> None:
    matrix = "matrix: {opt: [{name: sgd, lr: 1}], net: [{name: cnn}]}\n"
    (job,) = jobs_of(matrix + "run: x ${{ opt.name }} ${{ lr }}")
    assert (job.command, job.axes) == ("x sgd 1", {"opt.name": "sgd", "lr": 1, "net.name": "cnn"})
    refused(entry(matrix + "run: x ${{ name }}"), "write opt.name")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("matrix: {seed: [1, 2, 2]}", "the value 2 twice"),
        ("matrix: {zip: {m: [1, 2], n: [x]}}", "'m' has 2, 'n' has 1"),
        ("matrix: {m: [a-b, a], n: [c, b-c]}", "{m: 'a-b', n: 'c'} and 'a' at {m: 'a', n: 'b-c'}"),
        ("id: same\nmatrix: {m: [1, 2, 3]}", "{m: 1} and 'a' at {m: 2}"),
        ("matrix: [1, 2]", "must be a mapping"),
        ('matrix: {m: "${{ n }}", n: [1]}', "unknown name 'n'"),
        ("let: {m: 1}\nmatrix: {m: [1]}", "both an axis and a 'let'"),
    ],
)
def test_a_wrong_matrix_is_refused(keys: str, words: str) -> None:
    refused(entry(keys), words, line=3)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("matrix: {seed: []}", "no values"),
        ("exclude: [{seed: 3}]\nmatrix: {seed: [1]}", "matches no job"),
        ("exclude: [{sed: 1}]\nmatrix: {seed: [1]}", "did you mean 'seed'"),
    ],
)
def test_what_silently_does_nothing_is_warned_of(keys: str, words: str) -> None:
    (warning,) = plan_of(entry(keys)).warnings
    assert warning.line == 3 and words in str(warning)


def test_an_axis_that_an_expression_leaves_empty_is_no_warning() -> None:
    assert plan_of(entry('matrix: {seed: "${{ [] }}"}')).warnings == ()


AWKWARD = [
    "org/a",
    "org_a",
    "Adam",
    "adam",
    "ADAM",
    "é",
    "e",
    "模型",
    "模",
    "x" * 300,
    "x" * 301,
    "..",
    "-1",
    "",
    "a b",
]


@pytest.mark.parametrize("id_key", ["", "id: ${{ m }}"])
def test_ids_are_valid_unique_and_independent_of_position(id_key: str) -> None:
    def ids(values: list[str]) -> list[str]:
        return ids_of(f"matrix: {{m: {json.dumps(values)}}}\n{id_key}")

    found = ids(AWKWARD)
    assert all(re.fullmatch(r"\w[\w.-]{0,199}", one, re.ASCII) and ".." not in one for one in found)
    assert len({one.lower() for one in found}) == len(AWKWARD)
    assert ids(AWKWARD[::-1]) == found[::-1]
    assert ids(["org/a", "模型"]) == [found[0], found[7]]


def test_a_hashed_id_never_changes() -> None:
    assert ids_of("matrix: {m: [org/a]}") == ["a-org_a-5300789f"]


def test_a_new_axis_with_a_baseline_renames_nothing_and_makes_nothing_stale() -> None:
    (before,) = jobs_of("matrix: {m: [org/a]}\nrun: x ${{ m }} 1")
    after, _ = jobs_of("matrix: {m: [org/a], n: [1, 2]}\nbaseline: {n: 1}\nrun: x ${{ m }} ${{ n }}")
    assert (before.id, before.fingerprint) == (after.id, after.fingerprint)
