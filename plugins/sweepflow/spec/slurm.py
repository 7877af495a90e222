"""`slurm`: sweepflow's own settings for Slurm, and the options of sbatch."""

import re
from collections.abc import Callable
from typing import Any

from sweepflow.spec import convert
from sweepflow.spec.problems import Mistake, closest
from sweepflow.spec.values import Map, as_text, is_bool, is_unset, shown


def factor(value: Any) -> float:
    if (found := convert.number(value)) <= 0:
        raise Mistake("is not above 0", "write a factor such as 1.5")
    return found


def line(value: Any) -> str:
    text = convert.text(value).rstrip("\n")
    if re.search(r"[\n\r]", text):
        raise Mistake("cannot hold a line break", "write it on one line")
    return text


OWN: dict[str, Callable[[Any], Any]] = {
    "time_factor": factor,
    "mode": convert.choice("array", "jobs"),
    "bundle": convert.positive_count,
    "log_dir": line,
    "srun": convert.boolean,
}
# The options by which sweepflow submits and follows a job, and what to do instead.
TAKEN = {
    "array": "remove it: jobs that are alike become an array, as 'mode' says",
    "wrap": "write the command in 'run'",
    "export": "write the variables under 'env'",
    **dict.fromkeys(("wait", "parsable", "comment"), "remove it"),
    **dict.fromkeys(("output", "error"), "choose the logs' folder with 'log_dir'"),
}


def read(value: Any) -> dict[str, Any]:
    """Options go by their long names, with text as typed or a boolean. What is unset is None."""
    found: dict[str, Any] = {}
    for key, item in convert.mapping(value).items():
        try:
            name = _name(str(as_text(key)))
            if name in found:
                raise Mistake(f"gives '{name}' twice", "keep one spelling of it")
            found[name] = None if is_unset(item) else convert.named(name, OWN.get(name, _option), item)
        except Mistake as mistake:
            raise mistake.at(value.places[key]) if isinstance(value, Map) else mistake from None
    return found


def _name(key: str) -> str:
    if key in OWN:
        return key
    name = key.lstrip("-").replace("_", "-")
    if meant := closest(name, OWN):
        raise Mistake(f"has an unknown key {shown(key)}", f"did you mean '{meant}'?")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        fix = "write the long name in lower case, and its value after ': ', as in partition: gpu"
        raise Mistake(f"has the key {shown(key)}, which is no long option of sbatch", fix)
    for option, fix in TAKEN.items():
        # sbatch takes the start of an option's name for the option.
        if option.startswith(name):
            raise Mistake(f"cannot have {shown(key)}: sweepflow sets --{option} itself", fix)
    return name


def _option(value: Any) -> str | bool:
    return bool(value) if is_bool(value) else ",".join(map(line, convert.flat(value)))
