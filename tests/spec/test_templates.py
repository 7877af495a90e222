import json
import subprocess
from pathlib import Path

import pytest

from tests.spec.support import entry, job_of, refused


def outcome(template: str, run: str, home: Path) -> tuple[int, str]:
    job = job_of(f"template: {json.dumps(template)}\nrun: {json.dumps(run)}", runs=str(home))
    done = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", job.command], capture_output=True, text=True)
    return done.returncode, " ".join(done.stdout.split())


@pytest.mark.parametrize("home", ["home", "a home's"])
@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize(
    ("template", "printed"),
    [
        ("echo before", "before job"),
        ("set +e\n# __COMMAND__ follows", "job"),
        ("echo before\n__COMMAND__\necho after", "before job after"),
        ("__COMMAND__ || true\nexit 0", "job"),
        ("set +o pipefail; env A=1 __COMMAND__ | cat\nfalse", "job"),
        ('bash -c "__COMMAND__; echo inner"', "job inner"),
        ("bash -c '__COMMAND__'", "job"),
        ("exec __COMMAND__", "job"),
        ("set -eu\ntrap 'echo trap; exit 0' EXIT\n__COMMAND__", "job trap"),
    ],
)
def test_the_jobs_status_survives(
    template: str, printed: str, status: int, home: str, tmp_path: Path
) -> None:
    assert outcome(template, f"echo job\n(exit {status})\nexit 0", tmp_path / home) == (status, printed)


@pytest.mark.parametrize("template", ["(exit 4)", "(exit 4)\n__COMMAND__"])
def test_a_failed_setup_stops_the_job(template: str, tmp_path: Path) -> None:
    assert outcome(template, "echo job", tmp_path) == (4, "")


def test_a_command_that_never_ran_is_no_success(tmp_path: Path) -> None:
    assert outcome("__COMMAND__", "true", tmp_path) == (0, "")
    assert outcome("if false; then __COMMAND__; fi", "true", tmp_path) == (1, "")


def test_a_preamble_shares_the_jobs_shell(tmp_path: Path) -> None:
    assert outcome("greet() { echo ${{ 'a; b' }} $1; }", "greet c", tmp_path) == (0, "a; b c")


def test_a_template_in_a_file() -> None:
    files = {"/project/w.sh": "#!/bin/bash\r\nsrun @@\r\n"}
    job = job_of("template: {file: w.sh, placeholder: '@@'}", files=files)
    assert "\nsrun bash /home/runs/exp/a/.sweepflow/command.sh\n" in job.command
    first, second = (job_of("template: w.sh", files={"/project/w.sh": text}) for text in ("one", "two"))
    assert first.command.startswith("one\n") and first.fingerprint != second.fingerprint
    refused(entry("template: missing.sh"), "cannot read", line=3)
