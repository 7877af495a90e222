"""Values that keep their kind, other programs' files, and warnings of what cannot be meant."""

import argparse

import pytest
import yaml

from tests.spec.support import argv, entry, job_of, plan_of, refused


def config_text(job):
    return job.command.partition("<<'SWEEPFLOW_END'\n")[2].partition("SWEEPFLOW_END")[0]


def warnings_of(keys, top="", **options):
    return [str(each) for each in plan_of(entry(keys, top), **options).warnings]


@pytest.mark.parametrize(
    ("own", "typed", "value"),
    [
        *(("main", each, each) for each in ("67217e15", "1234567", "007", "1.10", "0x1f")),
        ('"3.9"', "3.10", "3.10"),
        ("[a, b]", "[1e5, c]", ["1e5", "c"]),
        ("auto", "8", 8),
        ("main", "!!int 8", 8),
        ("1", "2", 2),
    ],
)
def test_an_override_is_of_the_kind_that_the_file_has(own, typed, value):
    job = job_of('config: {set: {v: "${{ params.v }}"}}', f"params: {{v: {own}}}", sets=(f"v={typed}",))
    assert yaml.safe_load(config_text(job)) == {"v": value}


def test_a_number_in_the_form_or_in_an_arg_stays_text_too():
    keys = 'args_style: hydra\nargs: {a: "${{ params.v }}", b: main, c: 2024_01_05, d: 1.2.3, e: inf}'
    job = job_of(keys, "params: {v: main}", form={"v": 1234567}, args=("b=12e3",))
    assert argv(job.command) == ['a="1234567"', 'b="12e3"', 'c="2024_01_05"', "d=1.2.3", "e=inf"]


def test_a_hash_that_reads_as_a_number_is_warned_of():
    assert ["67217e15" in each for each in warnings_of("args: {commit: 67217e15, lr: 1e5}")] == [True]


@pytest.mark.parametrize("value", ["-1e-3", "-1", "-0.5", "-O2", "--fast", "-.inf", "-a b"])
def test_argparse_gets_a_value_that_starts_with_a_dash(value):
    plan = plan_of(entry(f"run: python t.py\nargs: {{shift: {value}}}"))
    parser = argparse.ArgumentParser()
    parser.add_argument("--shift")
    assert parser.parse_args(argv('python() { shift; x "$@"; }\n' + plan.jobs[0].command)).shift == value
    assert not plan.warnings


def test_attaching_a_value_makes_no_result_stale():
    apart = job_of("run: python t.py --shift -1e-3")
    assert job_of("run: python t.py\nargs: {shift: -1e-3}").fingerprint == apart.fingerprint


@pytest.mark.parametrize("keys", ["run: ./t.sh\nargs: {a: -1e-3}", "run: python t.py\nargs: {a: [1, -1e-3]}"])
def test_where_it_cannot_be_attached_there_is_a_warning(keys):
    assert ["for a flag" in each for each in warnings_of(keys)] == [True]


@pytest.mark.parametrize(
    ("base", "written", "warned"),
    [
        ("# @package _global_\n# a note\nlr: 0.5\n", "# @package _global_\nlr: 0.5\nseed: 1\n", False),
        ("\n#@package a.b\n", "#@package a.b\nseed: 1\n", False),
        *((empty, "seed: 1\n", False) for empty in ("", "# nothing\n", "---\n", "null\n")),
        ("a: 1\nb: 2\na: 3\n", "a: 3\nb: 2\nseed: 1\n", True),
    ],
)
@pytest.mark.parametrize("seed", ["1", '"${{ attempt }}"'])
def test_a_base_means_what_it_means_to_its_own_program(base, written, warned, seed):
    text = entry(f"config: {{base: b.yaml, set: {{seed: {seed}}}}}")
    plan = plan_of(text, files={"/project/b.yaml": base.encode()})
    assert (config_text(plan.jobs[0]), bool(plan.warnings)) == (written, warned)


@pytest.mark.parametrize(
    ("typed", "hours"),
    [("3-00", 72), ("0-3", 3), ("3:0:0", 3), ("1-2:30", 26.5), ("1-0:0:36", 24.01), ("0:90:00", 1.5)],
)
def test_sbatchs_times_are_durations(typed, hours):
    assert job_of(f"estimate: {typed}").estimate == pytest.approx(hours)


def test_sbatchs_minutes_and_seconds_stay_ambiguous():
    refused(entry("estimate: 30:0"), "ambiguous")


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ("run: CUDA_VISIBLE_DEVICES=0 python t.py", "leased"),
        ("run: export A=1 CUDA_VISIBLE_DEVICES=0,1; python t.py", "leased"),
        ("run: unset CUDA_VISIBLE_DEVICES; python t.py", "leased"),
        ("env: {CUDA_VISIBLE_DEVICES: 3}", "leased"),
        ("template: export CUDA_VISIBLE_DEVICES=3", "leased"),
        ("env: {MASTER_PORT: 29500}", "at once"),
        ("run: python\xa0t.py", "no-break"),
        ("run: SWEEPFLOW_JOB_DIR=out python t.py", "manages"),
        ("run: python t.py $SLURM_ARRAY_TASK_ID\nslurm: {qos: a}", "arrays"),
        ("run: python t.py $((SLURM_ARRAY_TASK_ID + 1))", "arrays"),
        ('args: {workers: "${{ env.SLURM_CPUS_PER_TASK }}"}', "only on Slurm"),
        ("run: python t.py | tee a; sed -n p a > b\nargs: {seed: 1}", "sed"),
        ("run: python t.py && touch done\nargs: {seed: 1}", "touch"),
    ],
)
def test_what_cannot_be_meant_is_warned_of(keys, word):
    assert [word in each for each in warnings_of(keys)] == [True]


@pytest.mark.parametrize(
    "keys",
    [
        "run: echo CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES",
        "run: CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} python t.py",
        "run: CUDA_VISIBLE_DEVICES= python t.py",
        "run: |\n  # CUDA_VISIBLE_DEVICES=0\n  python t.py",
        "run: python t.py ${SLURM_CPUS_PER_TASK:-4}",
        "run: python t.py $SLURM_JOB_ID\nslurm: {qos: a}",
        "run: echo 'a\xa0b' \"c\xa0d\"",
        "run: cd a; echo\nargs: {seed: 1}",
    ],
)
def test_and_what_can_is_not(keys):
    assert warnings_of(keys) == []


def test_a_reservation_with_no_job_is_warned_of():
    top = "reservations: {spare: {gpus: [7]}, mine: {gpus: [6]}, off: {gpus: []}}"
    (warning,) = warnings_of("gpus: 1\nreservation: mine", top)
    assert "'spare'" in warning and "lend" in warning


def test_a_special_space_after_the_only_key_of_a_mapping_is_named():
    refused("defaults:\n  retries:\xa02\n" + entry("gpus: 1"), "no-break")


def test_many_small_matrices_are_refused_before_the_rest_is_read():
    entries = "".join(f"  j{n}: {{run: x, matrix: {{a: {list(range(30))}}}}}\n" for n in range(4000))
    refused(f"jobs:\n{entries}  not: valid: yaml\n", "the plan would have at least")
