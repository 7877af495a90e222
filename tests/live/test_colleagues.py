"""Several homes and Unix users on one machine, each with an Airflow of its own."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.frameworks.support import training, values
from tests.support.lab import PROBE, WAIT, Lab, guard_of
from tests.support.waiting import until
from tests.training.support import needs_extra

pytestmark = [pytest.mark.airflow, pytest.mark.extended]


@pytest.fixture
def machine():
    """Makes homes that share eight GPUs and the probes' locks. With a uid, a home is that Unix user's."""
    with ExitStack() as cleanup:
        root = Path(tempfile.mkdtemp())
        cleanup.callback(shutil.rmtree, root)
        cleanup.callback(os.umask, os.umask(0))
        for folder in (root / "probes", root / "leases"):
            folder.mkdir()
        root.chmod(0o755)
        (root / "leases").chmod(0o1777)

        def home(name, uid=None):
            (root / name).mkdir()
            (root / name / "probes").symlink_to(root / "probes")
            own = {"HOME": str(root / name), "USER": name, "LOGNAME": name}
            lab = Lab(root / name, "virtual:8", uid, SWEEPFLOW_LEASES=str(root / "leases"), **own)
            cleanup.callback(lab.close)
            lab.cli("up")
            return lab

        yield home


def running(study):
    alive = [event for event in study.events("start") if psutil.pid_exists(event.pid)]
    return [event for event in alive if not study.events("end", event.job)]


def kill_one(study, rng):
    """Kills the guard of a running job, or the job itself."""
    with suppress(psutil.Error, IndexError, StopIteration):
        job = psutil.Process(rng.choice(running(study)).pid)
        rng.choice([job, guard_of(job)]).kill()


def test_shares_and_whole_gpus_of_two_homes_are_never_oversubscribed(machine):
    def jobs(gpus, number):
        return {
            "matrix": {"n": list(range(number))},
            "gpus": gpus,
            "run": f"{PROBE} 4",
            "estimate": "4s",
            "retries": 9,
        }

    plan = {"probe": jobs(0.25, 32), "one": jobs(1, 6), "wide": jobs(4, 1)}
    studies = [machine(name).study(name, plan, failure_streak=0) for name in ("ada", "bob")]
    for study in studies:
        study.start()
    rng = random.Random(1)
    for starts in range(6, 72, 6):
        until(lambda starts=starts: sum(len(each.events("start")) for each in studies) >= starts)
        kill_one(rng.choice(studies), rng)
    for study in studies:
        assert study.finish() == "success"
        assert study.events("shared") == study.events("twice") == []
        assert set(study.states().values()) == {"done"}
    assert sum(len(each.events("start")) for each in studies) > 2 * 39


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be three users")
def test_three_users_take_turns(machine):
    if subprocess.run(["env", sys.executable, "-c", "import sweepflow"], user=61001, cwd="/").returncode:
        pytest.skip("other users cannot read this checkout, or its Python")
    ada, bob = machine("ada", 61001), machine("bob", 61002)
    cem = machine("cem", 61003)
    flood = {"job": {"matrix": {"n": list(range(40))}, "gpus": 1, "run": WAIT, "retries": 9}}
    first, second = ada.study("ada", flood, failure_streak=0), bob.study("bob", flood, failure_streak=0)

    def waiting():
        return {each["user"] for each in cem.json("gpus")["waiting"]}

    def let_one_length_pass():
        for study, events in [(each, running(each)) for each in (first, second)]:
            for event in events:
                study.let_end(event.job)

    first.start()
    until(lambda: len(running(first)) == 8)
    second.start()
    until(lambda: len(waiting()) == 2)
    let_one_length_pass()
    until(lambda: (len(running(first)), len(running(second))) == (4, 4), first.describe)

    probe = cem.study("cem")
    env = {"PROBE": str(probe.probe), "SWEEPFLOW_JOB_ID": "exec"}
    command = cem.spawn("exec", "--gpus", 4, "--", *WAIT.split()[1:], env=env)
    until(lambda: len(waiting()) == 3)
    let_one_length_pass()
    assert len(probe.started("exec").gpus) == 4

    rng = random.Random(1)
    for _ in range(6):
        study = rng.choice((first, second))
        until(lambda: len(running(first) + running(second)) == 4)
        before = len(first.events("start") + second.events("start"))
        kill_one(study if running(study) else first, rng)
        until(lambda before=before: len(first.events("start") + second.events("start")) > before)
    for study in (first, second, probe):
        study.let_end()
    assert command.wait() == 0
    for study in (first, second):
        until(lambda study=study: set(study.states().values()) == {"done"}, study.describe, 600)
    assert [each.events("shared") + each.events("twice") for each in (first, second, probe)] == [[]] * 3


def test_real_training_makes_room_for_an_urgent_job_and_resumes(machine):
    needs_extra()
    lab = machine("ada")
    fill = training("plain.py", matrix={"n": [1, 2]}, gpus=4, priority=9, preemptible=True, grace="30s")
    filler = lab.study("filler", {"fill": fill})
    filler.start()
    folders = [filler.store.folder(f"fill-{n}") for n in (1, 2)]
    until(lambda: all(len(values(each, 1, 0, "step")) >= 5 for each in folders), filler.describe, 300)
    urgent = lab.study("urgent", {"now": {"gpus": 8}})
    urgent.run()
    print(f"the urgent job waited {urgent.started('now').time - urgent.store.latest_run().started:.1f} s")
    assert filler.finish() == "success"
    for folder in folders:
        assert [each.outcome for each in folder.record().attempts] == ["preempted", "done"]
        assert values(folder, 2, 0, "step")[0] == values(folder, 1, 0, "step")[-1] + 1
