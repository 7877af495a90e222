"""`gpus` as a share, `gpu_memory`, `cpus`, `memory`, `preemptible` and an entry's `max_parallel`."""

import json

import pytest

from sweepflow.plan import Resources
from tests.spec.support import entry, job_of, jobs_of, plan_of, refused, schema_errors

GB = 10**9


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ("gpus: 0.25", Resources(1, share=0.25)),
        ("gpus: 25%", Resources(1, share=0.25)),
        ("gpus: 1/4", Resources(1, share=0.25)),
        ("gpus: 1.0", Resources(1)),
        ("gpu_memory: 10GB", Resources(1, gpu_memory=10 * GB)),
        ("gpus: 2\nnodes: 2\ngpu_memory: 40GB", Resources(2, 2, gpu_memory=40 * GB)),
        ("gpus: 0\ngpu_memory: 10GB", Resources()),
        ("cpus: 32\nmemory: 200GB", Resources(cpus=32, memory=200 * GB)),
        ("cpus: 0.5\nmemory: 1GiB", Resources(cpus=0.5, memory=2**30)),
    ],
)
def test_what_a_job_asks_for(keys: str, asked: Resources) -> None:
    job = job_of(keys)
    assert job.resources == asked and type(job.gpus) is int
    assert job.fingerprint == job_of("gpus: 0").fingerprint
    assert not schema_errors(entry(keys))


def test_they_come_from_defaults_and_expressions() -> None:
    jobs = jobs_of(
        "matrix: {n: [1, 4, 8]}\ngpus: ${{ n / 4 }}\nmemory: ${{ n * 10 }}GB\nrun: x ${{ job.gpus }}",
        "defaults: {cpus: 4, preemptible: yes}",
    )
    assert [(job.gpus, job.share, job.memory // GB, job.command) for job in jobs] == [
        (1, 0.25, 10, "x 1"),
        (1, 0, 40, "x 1"),
        (2, 0, 80, "x 2"),
    ]
    assert all(job.preemptible and job.cpus == 4 for job in jobs)


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ("gpus: 1.5", "share of one GPU"),
        ("gpus: 0.0001", "too small"),
        ("gpus: 0,5", "decimal comma"),
        ("nodes: 2\ngpus: 0.5", "2 nodes"),
        ("nodes: 2\ngpu_memory: 8GB", "2 nodes"),
        ("gpu_memory: 10", "unit"),
        ("memory: 200B", "no program"),
        ("cpus: -1", "negative"),
        ("mem: 4GB", "'memory'"),
        ("max_parallel: 0", "at least 1"),
        ("max_parallel: ${{ n }}\nmatrix: {n: [1, 2]}", "all of 'a'"),
    ],
)
def test_what_cannot_be_meant_is_refused(keys: str, word: str) -> None:
    refused(entry(keys), word, line=3)


def test_max_parallel_of_an_entry_is_apart_from_the_plans() -> None:
    plan = plan_of(entry("max_parallel: ${{ params.n }}", "params: {n: 2, m: 1}\nmax_parallel: 5"))
    assert (plan.max_parallel, plan.entry_max_parallel, plan.form_params) == (5, {"a": 2}, ("m",))


def test_a_flat_plan_has_them_too() -> None:
    written = {"id": "a", "command": "x", "gpus": 0.5, "cpus": 2, "memory": "4GB", "gpu_memory": 8 * GB}
    (job,) = plan_of(json.dumps({"jobs": [written]}), path="/p/plan.json").jobs
    assert job.resources == Resources(1, 1, 0.5, 8 * GB, 2, 4 * GB)
