"""`check`, `plan` and `simulate`, as typed."""

import subprocess

import pytest

from tests.support.lab import TDPRM


def test_check_reports_a_mistake_with_its_place_and_a_fix(lab):
    (lab.folder / "x.yaml").write_text("jobs:\n  a:\n    run: x\n    gpu: 2\n")
    said = lab.cli("check", lab.folder / "x.yaml", status=2)
    assert "x.yaml:4" in said
    assert "gpus" in said


def test_check_covers_variants_and_names_both_files_of_one_name(lab):
    study = lab.study("a", {"j": {}}, variants={"smoke": {"jobs": {"j": {"needs": ["nobody"]}}}})
    assert "nobody" in lab.cli("check", study.file, status=2)
    study.write({"j": {}})
    assert lab.cli("check", study.file) == "a: ok, 1 job\n"
    other = lab.study("b", {"j": {}})
    other.file.write_text("name: a\n" + other.file.read_text())
    said = lab.cli("check", study.file, status=2)
    assert "a.yaml" in said and "b.yaml" in said


def test_a_planned_command_runs_as_it_stands(lab):
    study = lab.study(
        "x", {"a": {"matrix": {"v": ["it's $HOME; x"]}, "run": "printf '%s|'", "args": {"v": "${{ v }}"}}}
    )
    (job,) = lab.json("plan", study.file, "--arg", "n=3")["jobs"]
    assert subprocess.check_output(["bash", "-c", job["command"]], text=True) == "--v|it's $HOME; x|--n|3|"
    assert (job["est_hours"], job["axes"], job["deps"]) == (1, {"v": "it's $HOME; x"}, [])


@pytest.mark.parametrize(("order", "most"), [("priority", 1.05), ("packed", 1.01)])
def test_the_campaign_is_scheduled_close_to_its_lower_bound(lab, order, most):
    schedule = lab.json("simulate", TDPRM, "--gpus", 8, "--order", order)
    assert schedule["lower_bound_hours"] == pytest.approx(68.27, abs=0.02)
    assert 1 <= schedule["makespan_hours"] / schedule["lower_bound_hours"] <= most
    assert (len(schedule["jobs"]), schedule["blocked"]) == (62, [])
    assert 0 < schedule["first_look_hours"] < schedule["makespan_hours"]


def test_simulate_names_the_jobs_whose_time_it_guesses(lab):
    study = lab.study("x", {"told": {"estimate": "1m"}, "untold": {}})
    assert "is assumed for untold." in lab.cli("simulate", study.file)


def test_simulate_says_what_would_never_start_and_why(lab):
    jobs = {
        "gated": {"wait_for": ["/no/such/file"]},
        "wide": {"gpus": 6},
        "behind": {"needs": ["wide"]},
        "a": {},
    }
    study = lab.study("x", jobs)
    blocked = {each["id"]: each["reason"] for each in lab.json("simulate", study.file, status=1)["blocked"]}
    assert blocked == {
        "gated": "waits for the file /no/such/file",
        "wide": "needs 6 GPUs, and the machine has 4",
        "behind": "it needs wide, which is blocked",
    }
    assert lab.json("simulate", study.file, "--assume-files", "--gpus", 6)["makespan_hours"] == 2


def test_the_chart_has_a_row_for_each_gpu(lab):
    study = lab.study("x", {"first": {"gpus": 2}, "second": {"gpus": 1, "needs": ["first"]}})
    rows = [
        line
        for line in lab.cli("simulate", study.file, "--plot", "--gpus", 3).splitlines()
        if line[:3] == "GPU"
    ]
    assert [("|first" in row, "|second" in row) for row in rows] == [
        (True, True),
        (True, False),
        (False, False),
    ]


def test_commands_work_before_anything_has_run(lab):
    lab.study("study", {"a": {}})
    assert "did you mean study" in lab.cli("status", "stdy", status=2)
    lab.cli("hold", "study", "a")
    assert [job["state"] for job in lab.json("status", "study")["jobs"]] == ["held"]
    assert "has not started yet" in lab.cli("logs", "study", "a")
    assert "not running" in lab.cli("down")


def test_a_plan_counts_every_node_and_takes_a_site(lab):
    study = lab.study("x", {"wide": {"gpus": 8, "nodes": 4, "estimate": 2, "run": "train"}})
    said = lab.cli("plan", study.file)
    assert "4 × 8" in said and "64.0 GPU-hours" in said
    site = lab.folder / "_site.yaml"
    site.write_text("slurm: {srun: true}")
    (job,) = lab.json("plan", study.file, "--site", site)["jobs"]
    assert job["nodes"] == 4 and "SWEEPFLOW_SRUN" in job["command"]
    assert "no site profile 'nowhere'" in lab.cli("check", study.file, "--site", "nowhere", status=2)


def test_an_experiment_is_found_by_a_name_that_no_dag_could_have(lab):
    lab.study("file", {"job": {}}, name="微调 été")
    assert lab.json("status", "微调 été")["experiment"].isascii()
