"""What sweepflow writes, read by the programs that it is written for."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.spec.support import argv, bash, job_of
from tests.training.support import needs_extra

RANK = Path(__file__).with_name("rank.py")
MEANT = """
learning_rate: 1e-5
weight_decay: 3E-4
save_strategy: no
do_eval: false
do_train: true
seed: 7
run_name: "it's; $HOME"
report_to: [none]
lr_scheduler_kwargs: {min_lr: 1e-7}
modules: [q_proj, "a b"]
revision: "1e5"
""".strip()


@dataclass
class Own:
    modules: list[str] = field(default_factory=list)
    revision: str = ""


@pytest.fixture(autouse=True)
def extra():
    needs_extra()


@pytest.mark.parametrize("form", ["job.yaml", "job.json", "plain", "equals", "booleans"])
def test_hugging_face_reads_the_values_that_were_meant(form, tmp_path):
    from transformers import HfArgumentParser, TrainingArguments

    parser, values = HfArgumentParser((Own, TrainingArguments)), "{" + MEANT.replace("\n", ", ") + "}"
    if "." in form:
        bash(job_of(f"run: ':'\nconfig: {{file: {form}, set: {values}}}", runs=str(tmp_path)).command)
        read = parser.parse_yaml_file if form.endswith("yaml") else parser.parse_json_file
        own, read_back = read(str(tmp_path / "exp/a" / form))
    else:
        words = argv(job_of(f"args: {values}\nargs_style: {form}").command)
        own, read_back = parser.parse_args_into_dataclasses(words)
    assert own == Own(["q_proj", "a b"], "1e5")
    assert (read_back.learning_rate, read_back.weight_decay, read_back.seed) == (1e-5, 3e-4, 7)
    assert (read_back.save_strategy, read_back.do_eval, read_back.do_train) == ("no", False, True)
    assert (read_back.run_name, read_back.lr_scheduler_kwargs) == ("it's; $HOME", {"min_lr": 1e-7})


def test_torchrun_and_accelerate_run_side_by_side(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MASTER_PORT", "29500")
    monkeypatch.setenv("HF_HOME", str(bench.lab.root))
    saved = (
        "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 3\ngpu_ids: 5,6,7"
    )
    (bench.lab.root / "accelerate").mkdir()
    (bench.lab.root / "accelerate/default_config.yaml").write_text(saved)
    runs = {"torchrun": f"python {RANK}", "accelerate": f'"$SWEEPFLOW_PYTHON" -u {RANK}'}
    bench.open({name: {"run": run, "launcher": name, "gpus": 2} for name, run in runs.items()})
    verdicts = {name: bench.in_background(name) for name in runs}
    for name, verdict in verdicts.items():
        verdict.result()
        assert bench.study.record(name).last.outcome == "done", bench.log(name)
    ports, devices = set(), []
    for name in runs:
        ranks = [json.loads((bench.study.probe / f"{name}-{rank}.json").read_text()) for rank in (0, 1)]
        leased = ",".join(map(str, bench.study.record(name).last.gpus))
        for rank in ranks:
            assert (rank["world"], rank["sum"], rank["devices"], rank["address"]) == (
                2,
                3,
                leased,
                "127.0.0.1",
            )
            ports.add(rank["port"])
        devices += leased.split(",")
    assert "'gpu_ids' in " in bench.log("accelerate")
    assert len(ports - {"29500"}) == 2
    assert sorted(devices) == ["0", "1", "2", "3"]
