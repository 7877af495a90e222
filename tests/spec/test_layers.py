import argparse

from sweepflow.spec import at_start
from tests.spec.support import argv, entry, job_of, plan_of, refused
from tests.support.lab import Lab

KEYS = """
args_from:
  - command: python t.py --lr 1 --epochs=2 --fast --dims 8 -4 --name 'a b' --slow False
  - sft.yaml
args: {epochs: 4, fast: null, opt: {beta: 0.5}}
"""
FILE = "lr: 2e-5\nepochs: 3\ndims: [1]\nopt: {beta: 0.9, eps: 1e-8}\nunused: null\n"
FILES = {"/project/sft.yaml": FILE}


def test_each_layer_covers_those_below() -> None:
    job = job_of(KEYS, files=FILES, args=("lr=3e-5", "opt.eps=null"))
    parser = argparse.ArgumentParser()
    for name, kind in (("lr", float), ("epochs", int), ("name", str), ("slow", str), ("opt", str)):
        parser.add_argument(f"--{name}", type=kind)
    parser.add_argument("--dims", type=int, nargs="+")
    parser.add_argument("--fast", action="store_true")
    assert vars(parser.parse_args(argv(job.command))) == {
        "lr": 3e-5,
        "epochs": 4,
        "fast": False,
        "dims": [1],
        "name": "a b",
        "slow": "False",
        "opt": '{"beta":0.5}',
    }


def test_a_files_text_stays_text_when_the_job_starts() -> None:
    job = job_of(
        "args_from: a.yaml\nargs: {n: '${{ attempt }}'}", files={"/project/a.yaml": "t: ${{ x }} $(y)"}
    )
    late = at_start(job, env={}, attempt=2, oom_count=0, resume="")
    assert argv(late.command) == ["--t", "${{ x }} $(y)", "--n", "2"]


def test_rivals_are_refused_only_when_both_are_left() -> None:
    keys = "args_from: a.yaml\nexclusive: [[dataset, mixture, file], [fp16, bf16]]\n"
    keys += "args: {fp16: false, bf16: true}"
    files = {"/project/a.yaml": "dataset: d"}
    refused(
        entry(keys), "'dataset' (/project/a.yaml:1) and 'file' (--arg file=f)", files=files, args=("file=f",)
    )
    assert plan_of(entry(keys), files=files, args=("file=f", "dataset=null")).jobs
    refused(entry("config: {set: {a: 0}}\nargs: {b: 1}\nexclusive: [a, b]"), "exclude each other", line=5)


def test_mistakes() -> None:
    refused(entry("args_from: {command: a --b 1 && c}"), "goes on with '&&'")
    refused(entry("args_from: {command: --b 1 --b 2}"), "--b twice")
    refused(entry("args_from: {lr: 1}"), "{command: TEXT}")
    refused(entry("exclusive: [a]"), "two names")


def test_explain_names_each_values_layer(lab: Lab) -> None:
    (lab.folder / "sft.yaml").write_text(FILE)
    file = lab.folder / "e.yaml"
    file.write_text(entry(KEYS + "config: {base: sft.yaml, set: {opt.eps: 1}}"))
    values = lab.json("plan", file, "--explain", "a", "--arg", "lr=5")["values"]
    steps = {(v["part"], v["name"]): [(s["layer"], s["value"]) for s in v["steps"]] for v in values}
    assert steps["args", "lr"] == [("command", "1"), ("file", "2e-5"), ("--arg", "5")]
    assert steps["args", "fast"] == [("command", "true"), ("args", None)]
    assert steps["args", "opt.eps"] == [("file", "1e-8")]
    assert steps["config", "opt.eps"] == [("base", "1e-8"), ("set", "1")]
    row = next(
        line for line in lab.cli("plan", file, "--explain", "a").split("\n") if line.startswith("epochs")
    )
    assert " ".join(row.split()) == "epochs 4 args, e.yaml:6 3 (file, sft.yaml:2), 2 (command, e.yaml:4)"
    assert "there is no job 'b'" in lab.cli("plan", file, "--explain", "b", status=2)
