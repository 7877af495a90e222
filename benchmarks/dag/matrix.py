"""One study, written for each builder: for every data set, prepare, train a grid, evaluate it, summarise."""

from itertools import product
from typing import Any

DAG_ID = "study"
RATES = (0.1, 0.03, 0.01, 0.003)
SEEDS = (1, 2, 3, 4, 5, 6)
JOBS_PER_DATASET = 2 + 2 * len(RATES) * len(SEEDS)
# A task that a study of any size has.
A_TASK = f"train-d0-{RATES[0]}-{SEEDS[0]}"


def for_sweepflow(jobs: int) -> dict[str, Any]:
    datasets = {"data": _datasets(jobs)}
    grid = {**datasets, "lr": list(RATES), "seed": list(SEEDS)}
    entries = {
        "prepare": {"matrix": datasets, "run": "python prepare.py --data ${{ data }} --out ${{ job.dir }}"},
        "train": {
            "matrix": grid,
            "needs": ["prepare"],
            "run": "python train.py --data ${{ needs.prepare.dir }} --lr ${{ lr }} --seed ${{ seed }}",
            "gpus": 2,
            "priority": 2,
        },
        "evaluate": {
            "matrix": grid,
            "needs": ["train"],
            "run": "python evaluate.py --model ${{ needs.train.dir }}",
            "gpus": 1,
            "priority": 1,
        },
        "summary": {"matrix": datasets, "needs": ["evaluate"], "run": "python plot.py --data ${{ data }}"},
    }
    return {"name": DAG_ID, "jobs": entries}


def for_dag_factory(jobs: int) -> dict[str, Any]:
    """It has no matrix that makes tasks, so each is spelled out."""
    tasks = {task_id: task for data in _datasets(jobs) for task_id, task in _tasks_of(data).items()}
    return {DAG_ID: {"schedule": None, "default_args": {"weight_rule": "absolute"}, "tasks": tasks}}


def _datasets(jobs: int) -> list[str]:
    return [f"d{number}" for number in range(jobs // JOBS_PER_DATASET)]


def _tasks_of(data: str) -> dict[str, Any]:
    prepare = f"prepare-{data}"
    tasks = {prepare: _task(f"python prepare.py --data {data} --out runs/{prepare}", [], gpus=0, weight=3)}
    for rate, seed in product(RATES, SEEDS):
        train = f"train-{data}-{rate}-{seed}"
        command = f"python train.py --data runs/{prepare} --lr {rate} --seed {seed}"
        tasks[train] = _task(command, [prepare], gpus=2, weight=1)
        command = f"python evaluate.py --model runs/{train}"
        tasks[f"evaluate-{data}-{rate}-{seed}"] = _task(command, [train], gpus=1, weight=2)
    evaluations = [task_id for task_id in tasks if task_id.startswith("evaluate")]
    tasks[f"summary-{data}"] = _task(f"python plot.py --data {data}", evaluations, gpus=0, weight=3)
    return tasks


def _task(command: str, needs: list[str], *, gpus: int, weight: int) -> dict[str, Any]:
    return {
        "operator": "airflow.providers.standard.operators.bash.BashOperator",
        "bash_command": command,
        "priority_weight": weight,
        **({"dependencies": needs} if needs else {}),
        **({"pool": "gpu", "pool_slots": gpus} if gpus else {}),
    }
