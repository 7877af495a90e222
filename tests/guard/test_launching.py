"""What real guards give a training job, from one attempt to the next."""

import json

import yaml

OUT_OF_MEMORY = """
cat ${{ job.config }} >> "$PROBE/configs"; echo --- >> "$PROBE/configs"
grep -qx 'per_device: 4' ${{ job.config }} || { echo 'CUDA out of memory'; exit 1; }
"""


def test_a_retry_halves_the_device_batch_and_keeps_the_global_one(bench):
    job = {
        "run": OUT_OF_MEMORY,
        "gpus": 2,
        "let": {"batch": "${{ split_batch(64, 16, job.gpus, job.oom_count) }}"},
        "config": {"set": {"per_device": "${{ batch.per_device }}", "steps": "${{ batch.accumulation }}"}},
    }
    bench.open({"a": job}).to_the_end("a")
    configs = list(filter(None, yaml.safe_load_all((bench.study.probe / "configs").read_text())))
    assert [(each["per_device"], each["steps"]) for each in configs] == [(16, 2), (8, 4), (4, 8)]
    assert bench.study.record("a").last.outcome == "done"


def test_a_tracked_run_is_the_same_across_retries_and_new_after_a_change(bench, monkeypatch):
    monkeypatch.setenv("WANDB_NAME", "from the shell")
    run = 'echo "$WANDB_RUN_ID|$WANDB_NAME|$WANDB_RUN_GROUP|$MLFLOW_RUN_CONTEXT" >> "$PROBE/runs"'
    job = {"run": run + "; [ $SWEEPFLOW_ATTEMPT = 2 ]", "retries": 1, "tracking": ["wandb", "mlflow"]}
    bench.open({"a": job}).to_the_end("a")
    bench.open({"a": job | {"run": run, "env": {"WANDB_RUN_GROUP": "mine"}}}).to_the_end("a")
    bench.open({"b": {"run": run}}).to_the_end("b")
    first, retry, redo, untracked = (
        line.split("|") for line in (bench.study.probe / "runs").read_text().splitlines()
    )
    assert first == retry and first[1:3] == ["a", "bench"]
    assert json.loads(first[3])["mlflow.runName"] == "a"
    assert redo[0] not in ("", first[0]) and redo[2] == "mine"
    assert untracked == ["", "from the shell", "", ""]


def test_a_job_in_a_template_fails_with_its_own_status(bench):
    bench.open({"a": {"run": "exit 7", "template": "__COMMAND__\necho cleaned up"}}).to_the_end("a")
    assert bench.study.record("a").last.exit_code == 7
    assert "cleaned up" in bench.log("a")
