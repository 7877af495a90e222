"""Leases of real GPUs between homes, users and releases, when files are removed or fail."""

import errno
import fcntl
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from sweepflow.resources import leasefiles
from sweepflow.resources.leases import Lease
from sweepflow.store.home import Home
from tests.resources.support import busy, idle, leases
from tests.support.lab import REPO, WAIT
from tests.support.waiting import until

RELEASE = "27b352c"
NOBODY = 65534
# Both releases run this. It takes GPU 0, says how that went, and obeys one more line.
HOLDER = """
import os, subprocess, sys
import pynvml, psutil, socket, sweepflow.processes
try:
    from sweepflow.resources.leases import Leases
    from sweepflow.resources.inventory import find_machine
except ImportError:
    from sweepflow.gpus.leases import Leases
    from sweepflow.gpus.machine import find_machine
from sweepflow.store.home import Home
leases = Leases(Home.current(), find_machine())
if user := int(sys.argv[1]):
    import sweepflow.resources.probe
    os.setuid(user)
lease = leases.take([0], 1, "theirs", "token")
print(lease if isinstance(lease, str) else "leased", flush=True)
if sys.stdin.readline() == "die\\n":
    subprocess.Popen(["cat"], pass_fds=lease.descriptors)
"""


@pytest.fixture(scope="module")
def old_release(tmp_path_factory, needs):
    archive = subprocess.run([needs("git"), "archive", RELEASE, "plugins"], cwd=REPO, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    code = folder / "plugins"
    where = [sys.executable, "-c", "import sweepflow; print(sweepflow.__file__)"]
    assert subprocess.check_output(where, env={"PYTHONPATH": code}, text=True).startswith(str(code))
    return code


@pytest.fixture
def folder(lab, fake_gpus):
    fake_gpus(idle(1), idle(2))
    return lab.root / "leases"


@contextmanager
def other_home(lab, code=None, user=0):
    """A process of another home that asks for GPU 0. `said` is its answer."""
    env = lab.env | {"SWEEPFLOW_HOME": str(Path(lab.env["SWEEPFLOW_LEASES"]).with_name("other"))}
    env |= {"PYTHONPATH": str(code)} if code else {}
    command = [sys.executable, "-c", HOLDER, str(user)]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as home:
        home.said = home.stdout.readline().strip()
        yield home


def answer_to(lab, code=None, user=0):
    with other_home(lab, code, user) as home:
        return home.said


def move_aside(folder):
    return folder.rename(folder.with_name("removed"))


def remove(folder):
    """In one step, since a holder that puts its file back would make `rmtree` fail."""
    shutil.rmtree(move_aside(folder))


def kill_guard(home):
    """End the holder, and leave a child that has inherited its descriptors."""
    print("die", file=home.stdin, flush=True)
    home.wait()


def refusal():
    outcome = leases().take([0], 1, "mine", "token")
    return outcome.give_back() if isinstance(outcome, Lease) else outcome


@pytest.mark.parametrize(
    ("release", "guard", "removal"),
    [
        ("this", "alive", remove),
        ("this", "killed", shutil.rmtree),
        ("old", "alive", shutil.rmtree),
        ("old", "alive", move_aside),
        ("old", "killed", shutil.rmtree),
    ],
)
def test_a_lease_outlasts_its_folder(lab, folder, request, release, guard, removal):
    with other_home(lab, request.getfixturevalue("old_release") if release == "old" else None) as home:
        assert home.said == "leased"
        if guard == "killed":
            kill_guard(home)
        removal(folder)
        assert "GPU 0 is leased to " in refusal()
        assert list(busy()) == [0]
    until(lambda: refusal() is None and busy() == {})


def test_the_old_release_is_kept_off_a_running_job_after_each_removal(bench, folder, old_release):
    task = bench.open({"a": {"run": WAIT, "gpus": 1}}).in_background("a")
    bench.study.started("a")
    for _ in range(2):
        remove(folder)
        file = folder / "GPU-fake-1.lease"
        until(lambda file=file: file.exists() and file.read_text())
        assert "GPU 0 is leased to bench/a" in answer_to(bench.lab, old_release)
    assert (folder.stat().st_mode & 0o7777, file.stat().st_mode & 0o777) == (0o1777, 0o666)
    bench.study.let_end()
    assert task.result().kind == "success"
    assert answer_to(bench.lab, old_release) == "leased"


@pytest.fixture
def open_folder(lab, folder, monkeypatch):
    """A lease folder and a driver that another Unix user can reach."""
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o1777)
        settings = {
            "SWEEPFLOW_LEASES": f"{name}/leases",
            "FAKE_NVML": shutil.copy(lab.env["FAKE_NVML"], name),
        }
        lab.env |= settings
        for variable, value in settings.items():
            monkeypatch.setenv(variable, value)
        yield Path(name, "leases")


def test_a_lease_outlasts_its_folder_and_its_guard_for_another_user(lab, open_folder):
    with other_home(lab) as home:
        kill_guard(home)
        remove(open_folder)
        assert "GPU 0 is leased to another job" in answer_to(lab, user=NOBODY)
    until(lambda: answer_to(lab, user=NOBODY) == "leased")


def test_a_lease_once_seen_is_followed_where_proc_does_not_show_it(lab, folder, old_release, monkeypatch):
    monkeypatch.setattr(leasefiles, "removed_leases", lambda _: {})
    with other_home(lab, old_release):
        assert busy() == {0: "leased to theirs"}
        remove(folder)
        assert busy() == {0: "leased to theirs"}
    assert busy() == {}


def test_one_who_was_refused_gets_the_gpu_once_it_is_free(lab, folder):
    with other_home(lab):
        assert "GPU 0 is leased to theirs" in refusal()
    assert refusal() is None


def test_a_faulty_gpu_rests_for_every_home_and_user(lab, open_folder):
    mine = leases()
    mine.suspect(mine.machine.gpus[:1])
    assert busy(Home(lab.root / "third")) == {0: "resting after a fault"}
    assert "GPU 0 is resting after a fault" in answer_to(lab, user=NOBODY)
    mark = open_folder / "GPU-fake-1.suspect"
    assert mark.stat().st_mode & 0o777 == 0o666
    os.utime(mark, (0, 0))
    assert answer_to(lab, user=NOBODY) == "leased"
    remove(open_folder)
    assert busy() == {0: "resting after a fault"}


@pytest.mark.parametrize("holder", ["job", "service"])
def test_systemd_tmpfiles_leaves_the_folder_alone(lab, folder, needs, holder):
    def clean():
        bait = lab.root / "tmp/bait"
        bait.touch()
        rule = f"e {lab.root}/tmp - - - 0\n"
        subprocess.run([needs("systemd-tmpfiles"), "--clean", "-"], input=rule, text=True, check=True)
        assert not bait.exists()

    folder = lab.root / "tmp/leases"
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SWEEPFLOW_LEASES", str(folder))
        assert busy() == {}
        clean()
        assert not folder.exists()
        assert busy() == {}
        if holder == "job":
            stack.callback(leases().take([0], 1, "mine", "token").give_back)
        else:
            leasefiles.keep_folder()
        clean()
        # Nobody would put back the file of the GPU that is free.
        assert (folder / "GPU-fake-2.lease").exists()


@contextmanager
def failing(from_call, number):
    """Make every file operation fail from the given one on. Yields the list of those that were made."""
    calls = []

    def broken(real):
        def call(*arguments, **options):
            calls.append(real.__name__)
            if len(calls) <= from_call:
                return real(*arguments, **options)
            if real.__name__ == "close":
                real(*arguments)
            raise OSError(number, os.strerror(number))

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "close", "mkdir", "fchmod", "ftruncate", "pread", "pwrite", "stat", "utime"):
            patch.setattr(os, name, broken(getattr(os, name)))
        patch.setattr(fcntl, "flock", broken(fcntl.flock))
        yield calls


def test_no_file_error_escapes_or_leaves_a_descriptor_open(folder):
    mine = leases()
    assert refusal() is None and busy() == {}
    descriptors = psutil.Process().num_fds()
    for from_call, number in enumerate(itertools.cycle([errno.EIO, errno.ESTALE, errno.ENOSPC])):
        with failing(from_call, number) as calls:
            outcome = mine.take([0, 1], 2, "mine", "token")
            if isinstance(outcome, Lease):
                outcome.give_back()
                outcome.give_back()
            mine.unavailable([0, 1])
        assert psutil.Process().num_fds() <= descriptors, calls
        assert mine.unavailable([0, 1]) == {}, calls
        if len(calls) <= from_call:
            break
    assert from_call > 20


@contextmanager
def looked_at(file):
    """Holds the lock that `status`, a dispatcher or a worker takes while it sees whether a GPU is free."""
    with os.fdopen(leasefiles.open_shared(file), "rb") as look:
        fcntl.flock(look, fcntl.LOCK_SH)
        yield look


@pytest.mark.parametrize("gpu", [1, 2])
def test_a_job_waits_for_one_who_only_looks_at_its_gpu(folder, monkeypatch, gpu):
    with looked_at(folder / f"GPU-fake-{gpu}.lease") as look:
        is_locked = leasefiles.is_locked

        def look_ends_after_this(descriptor):
            found = is_locked(descriptor)
            look.close()
            return found

        monkeypatch.setattr(leasefiles, "is_locked", look_ends_after_this)
        lease = leases().take([0, 1], 2, "ours", "token")
    assert isinstance(lease, Lease), lease
    assert list(busy()) == [0, 1]
    lease.give_back()


def test_a_look_that_never_ends_costs_only_its_gpu(folder):
    with looked_at(folder / "GPU-fake-1.lease"):
        lease = leases().take([0, 1], 1, "ours", "token")
    assert [gpu.index for gpu in lease.gpus] == [1]
    lease.give_back()
