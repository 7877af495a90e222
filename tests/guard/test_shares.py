"""A job on part of a GPU, and one that names its cores and memory. The GPU is the stand-in driver's."""

import sys

import pytest

from sweepflow.guard import causes, frameworks
from sweepflow.resources import cgroups
from sweepflow.resources.leases import Lease
from sweepflow.resources.nvml import Gpu
from tests.resources.support import idle, set_driver
from tests.support.lab import WAIT

OOM = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1"
GIB = 1024


def variables(bench, job):
    lines = (bench.folder(job).path / "env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def python_with_torch(folder, version):
    """A Python whose packages' names say that it has this PyTorch."""
    (folder / f"torch-{version}.dist-info").mkdir(parents=True)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(("version", "limited"), [("2.9.1", False), ("2.10.0+cu128", True)])
def test_frameworks_are_told_the_share_and_the_cores(bench, tmp_path, version, limited):
    env = python_with_torch(tmp_path / "site", version)
    env |= {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "MKL_NUM_THREADS": 7}
    run = f"{sys.executable} -V; env > $SWEEPFLOW_JOB_DIR/env"
    bench.open({"a": {"run": run, "gpu_memory": "20GB", "cpus": 1, "env": env}}).try_once("a")
    seen = variables(bench, "a")
    assert (seen["SWEEPFLOW_GPU_SHARE"], seen["TF_FORCE_GPU_ALLOW_GROWTH"]) == ("0.25", "true")
    fraction = seen["XLA_PYTHON_CLIENT_MEM_FRACTION"]
    assert 0.24 < float(fraction) < 0.25
    limit = f",per_process_memory_fraction:{fraction}" if limited else ""
    assert seen["PYTORCH_CUDA_ALLOC_CONF"] == f"expandable_segments:True{limit}"
    assert (seen["OMP_NUM_THREADS"], seen["MKL_NUM_THREADS"]) == ("1", "7")


def test_jax_is_never_given_both_of_its_variables():
    lease = Lease((Gpu(0, "a"),), (), share=0.5)
    given = frameworks.share_variables(lease, {"XLA_CLIENT_MEM_FRACTION": "0.9"})
    assert (given["XLA_CLIENT_MEM_FRACTION"], "XLA_PYTHON_CLIENT_MEM_FRACTION" in given) == ("0.5000", False)


def test_a_pytorch_that_refuses_the_limit_is_started_again_without_it(bench, tmp_path):
    refusal = "RuntimeError: Unrecognized CachingAllocator option: per_process_memory_fraction"
    run = f'{sys.executable} -V; [ -z "$PYTORCH_CUDA_ALLOC_CONF" ] || {{ echo {refusal}; exit 1; }}'
    bench.open({"a": {"run": run, "gpus": 0.5, "env": python_with_torch(tmp_path / "site", "2.10.0")}})
    assert (bench.to_the_end("a").kind, bench.study.job("a").attempts) == ("success", 2)


def test_a_job_that_runs_out_of_its_share_comes_back_with_more_and_uses_no_retry(bench):
    bench.open({"a": {"run": OOM, "gpus": 0.25}})
    assert bench.to_the_end("a").kind == "fail"
    tried = [(each.share, each.cause) for each in bench.study.record("a").attempts]
    assert tried == [(0.25, causes.OUTGROWN), (0.5, causes.OUTGROWN), (0.0, causes.CUDA_MEMORY)]


def test_the_job_that_endangers_its_neighbour_is_the_one_that_is_stopped(bench, fake_gpus):
    fake_gpus(idle(1))
    bench.open({name: {"run": WAIT, "gpus": 0.4} for name in ("modest", "greedy")})
    tries = {name: bench.in_background(name) for name in ("modest", "greedy")}
    modest, greedy = (bench.study.started(name).pid for name in tries)
    set_driver(bench.lab, (1, 0, 0, 60 * GIB, 30, f"c={modest}:{5 * GIB}", f"c={greedy}:{55 * GIB}"))
    assert tries["greedy"].result().kind == "retry"
    last = bench.study.record("greedy").last
    assert (last.cause, last.next_share, last.peak_gpu_memory) == (causes.OUTGROWN, 0.86, 55 * 2**30)
    bench.study.let_end()
    assert tries["modest"].result().kind == "success"


def test_a_neighbours_greed_costs_no_retry_and_no_larger_share(bench, fake_gpus):
    fake_gpus(idle(1))
    rows = f"1 0 0 {79 * GIB} 30 c=$$:{2 * GIB} c=1:{77 * GIB}"
    bench.open({"a": {"run": f'echo "{rows}" > $FAKE_NVML; sleep 2; {OOM}', "gpus": 0.25}})
    assert bench.try_once("a").kind == "retry"
    last = bench.study.record("a").last
    assert (last.cause, last.next_share) == (causes.CROWDED, 0)


def test_status_and_usage_advise_from_the_measured_peak(bench, fake_gpus):
    fake_gpus(idle(1))
    bench.open({"train": {"run": 'echo "1 0 $$ 5700 22" > $FAKE_NVML; sleep 2', "gpus": 1}}).try_once("train")
    for command in ("status", "usage"):
        assert "train peaked at 6 of 86 GB and" in (said := bench.lab.cli(command, "bench"))
        assert "try `gpu_memory: 8GB`" in said


@pytest.mark.parametrize("enforced", [False, True])
def test_a_job_that_takes_more_than_its_memory_is_stopped(bench, enforced):
    group = cgroups.MemoryGroup.create("0" * 16, 2**30)
    if group:
        group.remove()
    elif enforced:
        pytest.skip("this user has no cgroup")
    # A job that leaves its group is watched, as one is that has none.
    leave = (
        f"echo $$ $PPID | xargs -n1 > {group.path.parent}/cgroup.procs; " if group and not enforced else ""
    )
    greedy = f"{sys.executable} -c 'import time; x = b\"x\" * 200_000_000; time.sleep(300)'"
    bench.open({"a": {"run": leave + greedy, "memory": "100MB"}})
    assert (bench.try_once("a").kind, bench.study.job("a").cause) == ("fail", causes.HOST_MEMORY)
    assert "100.0 MB" in bench.study.job("a").reason


def test_pages_that_workers_share_count_once(bench):
    script = 'import os, time; x = b"x" * 100_000_000; os.fork(); os.fork(); time.sleep(2.5)'
    bench.open({"a": {"run": f"{sys.executable} -c '{script}'", "memory": "250MB"}})
    assert bench.try_once("a").kind == "success"
    assert bench.study.record("a").last.peak_memory < 150_000_000
