"""A matrix that takes its points from a CSV file."""

import pytest

from tests.spec.support import argv, entry, plan_of, refused

TEXT = entry("matrix: {from: p.csv, seed: [1, 2]}\nrun: x ${{ model }} ${{ lr }} ${{ seed }}")


def table(data):
    return {"files": {"/project/p.csv": data if isinstance(data, bytes) else data.encode()}}


@pytest.mark.parametrize(
    "data",
    [
        "model,lr\nzoë,0.5\nb,1e-3\n",
        "\ufeffmodel,lr\r\nzoë,0.5\r\nb,1e-3",
        "sep=;\nmodel;lr\nzoë;0,5\nb;1e-3\n;\n",
        "model\tlr\nzoë\t0.5\nb\t1e-3\n".encode("utf-16"),
        "model,lr\nzoë,0.5\nb,1e-3\n".encode("cp1252"),
        'My points,,\n,,\n"model", lr ,\nzoë , 0.5,\n\nb,1e-3,\n',
        ",model,lr\n0,zoë,0.5\n1,b,1e-3\n",
    ],
)
def test_rows_are_points_however_they_were_saved(data):
    assert [argv(job.command) for job in plan_of(TEXT, **table(data)).jobs] == [
        [model, lr, seed] for model, lr in (("zoë", "0.5"), ("b", "1e-3")) for seed in "12"
    ]


def test_cells_are_values_and_never_expressions():
    cells = 'a,b,c,d,e\n007,TRUE,,"=""1,5""",${{ 1 }}; $(id)\n'
    text = entry("matrix: {from: p.csv}\nargs: ${{ axes }}")
    (job,) = plan_of(text, **table(cells)).jobs
    assert argv(job.command) == ["--a", "007", "--b", "--d", "1,5", "--e", "${{ 1 }}; $(id)"]


@pytest.mark.parametrize(
    ("data", "word", "line"),
    [
        ("model,lr\na,1\nb,2\na,1\n", "repeats line 2", 4),
        ("a,0.1\nb,0.2\n", "header", 1),
        ("model,lr\na,0,5\nb,1\n", "no name", 2),
        ("model,lr\na\n", "1 of", 2),
        ("model,lr,lr\na,1,2\n", "twice", 1),
        ('model,lr\na,"1,000"\n', "more than one reading", 2),
        ("model;lr\na;0,5\nb;1.000\n", "thousands", 3),
        ("model,lr\na,#DIV/0!\n", "error", 2),
        ("model,lr\n", "no points", 1),
        (b"PK\3\4", "workbook", None),
    ],
)
def test_what_is_unclear_is_refused(data, word, line):
    assert refused(TEXT, word, line=line, **table(data)).file == "/project/p.csv"


def test_an_axis_may_still_be_called_from():
    jobs = plan_of(entry("matrix: [{from: en}, {from: [a.csv]}]")).jobs
    assert [job.axes for job in jobs] == [{"from": "en"}, {"from": "a.csv"}]


@pytest.mark.parametrize(
    ("row", "is_warned"),
    [
        *((f"a,{cell}", True) for cell in ("\uff10.\uff15", "\u22120.5", "(0.5)", "0.5-", "about 0.5", "-")),
        (",ms", True),
        ('a,"=""1/2"""', False),
        ("7,auto", False),
    ],
)
def test_text_among_a_columns_numbers_is_warned_of(row, is_warned):
    warnings = plan_of(TEXT, **table(f"model,lr\n{row}\nb,0.1\nc,0.2\n")).warnings
    assert [each.line for each in warnings] == ([2] if is_warned else [])
