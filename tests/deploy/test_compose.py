import json
import os
import re
import subprocess

import pytest

from sweepflow.airflow.services.lifecycle import Services
from sweepflow.airflow.services.settings import stored_settings
from sweepflow.store.home import Home
from tests.deploy.stack import NO_GPU, WORKERS, Stack, config, image
from tests.support.lab import REPO, WAIT
from tests.support.waiting import until

AIRFLOW = {"init", "api-server", "dag-processor", "scheduler"}
# Slower over its checkpoint than a service may be over its own end.
SAVES_SLOWLY = """
if [ -s "$SWEEPFLOW_JOB_DIR/checkpoint-1" ]; then exit 0; fi
trap 'sleep 4; echo saved > "$SWEEPFLOW_JOB_DIR/checkpoint-1"; exit 0' TERM
touch "$PROBE/saver"
while :; do sleep 0.2; done
"""


@pytest.mark.parametrize(
    "form", [(), NO_GPU, WORKERS, (*NO_GPU, *WORKERS)], ids=["gpu", "cpu", "workers", "both"]
)
def test_each_form_is_valid_and_publishes_on_loopback_alone(tmp_path, form):
    services = config(tmp_path, *form)
    ours = AIRFLOW | ({"worker"} if "workers" in form else set())
    assert services.keys() == ours | {"secrets", "postgres"} | ({"redis"} if "workers" in form else set())
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert {each["logging"]["options"]["max-size"] for each in services.values()} == {"10m"}
    with_gpus = {name for name, each in services.items() if each.get("deploy")}
    assert with_gpus == (set() if "-f" in form else ours)
    for service in (services[name] for name in ours & {"scheduler", "worker"}):
        assert (
            service["init"] and int(service["shm_size"]) >= 2**30 and service["stop_grace_period"] == "10m0s"
        )
        assert {each["target"] for each in service["volumes"]} == {str(tmp_path), "/tmp/sweepflow-leases"}


def test_every_documented_setting_reaches_the_services(tmp_path):
    settings = (REPO / "docs/commands.md").read_text().partition("## Settings")[2]
    names = {
        *re.findall(r"(?m)^\| `(SWEEPFLOW_\w+)`", settings + (REPO / "docs/gpus.md").read_text()),
        *re.findall(r"SWEEPFLOW_MAX_\w+", (REPO / "docs/language.md").read_text()),
    } - {"SWEEPFLOW_HOME"}
    assert {"SWEEPFLOW_IGNORE_MB", "SWEEPFLOW_DRIVER_TIMEOUT", "SWEEPFLOW_MAX_JOBS"} <= names
    values = {name: f"/{name.lower()}" for name in names}
    services = config(tmp_path, *WORKERS, **values, SWEEPFLOW_WORKER_GPUS=values["SWEEPFLOW_GPUS"])
    for service in (*AIRFLOW, "worker"):
        assert {name: services[service]["environment"].get(name) for name in names} == values


def test_other_nodes_are_given_the_heads_address_and_its_published_ports(tmp_path):
    services = config(tmp_path, *WORKERS, SWEEPFLOW_HEAD="192.0.2.7")
    told = services["init"]["environment"]
    api = f"{told['AIRFLOW__API__HOST']}:{told['AIRFLOW__API__PORT']}"
    ports = [services[name]["ports"][0] for name in ("postgres", "redis", "api-server")]
    assert [told["POSTGRES"], told["REDIS"], api] == [f"192.0.2.7:{port['published']}" for port in ports]
    assert {port["host_ip"] for port in ports} == {"192.0.2.7"}


def test_passwords_are_made_once_and_differ_everywhere(tmp_path_factory):
    one, other = (Stack(tmp_path_factory.mktemp("project")) for _ in range(2))

    def passwords(stack):
        stack.run("secrets")
        return [(stack.secrets / name).read_text() for name in ("postgres", "redis")]

    first = passwords(one)
    assert passwords(one) == first
    assert len({*first, *passwords(other)}) == 4 and min(map(len, first)) >= 32
    assert (one.secrets / "redis.conf").read_text() == f"requirepass {first[1]}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_commands_run_as_the_projects_owner_and_leases_are_open_to_all(tmp_path):
    project, leases = tmp_path / "project", tmp_path / "leases"
    for folder in (project, leases):
        folder.mkdir(mode=0o755)
    os.chown(project, 4321, 4322)
    env = image(tmp_path / "image", venv="/usr") | {"SWEEPFLOW_PROJECT": project, "SWEEPFLOW_LEASES": leases}
    # The script runs the program that it is named for.
    (tmp_path / "id").symlink_to(tmp_path / "image/sweepflow")
    said = subprocess.check_output([tmp_path / "id"], env=env, text=True, extra_groups=[0, 4323])
    assert said.split() == ["uid=4321", "gid=4322", "groups=4322,4323"]
    assert leases.stat().st_mode & 0o7777 == 0o1777


@pytest.mark.airflow
def test_the_declared_services_run_jobs_and_a_stop_gives_them_their_grace_and_queues_them_again(lab):
    stack = Stack(lab.root, *NO_GPU, SWEEPFLOW_GPUS="virtual:2", SWEEPFLOW_EXPERIMENTS="experiments")
    lab.home = Home(lab.root / "sweepflow-home")
    lab.env["SWEEPFLOW_HOME"] = str(lab.home.root)
    jobs = {"saves": {"run": SAVES_SLOWLY, "gpus": 1}, "flaky": {"gpus": 1}, "waits": {"run": WAIT}}
    study = lab.study("study", jobs)
    study.make_fail("flaky")

    def sweepflow(*arguments, status=0):
        return stack.run("scheduler", "sweepflow", *map(str, arguments), status=status)

    with stack.up():
        assert "Uploaded 5 pool(s)" in stack.initialised
        password = stored_settings(lab.home).password
        assert password not in sweepflow("run", study.file, "--detach")
        assert password in sweepflow("up")
        study.reaches("flaky", "failed")
        study.make_fail("flaky", False)
        sweepflow("retry", "study", "flaky")
        study.reaches("flaky", "done")
        report = json.loads(sweepflow("doctor", "--json"))
        assert {each["level"] for each in report["findings"]} == {"ok"}
        assert "gpu 2" in next(each["message"] for each in report["findings"] if each["check"] == "pools")
        assert "served by Docker Compose" in sweepflow("down", status=2)

        study.started("waits")
        until((study.probe / "saver").exists)
        assert stack.stop("scheduler") == 0
        assert (study.store.folder("saves").path / "checkpoint-1").read_text() == "saved\n"
        assert [study.record(job).last.outcome for job in ("saves", "waits")] == ["interrupted"] * 2
        assert Services(lab.home).alive() == ["api-server", "dag-processor"]
        assert "served by Docker Compose" in study.run(status=2)

        study.let_end()
        stack.start("scheduler")
        assert study.finish() == "success"
        states = json.loads(sweepflow("status", "study", "--json"))["jobs"]
    assert {job["id"]: (job["state"], job["attempts"]) for job in states} == dict.fromkeys(jobs, ("done", 2))
    assert study.events("shared") == study.events("twice") == []
    assert not {"airflow.db", "scheduler.pid"} & {path.name for path in lab.home.root.glob("*/*")}
