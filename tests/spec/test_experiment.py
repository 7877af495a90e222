import dataclasses
import json
import subprocess
import sys
from typing import Any

import pytest

from sweepflow.plan import Notify, Snapshot
from tests.spec.support import entry, job_of, plan_of, refused

VARIED = """
    params: {n: 1, list: [1, 2]}
    env: {A: 1, B: 1}
    defaults: {retries: 1}
    reservations: {r: {gpus: [7]}}
    variants:
      smoke:
        params: {list: [3]}
        env: {B: null}
        reservations: {r: null}
        jobs: {a: {gpus: 2, retries: null}, b: null}
    jobs:
      a: {run: "x ${{ params.n }} ${{ params.list }}", reservation: r, retries: 5}
      b: {run: x}
"""


def test_a_variant_merges_mappings_replaces_lists_and_unsets_nulls() -> None:
    base, smoke = plan_of(VARIED), plan_of(VARIED, variant="smoke")
    assert (base.name, base.variants, base.reservations, base.jobs[0].reservation) == (
        "exp",
        ("smoke",),
        {"r": (7,)},
        "r",
    )
    (job,) = smoke.jobs
    assert (smoke.name, smoke.reservations, job.reservation) == ("exp.smoke", {}, None)
    assert (job.command, job.gpus, job.retries, job.env) == ("x 1 3", 2, 1, {"A": "1"})


def test_an_unknown_variant_names_those_there_are() -> None:
    refused(VARIED, "no variant 'smok'", "smoke", variant="smok")


def test_extends_merges_bases_but_not_their_name() -> None:
    files = {
        "/lib/_base.yaml": "name: base\nextends: _root.yaml\njobs: {a: {gpus: 1}}",
        "/lib/_root.yaml": entry("retries: 2"),
    }
    plan = plan_of("extends: ../lib/_base.yaml\njobs: {a: {priority: 3}}", files=files)
    (job,) = plan.jobs
    assert (plan.name, job.gpus, job.retries, job.priority, job.cwd) == ("exp", 1, 2, 3, "/project")


def test_a_problem_in_a_base_is_located_there() -> None:
    assert (
        refused("extends: b.yaml", line=3, files={"/project/b.yaml": entry("gpus: x")}).file
        == "/project/b.yaml"
    )
    refused("\n\nname: a\nextends: none.yaml", "cannot read", line=2)
    refused(
        "extends: b.yaml", "exp.yaml -> b.yaml -> exp.yaml", files={"/project/b.yaml": "extends: exp.yaml"}
    )


@pytest.mark.parametrize(
    ("top", "field", "value"),
    [
        ("name: fine.tune", "name", "fine.tune"),
        ("name: my run", "name", "my_run"),
        ("order: packed", "order", "packed"),
        ("max_parallel: ${{ 2 * 2 }}", "max_parallel", 4),
        ("cpu_fallback: yes", "cpu_fallback", True),
        ("failure_streak: 0", "failure_streak", 0),
        ("min_free_disk: 1.5 GB", "min_free_bytes", 1_500_000_000),
        ("snapshot: true", "snapshot", Snapshot("/project")),
        ("snapshot: no", "snapshot", None),
        ("snapshot: {root: .., max_size: 1MiB}", "snapshot", Snapshot("/", 2**20)),
        ("notify: mail ${{ me }}", "notify", (Notify("mail ${{ me }}"),)),
        (
            "notify: [{notifier: a.B, with: {to: 1}, on: end}]",
            "notify",
            (Notify(notifier="a.B", arguments={"to": 1}, events=("end",)),),
        ),
        ("reservations: {r: {gpus: []}}", "reservations", {}),
    ],
)
def test_top_level_keys(top: str, field: str, value: object) -> None:
    assert getattr(plan_of(entry("", top)), field) == value


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("name: ' '", "names a DAG"),
        ("variants: {a/b: {}}", "names a DAG"),
        ("variants: {s: {parms: {}}}", "did you mean 'params'"),
        ("order: pack", "did you mean 'packed'"),
        ("min_free_disk: 5", "size with a unit"),
        ("gpus: 1", "under 'defaults'"),
        ("backend: beaker", "sweepflow submit --to beaker"),
        ("notify: {command: a, on: [fail]}", "did you mean 'failure'"),
        ("notify: {on: end}", "either 'command' or 'notifier'"),
        ("reservations: {gpu: {gpus: [1]}}", "own pools"),
        ("reservations: {r: {gpus: 2}}", "like [7]"),
        ("reservations: {r: {gpus: [1, 2]}, s: {gpus: [2]}}", "both have GPU 2"),
    ],
)
def test_a_wrong_top_level_key_is_refused(top: str, words: str) -> None:
    refused(entry("", top), words, line=1)


def test_a_files_name_is_made_to_fit() -> None:
    assert plan_of(entry(""), path="/p/my run (2).YAML").name == "my_run_2"


PARAMS = "params: {lora: true, lr: 1e-3, py: 3.10, tag: a, seeds: [007, 2], opt: {b: 0.90}, ckpt: null}"
SHOW = "run: x ${{ [params.lora, params.lr, params.py, params.tag, params.seeds, params.opt.b] }}"


@pytest.mark.parametrize(
    ("typed", "name", "value"),
    [
        ('lora="False"', "lora", False),
        ("lora=no", "lora", False),
        ("lr=3e-4", "lr", 0.0003),
        ("tag=no", "tag", "no"),
        ("tag=fix: a #1", "tag", "fix: a #1"),
        ("tag=", "tag", ""),
        ("seeds=5", "seeds", [5]),
        ("seeds=[1, '2']", "seeds", [1, 2]),
        ("opt.b=1", "opt", {"b": 1}),
        ("ckpt=a=b", "ckpt", "a=b"),
    ],
)
def test_set_reads_a_value_like_the_files_own(typed: str, name: str, value: object) -> None:
    assert plan_of(entry("", PARAMS), sets=(typed,)).params[name] == value


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("lorra=1", "did you mean 'lora'"),
        ("lora", "PARAM=VALUE"),
        ("lora=maybe", "true or false"),
        ("lr=1,5", "decimal comma"),
        ("seeds=1,2", "write [1,2]"),
        ("seeds=[1", "YAML"),
        ("tag=!!python/name:os.getcwd", "not allowed"),
    ],
)
def test_a_wrong_set_is_refused_by_name(typed: str, words: str) -> None:
    assert refused(entry("", PARAMS), words, sets=(typed,)).file == f"--set {typed}"


def test_an_untouched_form_changes_nothing() -> None:
    plan = plan_of(entry(SHOW, PARAMS))
    assert plan.jobs[0].command == "x true 1e-3 3.10 a 007 2 0.90"
    assert plan_of(entry(SHOW, PARAMS), form=json.loads(json.dumps(plan.params))) == plan


def test_a_forms_texts_become_what_the_params_are() -> None:
    form = {"lora": "False", "lr": "3e-4", "py": "3.10", "seeds": ["7", 7, "9"], "opt": '{"b": 2}'}
    assert job_of(SHOW, PARAMS, sets=("lr=1",), form=form).command == "x false 3e-4 3.10 a 7 007 9 2"


def test_form_params_are_those_that_shape_nothing() -> None:
    plan = plan_of("""
        params: {seeds: [1], wide: 2, spare: 1, held: false, epochs: 3, hours: 1, jev: [7], unused: 0}
        let: {width: "${{ params['wi' ~ 'de'] if true else params.spare }}"}
        reservations: {r: {gpus: "${{ params.jev }}"}}
        jobs:
          a:
            matrix: {seed: "${{ params.seeds }}"}
            gpus: ${{ width }}
            hold: ${{ params.get('held') }}
            estimate: ${{ params.hours }}
            run: x ${{ params.epochs }} ${{ width }}
    """)
    assert plan.form_params == ("spare", "epochs", "hours", "unused")


def test_a_plan_holds_only_plain_values() -> None:
    def check(value: Any) -> None:
        assert type(value) in (str, int, float, bool, type(None), list, tuple, dict)
        for item in (
            [*value, *value.values()]
            if isinstance(value, dict)
            else value
            if isinstance(value, list | tuple)
            else ()
        ):
            check(item)

    keys = """
        matrix: {p: [3.10, True], q: ['${{ "a" | raw }}']}
        id: ${{ p | raw }}
        run: ${{ q }}
        cwd: /d
        env: {A: b}
        outputs: o
        wait_for: f
        inputs: i
    """
    check(dataclasses.asdict(plan_of(entry(keys, PARAMS))))


def test_importing_the_package_loads_no_parser() -> None:
    code = "import sys, sweepflow.spec; assert not {'yaml', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
