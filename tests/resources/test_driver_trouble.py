"""A driver that fails is not a machine with no GPU."""

import psutil
import pytest

from sweepflow.catalog.registry import compile_source
from sweepflow.cli.target import Target
from sweepflow.deploy.doctor import examine
from sweepflow.errors import UsageError
from sweepflow.plan import Source
from sweepflow.resources import driver
from sweepflow.resources.driver import expects_driver
from sweepflow.resources.inventory import find_machine, together, virtual_machine
from sweepflow.resources.nodes import Node
from sweepflow.resources.readings import DriverReading
from sweepflow.state.fit import unschedulable
from sweepflow.status.devices import devices
from sweepflow.status.machine import machine_state
from tests.resources.support import MISMATCH, MISMATCH_WORDS, busy, idle, leases, set_driver
from tests.support.waiting import until

FAILURES = {
    "init=18": MISMATCH_WORDS,
    "init=999": "Unknown Error",
    "init=4": "Insufficient Permissions",
    "init=17": "GPU access blocked by the operating system",
    "1 0 0 0 0 no_handle=4": "Insufficient Permissions",
    "crash": "crashed",
}


@pytest.mark.parametrize("setting", ["auto", "0,1"])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_is_given_in_the_drivers_words(fake_gpus, failure, setting):
    fake_gpus((failure,))
    machine = find_machine(setting)
    assert machine.kind == "real"
    assert FAILURES[failure] in machine.trouble
    assert machine == find_machine(setting)


@pytest.mark.parametrize("setting", ["auto", "0,1"])
@pytest.mark.parametrize("seen_before", [True, False])
def test_gpu_jobs_wait_and_others_run(bench, fake_gpus, monkeypatch, setting, seen_before):
    monkeypatch.setenv("SWEEPFLOW_GPUS", setting)
    if seen_before:
        fake_gpus(idle(1), idle(2))
        find_machine()
    fake_gpus(MISMATCH)
    jobs = {"train": {"gpus": 2, "reservation": "r"}, "prepare": {}}
    bench.open(jobs, cpu_fallback=True, reservations={"r": {"gpus": [1]}})
    assert bench.try_once("prepare").kind == "success"
    assert MISMATCH_WORDS in leases().take([0, 1], 2, "me", "token")

    status = bench.study.status()
    train = bench.study.job("train")
    assert (train.state, status.troubles) == ("waiting", ())
    assert MISMATCH_WORDS in train.reason
    assert any(MISMATCH_WORDS in note for note in status.notes)
    wrong = [each for each in examine(bench.lab.home) if each.level == "wrong" and each.check == "GPUs"]
    assert [MISMATCH_WORDS in each.message for each in wrong] == [True]
    run_state = Target.named("bench", None).run_state()
    everyone = machine_state(bench.lab.home, run_state.context.machine)
    shown = [MISMATCH_WORDS in device.taken for device in devices([run_state], [run_state], {}, everyone)]
    assert shown == ([True, True] if seen_before or setting != "auto" else [])

    fake_gpus(idle(1), idle(2))
    assert bench.try_once("train").kind == "success"
    assert bench.study.started("train").gpus == [0, 1]


def test_airflow_has_room_for_the_gpus_that_may_come(fake_gpus):
    fake_gpus(MISMATCH)
    assert find_machine().task_slots == virtual_machine(8).task_slots


def test_a_long_lived_process_sees_the_driver_fail_and_come_back(lab, fake_gpus):
    fake_gpus(idle(1), idle(2))
    healthy = find_machine()
    # The library that was loaded meanwhile never works again.
    set_driver(lab, ("sticky=18",))
    assert MISMATCH_WORDS in find_machine().trouble
    assert find_machine().indices == (0, 1)
    set_driver(lab, idle(1), idle(2))
    until(lambda: find_machine() == healthy)
    assert busy() == {}


def probes():
    children = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
    return {each for each in children if "sweepflow.resources.probe" in each.cmdline()}


def test_a_driver_that_hangs_holds_nobody_up_and_is_tried_again(lab, fake_gpus, monkeypatch):
    monkeypatch.setenv("SWEEPFLOW_DRIVER_TIMEOUT", "1")
    fake_gpus(("hang",))
    before = probes()
    assert "no answer within 1 s" in find_machine().trouble
    first = probes() - before
    until(lambda: find_machine().trouble and probes() - before - first, "a second probe")
    assert len(probes() - before) == 1
    study = lab.study("study", {"a": {"gpus": 1}})
    assert "no answer within 1 s" in lab.cli("status", study.file, env={"SWEEPFLOW_DRIVER_TIMEOUT": "1"})
    set_driver(lab, idle(1))
    until(lambda: find_machine().indices == (0,))


def test_a_guard_does_not_wait_for_a_driver_that_hangs(lab, fake_gpus, monkeypatch):
    fake_gpus(idle(1))
    mine = leases()
    monkeypatch.setenv("SWEEPFLOW_DRIVER_TIMEOUT", "1")
    set_driver(lab, ("hang",))
    assert "no answer within 1 s" in mine.take([0], 1, "me", "token")
    set_driver(lab, idle(1))
    until(lambda: driver.read_here().cards)
    mine.take([0], 1, "me", "token").give_back()


@pytest.mark.parametrize("setting", ["0", "1.5", "soon", "9999"])
def test_a_bad_time_limit_is_refused(lab, monkeypatch, setting):
    monkeypatch.setenv("SWEEPFLOW_DRIVER_TIMEOUT", setting)
    with pytest.raises(UsageError, match="SWEEPFLOW_DRIVER_TIMEOUT"):
        find_machine()


def test_a_driver_that_is_not_loaded_is_broken_only_where_there_are_gpus(lab, fake_gpus, pci_bus):
    assert find_machine().kind == "fallback"
    assert "Driver Not Loaded" in find_machine("0,1").trouble
    pci_bus()
    assert "Driver Not Loaded" in find_machine().trouble


def test_a_home_that_has_seen_gpus_misses_them(fake_gpus):
    fake_gpus(idle(1))
    find_machine()
    fake_gpus(("init=9",))
    assert "Driver Not Loaded" in find_machine().trouble
    fake_gpus()
    assert "lists no GPU" in find_machine().trouble


@pytest.mark.parametrize(
    ("device", "has_control_device", "broken"),
    [
        ({}, False, True),
        ({"module": "nvidia"}, True, True),
        ({"module": "nvidia"}, False, False),
        ({"module": "nouveau"}, False, False),
        ({"module": "vfio-pci"}, False, False),
        ({"vendor": "0x1002"}, False, False),
        ({"kind": "0x040300"}, False, False),
    ],
)
def test_a_missing_library_is_judged_by_the_pci_bus(pci_bus, device, has_control_device, broken):
    pci_bus(**device)
    if has_control_device:
        driver.CONTROL_DEVICE.touch()
    assert expects_driver(DriverReading(error="not found", missing="library")) == broken


def test_a_job_is_not_too_wide_for_a_worker_whose_gpus_are_uncounted(lab):
    plan = compile_source(lab.home, Source(str(lab.study("wide", {"a": {"gpus": 4}}).file))).plan
    small = Node("small", virtual_machine(1).gpus, "virtual", 1, 300)
    broken = Node("big", (), "real", 1, 300, trouble=MISMATCH_WORDS)
    assert list(unschedulable(plan, together([small]))) == ["a"]
    assert unschedulable(plan, together([small, broken])) == {}
    assert f"on big, {MISMATCH_WORDS}" in together([small, broken]).notes()[0]
