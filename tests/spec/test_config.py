import json
from pathlib import Path
from typing import Any

import pytest
import yaml

from sweepflow.plan import Job
from sweepflow.spec import at_start
from tests.spec.support import argv, bash, entry, job_of, jobs_of, plan_of, refused

BASE = {"/project/base.yaml": "lr: 1e-5\nstop: null\nopt: {name: adam, betas: [0.9, 0.99]}\nkeep: 1\n"}


def written(job: Job) -> Any:
    """As PyYAML reads it."""
    return yaml.safe_load(job.command.split("<<'SWEEPFLOW_END'\n")[1].split("\nSWEEPFLOW_END")[0])


def test_overrides_merge_replace_and_remove() -> None:
    job = job_of("config: {base: base.yaml, set: {opt.betas: [0.5], keep: null, a.b: 1}}", files=BASE)
    assert written(job) == {"lr": 1e-5, "stop": None, "opt": {"name": "adam", "betas": [0.5]}, "a": {"b": 1}}


@pytest.mark.parametrize("file", ["c.yaml", "c.json"])
@pytest.mark.parametrize(
    "value",
    [
        1e-5,
        1e22,
        -0.5,
        3,
        True,
        "no",
        "1e-5",
        "007",
        "2024-01-05",
        "1:30:00",
        "",
        "a: b #c",
        "é\x85😀",
        "null",
        "~",
        "x\nSWEEPFLOW_END\n$(false) `false` '\"\\",
        [1e-5, "on", [], {}],
        {"a.b": {"y": 1e-8}},
    ],
)
def test_a_value_reaches_the_file_as_it_is(file: str, value: Any, tmp_path: Path) -> None:
    keys = f"run: x ${{{{ job.config }}}}\nconfig: {{file: {file}, set: {{v: '${{{{ vars.v }}}}'}}}}"
    top = "vars: " + json.dumps({"v": value}, ensure_ascii=False).replace("\x85", "\\x85")
    (path,) = argv(job_of(keys, top, runs=str(tmp_path / "a home")).command)
    assert path == str(tmp_path / "a home/exp/a" / file)
    for read in (yaml.safe_load, json.loads)[: 1 + file.endswith("json")]:
        assert repr(read(Path(path).read_text())) == repr({"v": value})


def test_keys_on_a_condition() -> None:
    plain, lora = jobs_of("""
        matrix: {method: [plain, lora]}
        config:
          set:
            - {noise: "${{ 0.1 if method == 'plain' }}", peft: {on: "${{ 1 if method == 'lora' }}"}}
            - {if: "method == 'lora'", rank: "${{ {'lora': 8}[method] }}"}
    """)
    assert (written(plain), written(lora)) == ({"noise": 0.1}, {"peft": {"on": 1}, "rank": 8})


def test_a_job_adds_to_the_config_of_defaults() -> None:
    top = "defaults: {config: {base: base.yaml, set: {keep: 2, lr: 1}}}"
    found = written(job_of("config: {set: {lr: 2}}", top, files=BASE))
    assert (found["keep"], found["lr"], found["opt"]["name"]) == (2, 2, "adam")
    assert job_of("config: null", top).command == "x"


def test_a_json_base_gives_json_that_is_not_the_models_config() -> None:
    job = job_of("run: x ${{ job.config }}\nconfig: b.json", files={"/project/b.json": '{"lr": 1e-5}'})
    assert job.command.endswith("x /home/runs/exp/a/job_config.json") and written(job) == {"lr": 1e-5}


def test_values_known_at_the_start_reach_the_config() -> None:
    keys = """
        run: x ${{ job.config if attempt else '' }}
        config:
          base: base.yaml
          set:
            - {resume: "${{ job.resume or none }}", disk: "${{ env.DISK }}/x"}
            - {if: attempt > 1, lr: "${{ 1 / (attempt - 1) }}"}
            - {if: "false", never: "${{ nobody }}"}
    """
    job = job_of(keys, files=BASE)
    assert "resume" not in written(job) and written(job)["lr"] == 1e-5
    late = at_start(job, env={"DISK": 'a"b'}, attempt=3, oom_count=0, resume="/c")
    assert written(late) == written(job) | {"resume": "/c", "disk": 'a"b/x', "lr": 0.5}
    assert late.command.endswith("x /home/runs/exp/a/job_config.yaml")


def test_the_fingerprint_follows_the_values_alone() -> None:
    def fingerprint(base: str, **options: Any) -> str:
        keys = "config: {base: b.yaml, set: {out: '${{ job.dir }}'}}"
        return job_of(keys, files={"/project/b.yaml": base}, **options).fingerprint

    first = fingerprint("a: 1e-3\nb: 2")
    assert first == fingerprint("# new\r\nb: 2\r\na: 0.001", runs="/another home")
    assert first != fingerprint("a: 1e-3\nb: 3")


def test_an_old_boolean_in_a_base_is_pointed_out() -> None:
    (warning,) = plan_of(entry("config: b.yaml"), files={"/project/b.yaml": "a: 'no'\nfp16: no"}).warnings
    assert (warning.file, warning.line) == ("/project/b.yaml", 2) and "write false" in warning.fix


def test_mistakes() -> None:
    refused(entry("config: nowhere.yaml"), "cannot read /project/nowhere.yaml", line=3)
    refused(entry("config: b.yaml"), "must be a mapping", files={"/project/b.yaml": "- 1"})
    refused(entry("config: {lr: 1}"), "under 'set'", line=3)
    refused(entry("config: {set: 3}"), "'set' must be a mapping")
    refused(entry("config: {file: ../c.yaml}"), "cannot be called")
    refused(entry("run: x ${{ job.config }}"), "has no 'config'")
    refused(entry("config: {set: {t: '${{ env.T }}'}}\nenv: {T: {secret: T}}"), "secret")


def test_helpers_in_expressions(tmp_path: Path) -> None:
    top = "let: {b: '${{ split_batch(128, 16, job.gpus) }}'}"
    keys = "matrix: {n: [1, 2, 8]}\ngpus: ${{ n }}\n"
    keys += "run: x ${{ b.per_device }} ${{ b[1] }} ${{ b.accumulation * attempt }}"
    found = [
        argv(at_start(job, env={}, attempt=1, oom_count=0, resume="").command) for job in jobs_of(keys, top)
    ]
    assert found == [["16", "8", "8"], ["16", "4", "4"], ["16", "1", "1"]]
    weights = bash(job_of("run: echo ${{ checkpoint_lr_weights([0, 2], 2e-5, 3, 0) }}").command)
    assert json.loads(weights) == pytest.approx({"0": 1.666667e-5, "2": 6.666667e-6})
    refused(
        entry("run: x ${{ checkpoint_lr_weights([3], 1, 3, 0) }}"), "no epoch 3", "count from 0 to 2", line=3
    )
