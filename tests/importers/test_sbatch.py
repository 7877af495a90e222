"""An imported script does what bash does with the original, index for index."""

import pytest

from tests.importers.support import file_with, imported, refusal
from tests.spec.support import bash

HEAD = "#!/bin/bash\n#SBATCH --array=0-5\n"
FAKES = 'python() { echo "$@"; }; module() { :; }\n'


@pytest.fixture
def script(tmp_path):
    return lambda text: file_with(tmp_path / "job.sbatch", text)


@pytest.mark.parametrize(
    ("body", "axes"),
    [
        (
            "module load cuda\nrates=(1e-3 3e-4)\nlr=${rates[SLURM_ARRAY_TASK_ID / 3]}\n"
            "seed=$((SLURM_ARRAY_TASK_ID % 3 + 1))\nsrun python t.py --lr $lr --seed $seed --out r/$lr-$seed",
            ["lr", "seed"],
        ),
        (
            'NETS=(a "b c")  # two\nLRS=(\n  0.1\n  0.10\n  007\n)\nN=${#LRS[@]}\ni=$SLURM_ARRAY_TASK_ID\n'
            'NET="${NETS[$((i / N))]}"\nexport LR=${LRS[$i % $N]}\nNAME="${NET}_$LR"\n'
            'python "$NET" $LR "$NAME"',
            ["net", "lr"],
        ),
        (
            "a=(1 2 3 4 5 6); b=(u v w x y z)\n"
            "A=${a[$SLURM_ARRAY_TASK_ID]}; B=${b[$SLURM_ARRAY_TASK_ID]}\npython $A $B",
            ["a", "b"],
        ),
        ("line=$(seq 10 20 | sed -n \"$((SLURM_ARRAY_TASK_ID + 1))p\")\npython $line '${{ a }}'", ["task"]),
        ("s=$((SLURM_ARRAY_TASK_ID % 2))\npython $s $SLURM_ARRAY_TASK_ID", ["task", "s"]),
        ("s=$SLURM_ARRAY_TASK_ID\nif [ $s = 1 ]; then\n\ts=9\nfi\npython $s", ["task"]),
        ("for k in 1 2; do\n  s=$((SLURM_ARRAY_TASK_ID * k))\n  python $s\ndone", ["task"]),
    ],
)
def test_each_job_runs_what_its_index_did(script, body, axes):
    plan = imported("sbatch", script(HEAD + body)).plan
    original = f'{FAKES}srun() {{ "$@"; }}\n{body}'
    expected = [bash(original, {"SLURM_ARRAY_TASK_ID": str(index)}) for index in range(6)]
    assert sorted(bash(FAKES + job.command, dict(job.env)) for job in plan.jobs) == sorted(expected)
    assert (list(plan.jobs[0].axes), plan.warnings) == (axes, ())


def test_options_become_keys_and_the_rest_is_named(script):
    result = imported(
        "sbatch",
        script(
            """
            #!/bin/bash -l
            #SBATCH -J fit -p gpu   # the large one
            #SBATCH --gres=gpu:a100:2 --cpus-per-task 8 --ntasks-per-node=2
            #SBATCH --mem=64G -t 90 --array=1,3,10-14:2%2 --exclusive
            #SBATCH -o logs/%A_%a.out --dependency=afterok:12
            ##SBATCH --qos=off
            cd $SLURM_SUBMIT_DIR
            #SBATCH --qos=late
            srun python t.py $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $SLURM_TMPDIR
            """
        ),
    )
    job = result.plan.jobs[0]
    assert [each.id for each in result.plan.jobs] == [f"fit-{n}" for n in (1, 3, 10, 12, 14)]
    assert (job.gpus, job.cpus, job.memory, job.estimate) == (2, 16, 64 * 2**30, 1.5)
    assert job.slurm == {"gres": "gpu:a100", "partition": "gpu", "exclusive": True, "srun": True}
    assert result.plan.entry_max_parallel == {"fit": 2}
    assert "python t.py $SLURM_ARRAY_TASK_ID 8 " in job.command
    for word in ("--output", "--dependency", "line 8", "SLURM_TMPDIR"):
        assert any(word in note for note in result.notes)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#SBATCH --array=5-1\ntrue", "job.sbatch:1"),
        ("#SBATCH --array=0-999999\ntrue", "limit"),
        ("#SBATCH -p a\n#SBATCH --time=soon\ntrue", "job.sbatch:2"),
        ("#SBATCH -p a\necho $SLURM_ARRAY_TASK_ID", "--count"),
        ("#!/usr/bin/env python\n#SBATCH -p a\nprint(1)", "not for bash"),
        ("jobs: {}", "no #SBATCH"),
    ],
)
def test_a_mistake_is_named(script, text, said):
    assert said in refusal("sbatch", script(text))
