"""`slurm`: sweepflow's own settings for Slurm, and the options of sbatch."""

import re
from collections.abc import Callable
from signal import Signals
from typing import Any, NamedTuple

from sweepflow.spec.parse.problems import Mistake, closest
from sweepflow.spec.parse.values import Map, as_text, is_bool, is_unset, shown
from sweepflow.spec.schema import convert

MOST_WARNING_SECONDS = 65_535


class SignalOption(NamedTuple):
    """sbatch's `--signal`. Its `B` is left out, since the job gets the signal with or without it."""

    signal: Signals
    # Before the time limit. None where it was not given.
    seconds: int | None
    # Its `R`: the job may overlap a reservation.
    overlaps: bool


def signal_option(value: Any) -> SignalOption:
    """Read `[B:]SIGNAL[@SECONDS]` as sbatch does: in any case, with or without SIG, or by number."""
    found = re.fullmatch(r"(R?B?R?):?\s*(?:SIG)?(\w+)\s*(?:@(\d{1,5}))?", as_text(value).strip().upper())
    known = {key: each for each in Signals for key in (each.name.removeprefix("SIG"), str(each.value))}
    if not found or found[2] not in known or int(found[3] or 0) > MOST_WARNING_SECONDS:
        fix = f"write a signal and up to {MOST_WARNING_SECONDS} seconds before the time limit, as in USR1@90"
        raise Mistake(f"cannot be {shown(value)}", fix)
    return SignalOption(known[found[2]], int(found[3]) if found[3] else None, "R" in found[1])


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
    "shards": convert.positive_count,
    "log_dir": line,
    "srun": convert.boolean,
}
# The options that follow from a job unless they are given.
DERIVED = ("time", "gres", "nodes", "ntasks-per-node", "cpus-per-task")
# The options by which sweepflow submits and follows a job, and what to do instead.
TAKEN = {
    "array": "remove it: jobs that are alike become an array, as 'mode' says",
    "wrap": "write the command in 'run'",
    "export": "write the variables under 'env'",
    **dict.fromkeys(("wait", "parsable", "comment"), "remove it"),
    **dict.fromkeys(("output", "error"), "choose the logs' folder with 'log_dir'"),
}


def read(value: Any) -> dict[str, Any]:
    """Check one `slurm` mapping, and return its settings.

    Options go by their long names, with text as typed or a boolean. What is unset is None.
    """
    found: dict[str, Any] = {}
    for key, item in convert.mapping(value).items():
        try:
            name = _name(str(as_text(key)))
            if name in found:
                raise Mistake(f"gives '{name}' twice", "keep one spelling of it")
            found[name] = None if is_unset(item) else convert.named(name, OWN.get(name, _option), item)
            if name == "signal" and found[name]:
                convert.named(name, signal_option, found[name])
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
