"""`exec` and `shell`, as real processes on virtual GPUs."""

import os
import pty
import select
import signal
import subprocess
import sys

import psutil
import pytest

from sweepflow.processes import is_alive
from sweepflow.store.oneoffs import all_one_offs, live_one_offs
from tests.resources.support import busy, idle
from tests.support.waiting import until

HOLD = ("bash", "-c", "echo $$; read -r")


@pytest.fixture
def holder(lab):
    """Starts a command that holds its GPUs until it is given a line."""
    started = []

    def start(*options):
        started.append(process := lab.spawn("exec", *options, "--", *HOLD, stdin=subprocess.PIPE))
        return process

    yield start
    for process in started:
        process.terminate()
        process.communicate()


def test_input_output_and_status_pass_through_and_nothing_is_added(lab):
    script = 'read -r line; echo "$line $1 $CUDA_VISIBLE_DEVICES"; echo warning >&2; exit 7'
    process = lab.spawn(
        "exec", "--gpus", 2, "bash", "-c", script, "-", "--time; $HOME", stdin=subprocess.PIPE
    )
    assert process.communicate("hello\n") == ("hello --time; $HOME 0,1\n", "warning\n")
    assert (process.returncode, busy()) == (7, {})
    (row,) = lab.json("usage")["rows"]
    assert (row["experiment"], row["entry"], row["failed"] > 0) == ("(exec)", "bash", True)
    assert all(file.stat().st_mode & 0o077 == 0 for file in lab.home.oneoffs.glob("*.json"))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("--gpus", 5, "true"), 2, "needs 5 GPUs, and the machine has 4"),
        (("--gpus", 1.5, "true"), 2, "whole number"),
        (("--gpu-memory", "90GB", "true"), 2, "80.0 GB"),
        (("--time", "90", "true"), 2, "unit"),
        (("no such | program",), 127, "bash -c"),
    ],
)
def test_what_cannot_run_is_refused_before_it_waits(lab, arguments, status, words):
    assert words in lab.cli("exec", *arguments, status=status)
    assert all_one_offs(lab.home) == []


def test_it_waits_saying_why_and_shows_in_status_and_gpus(lab, holder):
    first = holder("--gpus", 3, "--time", "2h")
    first.stdout.readline()
    second = holder("--gpus", 2)
    assert "should start about" in second.stderr.readline()
    assert [each["state"] for each in lab.json("status")["commands"]] == ["running", "waiting"]
    seen = lab.json("gpus")
    assert [len(gpu["holders"]) for gpu in seen["gpus"]] == [1, 1, 1, 0]
    assert seen["waiting"][0]["start"] == pytest.approx(seen["gpus"][0]["holders"][0]["end"], abs=1)
    assert "read -r" not in "".join(file.read_text() for file in (lab.root / "leases").iterdir())
    first.communicate("\n")
    assert second.stdout.readline()


def test_signals_reach_the_command_and_what_it_leaves_is_stopped(lab):
    script = "trap 'echo saved; exit 3' USR1; setsid sleep 300 & echo $!; while :; do sleep 0.1; done"
    process = lab.spawn("exec", "bash", "-c", script)
    child = psutil.Process(int(process.stdout.readline()))
    process.send_signal(signal.SIGUSR1)
    assert (process.communicate()[0], process.returncode) == ("saved\n", 3)
    assert (is_alive(child), busy()) == (False, {})


def test_a_command_that_outlives_its_killed_guard_keeps_its_gpu(lab):
    process = lab.spawn("exec", "bash", "-c", "trap '' HUP; echo $$; read -r", stdin=subprocess.PIPE)
    command = psutil.Process(int(process.stdout.readline()))
    process.kill()
    process.wait()
    assert (list(busy()), live_one_offs(lab.home)) == ([0], [])
    process.communicate("\n")
    until(lambda: not is_alive(command) and not busy(), "the GPU to be free")


def test_the_time_limit_ends_it(lab):
    assert "time limit" in lab.cli("exec", "--time", "1s", "sleep", 300, status=124)


def test_shares_run_side_by_side_and_are_told_so(lab, holder):
    holder("--gpus", 0.5).stdout.readline()
    said = lab.cli(
        "exec", "--gpu-memory", "20GB", "bash", "-c", "echo $CUDA_VISIBLE_DEVICES $SWEEPFLOW_GPU_SHARE"
    )
    assert said == "0 0.25\n"


def test_a_detached_command_has_a_log_and_can_be_cancelled(lab):
    name = lab.cli("exec", "--detach", "bash", "-c", "echo begun; sleep 300").split()[0]
    until(lambda: "begun" in lab.cli("logs", name), "its output")
    assert lab.cli("status", name).splitlines()[1].split()[:2] == [name, "running"]
    lab.cli("cancel", name)
    [ended] = lab.json("status", name)["commands"]
    assert (ended["state"], ended["exit_code"], busy()) == ("ended", 128 + signal.SIGTERM, {})
    assert "exit status 143" in lab.cli("status", name)


def test_lent_gpus_are_left_alone_until_they_are_taken_back(lab, holder):
    lab.cli("lend", "0-2", "--until", "2h")
    assert lab.cli("exec", "printenv", "CUDA_VISIBLE_DEVICES") == "3\n"
    waiting = holder("--gpus", 2)
    assert "lent" in waiting.stderr.readline()
    assert [len(gpu["loans"]) for gpu in lab.json("gpus")["gpus"]] == [1, 1, 1, 0]
    lab.cli("lend", "--end")
    assert waiting.stdout.readline()


class Terminal:
    def __init__(self, lab, *arguments):
        self.descriptor, theirs = pty.openpty()
        command = ["setsid", "--ctty", "--wait", sys.executable, "-m", "sweepflow", *arguments]
        env = lab.env | {"SHELL": "bash", "HOME": str(lab.root)}
        self.process = subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs)
        self._theirs, self.text = theirs, ""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def shows(self, words):
        def read():
            while select.select([self.descriptor], [], [], 0)[0]:
                self.text += os.read(self.descriptor, 4096).decode()
            return words in self.text

        until(read, lambda: f"{words!r} in {self.text!r}")


def test_ctrl_c_reaches_the_command_once(lab):
    script = (
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('up', flush=True);"
        "signal.sigwait([2]); print('again:', signal.sigtimedwait([2], 1))"
    )
    terminal = Terminal(lab, "exec", sys.executable, "-c", script)
    terminal.shows("up")
    terminal.type("\x03")
    terminal.shows("again: None")
    assert terminal.process.wait() == 0


def test_a_shell_warns_and_ends_once_its_gpu_is_idle(lab, fake_gpus):
    fake_gpus(idle(1))
    terminal = Terminal(lab, "shell", "--idle", "6s")
    terminal.type("sleep 300 & echo on GPU $CUDA_VISIBLE_DEVICES.\n")
    terminal.shows("on GPU 0.")
    terminal.shows("if its GPUs stay idle")
    assert (terminal.process.wait(), busy()) == (124, {})


def test_a_command_that_waits_for_the_gpus_of_the_one_around_it_says_so(lab):
    inner = (sys.executable, "-m", "sweepflow", "exec", "--", "true")
    outer = lab.spawn("exec", "--gpus", len(lab.json("gpus")["gpus"]), "--", *inner)
    assert "0 free" in outer.stderr.readline()
    assert "without `exec`" in outer.stderr.readline()
    outer.terminate()
    outer.communicate()
