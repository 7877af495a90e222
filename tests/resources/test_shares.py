"""Leases on parts of a GPU, and what a node has beside GPUs."""

import fcntl
import os
import shutil

import pytest

from sweepflow.errors import UsageError
from sweepflow.plan import Resources
from sweepflow.resources import capacity, cgroups
from sweepflow.resources.inventory import find_machine
from sweepflow.resources.leases import Lease
from sweepflow.state.room import shortage
from tests.resources.support import idle, leases

GB = 10**9


@pytest.fixture
def take(lab):
    held = []

    def take(asked, candidates=(0,)):
        found = leases().take_for(asked, candidates, f"job{len(held)}", f"token{len(held)}")
        held.append(found)
        return found

    yield take
    for lease in held:
        if isinstance(lease, Lease):
            lease.give_back()


def part(share):
    return Resources(1, share=share)


@pytest.mark.parametrize("parts", [2, 3, 7])
def test_shares_add_up_to_one_gpu_and_keep_whole_jobs_out(take, parts):
    held = [take(part(1 / parts)) for _ in range(parts)]
    assert all(isinstance(lease, Lease) for lease in held)
    assert "too full" in take(part(0.01))
    assert "shared by job0" in take(Resources(1))
    held[0].give_back()
    assert isinstance(take(part(1 / parts)), Lease)


def test_a_whole_job_keeps_shares_out_and_a_share_keeps_the_last_release_out(take, lab):
    whole = take(Resources(1))
    assert "leased to job0" in take(part(0.1))
    whole.give_back()
    take(part(0.1))
    for folder in (lab.root / "leases", lab.home.leases):
        with (folder / "virtual-0.lease").open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_share_goes_where_it_fits_best(take):
    take(part(0.25), [1])
    take(part(0.5), [2])
    assert [take(part(share), [0, 1, 2]).gpus[0].index for share in (0.5, 0.5, 0.5)] == [2, 1, 0]


def test_neither_damage_nor_a_cleaner_makes_room(take, lab):
    take(part(0.75))
    (lab.root / "leases/virtual-0.shares").write_bytes(os.urandom(2000))
    assert "too full" in take(part(0.5))
    shutil.rmtree(lab.root / "leases")
    assert isinstance(take(part(0.5)), str)
    assert isinstance(take(Resources(1)), str)


def test_memory_is_a_share_of_each_card_and_small_cards_are_passed_over(take, fake_gpus):
    fake_gpus(idle(1, "total=8192"), idle(2, "total=40960"))
    lease = take(Resources(1, gpu_memory=10 * 2**30), [0, 1])
    assert (lease.gpus[0].index, lease.share) == (1, 0.25)


def test_what_can_never_fit_is_refused_with_the_numbers(lab, monkeypatch):
    monkeypatch.setenv("SWEEPFLOW_CPUS", "16")
    monkeypatch.setenv("SWEEPFLOW_MEMORY", "64GB")
    machine = find_machine("virtual:8x24gb")
    assert shortage([Resources(1, gpu_memory=24 * GB, cpus=16, memory=64 * GB)], machine) is None
    assert "8 GPUs of 24.0 GB" in shortage([Resources(1, gpu_memory=30 * GB)], machine)
    assert "32 cores, and the machine has 16" in shortage([Resources(cpus=32)], machine)
    assert "has 64.0 GB" in shortage([Resources(memory=200 * GB)], machine)
    assert "9 GPUs" in shortage([Resources(8), Resources(1)], machine)


@pytest.mark.parametrize(("name", "text"), [("SWEEPFLOW_CPUS", "many"), ("SWEEPFLOW_MEMORY", "64")])
def test_an_override_that_is_no_amount_is_named(lab, monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(UsageError, match=name):
        capacity.find_capacity()


@pytest.mark.parametrize(
    ("member", "mount", "files"),
    [
        (
            "0::/a/b",
            "cgroup2 cgroup2 rw",
            {"a/memory.max": "3000", "a/b/memory.max": "max", "a/b/cpu.max": "150000 100000"},
        ),
        (
            "4:cpu,memory:/a",
            "cgroup cgroup rw,cpu,memory",
            {"a/memory.limit_in_bytes": "3000", "cpu.cfs_quota_us": "150000", "cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_the_tightest_limit_of_all_cgroups_above_counts(tmp_path, monkeypatch, member, mount, files):
    files = {"cgroup": member, "mountinfo": f"30 25 0:26 / {tmp_path} rw - {mount}", **files}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "PROC", tmp_path)
    assert (cgroups.memory_limit(), cgroups.cpu_limit()) == (3000, 1.5)
