"""The package as its users get it: built, then installed far from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.lab import REPO
from tests.support.servers import answers, free_port

UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [UV, "build", "--quiet", "--wheel", "--python", sys.executable, "-o", folder, REPO], check=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    source = REPO / "plugins"
    files = (path for path in source.glob("sweepflow/**/*") if path.is_file())
    wanted = {str(path.relative_to(source)) for path in files if "__pycache__" not in path.parts}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == wanted


@pytest.mark.airflow
def test_installed_from_the_wheel_a_new_project_runs_and_the_doctor_notices_a_changed_pool(wheel, lab):
    venv, project, port = lab.root / "venv", lab.root / "project", free_port()
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    install = [UV, "pip", "install", "--quiet", "--python", venv, "-c", REPO / "requirements-cluster.txt"]
    subprocess.run([*install, wheel], check=True, cwd=lab.root)
    env = {
        "PATH": f"{venv}/bin:{os.defpath}",
        "HOME": str(lab.root),
        **{name: lab.env[name] for name in ("SWEEPFLOW_HOME", "SWEEPFLOW_LEASES")},
    }

    def sweepflow(*arguments, status=0):
        command = ["sweepflow", *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd=project, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    project.mkdir()
    sweepflow("init")
    try:
        assert f"http://127.0.0.2:{port}" in sweepflow("up", "--host", "127.0.0.2", "--port", port)
        assert not answers(port)
        assert str(venv) in lab.service("scheduler").cmdline()[0]
        sweepflow("run", "include/experiments/study.yaml", "--only", "seed=1")
        assert "best by lowest loss" in sweepflow("report", "study")
        lab.api.call("PATCH", "pools/waiting", {"pool": "waiting", "slots": 5, "include_deferred": False})
        findings = json.loads(sweepflow("doctor", "--json", status=1))["findings"]
    finally:
        sweepflow("down", "--stop-jobs")
    assert len(list(lab.home.runs.glob("study/*/metrics.json"))) == 2
    (wrong,) = [each for each in findings if each["level"] == "wrong"]
    assert wrong["message"] == "waiting has 5 slots, and should have 0"
    assert wrong["fix"].startswith("airflow pools set waiting 0 ")
