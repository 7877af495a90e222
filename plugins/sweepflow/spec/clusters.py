"""`slurm` and `beaker`: a cluster's settings, checked and kept with the plan."""

from typing import Any

from sweepflow.spec import convert
from sweepflow.spec.problems import Mistake
from sweepflow.spec.values import is_unset, plain

_BEAKER = ("workspace", "image", "cluster", "budget", "priority", "preemptible", "datasets", "result")
_SLURM = {
    "time_factor": convert.number,
    "mode": convert.choice("array", "jobs"),
    "bundle": convert.positive_count,
}


def slurm(value: Any) -> dict[str, Any]:
    """Any other key is an option of sbatch."""
    given = plain({key: item for key, item in convert.mapping(value).items() if not is_unset(item)})
    checked = {key: convert.named(key, read, value[key]) for key, read in _SLURM.items() if key in given}
    if checked.get("time_factor", 1) <= 0:
        raise Mistake("has a 'time_factor' that is not above 0", "write one such as 1.5")
    return {**given, **checked}


def beaker(value: Any) -> dict[str, Any]:
    return dict(plain(convert.fields(convert.mapping(value), _BEAKER)))
