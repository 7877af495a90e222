"""Reads the `#SBATCH` lines of a script, and turns them into the keys of a job."""

import re
import shlex
from typing import Any

from sweepflow.importers.common import ImportNotes, about
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import Map, Place, scalar
from sweepflow.spec.schema import convert

_SHORT = {
    "a": "array", "A": "account", "b": "begin", "c": "cpus-per-task", "C": "constraint", "d": "dependency",
    "D": "chdir", "e": "error", "G": "gpus", "i": "input", "J": "job-name", "L": "licenses",
    "m": "distribution",
    "M": "clusters", "n": "ntasks", "N": "nodes", "o": "output", "p": "partition", "q": "qos", "t": "time",
    "w": "nodelist", "x": "exclude", "H": "hold", "s": "oversubscribe", "W": "wait",
}  # fmt: skip
_ALIASES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "out": "output", "err": "error"}
# What is left out, and what to do about it.
_LOST = {
    "dependency": "name the jobs in 'needs' or 'after'",
    "clusters": "export SLURM_CLUSTERS",
    "input": "redirect the command's input",
    "error": "each job has one log",
    "export": "a job inherits your variables, and 'env' adds to them",
    **dict.fromkeys(("comment", "wait", "parsable", "wrap", "open-mode"), "sweepflow sets it itself"),
}
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")
_SIZE = re.compile(r"(\d{1,12})([KMGT]?)B?", re.IGNORECASE)


def directives(lines: list[str], file: str, reading: ImportNotes) -> Map:
    """Return the options by their long names. As for sbatch, the last one counts, and a command ends them."""
    options, has_begun = Map(Place(file, 1)), False
    for number, line in enumerate(lines, 1):
        place = Place(file, number)
        if not re.match(r"\s*#SBATCH\s", line):
            has_begun |= bool(line.strip()) and not line.lstrip().startswith("#")
        elif has_begun or line[0] != "#":
            reading.note(f"line {number} is left out: sbatch ignores an indented or a late #SBATCH")
        else:
            for name, value in _options(line.removeprefix("#SBATCH"), place):
                options.put(name, value, place)
    return options


def _options(text: str, place: Place) -> list[tuple[str, str | bool]]:
    try:
        words = shlex.split(text.replace("\xa0", " "), comments=True)
    except ValueError:
        raise Mistake("a quote on this line is never closed", "close it", place) from None
    found: list[tuple[str, str | bool]] = []
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            found.append((_ALIASES.get(name, name), value if equals else True))
        elif word.startswith("-") and word[1:2] in _SHORT:
            found.append((_SHORT[word[1]], word[2:] or True))
        elif found and found[-1][1] is True and not word.startswith("-"):
            found[-1] = found[-1][0], word
        else:
            raise Mistake(
                f"'{word}' is no option of sbatch that is known here", "write it as --name=value", place
            )
    return found


def array(options: Map) -> tuple[list[int], int | None]:
    """Take out `--array`. Return its indices, and how many run at once."""
    if "array" not in options:
        return [], None
    with about(options, "array"):
        listed, _, most = str(options["array"]).partition("%")
        ranges = [_RANGE.fullmatch(part.strip()) for part in listed.split(",")]
        steps = [
            range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1)) for each in ranges if each
        ]
        if not all(ranges) or not all(steps) or (most and not most.isdecimal()):
            raise Mistake(f"--array cannot be '{options['array']}'", "write it like 0-15, 1,3,5 or 0-15:2%4")
        limits.JOBS.check(sum(map(len, steps)), "the array has")
    del options["array"]
    return sorted({index for each in steps for index in each}), int(most or 0) or None


def tasks_per_node(options: Map) -> int:
    return (
        _count(options, "ntasks-per-node")
        or -(-_count(options, "ntasks") // (_count(options, "nodes") or 1))
        or 1
    )


def job_keys(options: Map, reading: ImportNotes) -> dict[str, Any]:
    """Return the job's keys. The options that sweepflow has no key for stay under `slurm`."""
    tasks, nodes = tasks_per_node(options), _count(options, "nodes") or 1
    gpus, gres = _gpus(options, tasks, nodes)
    cpus = _count(options, "cpus-per-task") * tasks or _count(options, "cpus-per-gpu") * gpus
    keys = {
        "cwd": str(options["chdir"]).replace("$", "$$") if "chdir" in options else None,
        "gpus": gpus or None,
        "nodes": nodes if nodes > 1 else None,
        "cpus": cpus or None,
        "memory": _memory(options, cpus or tasks, gpus),
        "estimate": _time(options),
    }
    used = {
        "chdir",
        "job-name",
        "nodes",
        "time",
        "gres",
        "gpus",
        "gpus-per-node",
        "gpus-per-task",
        "cpus-per-task",
        "cpus-per-gpu",
    }
    used |= {"mem", "mem-per-cpu", "mem-per-gpu"} if keys["memory"] else set()
    used |= {"ntasks", "ntasks-per-node"} if tasks == 1 else set()
    slurm: dict[str, Any] = {"gres": gres} if gres else {}
    for name, value in options.items():
        if name == "output":
            reading.note(f"--output={value} is left out: a job's log is in its folder; see `sweepflow logs`")
        elif name in _LOST:
            reading.note(f"--{name}{'' if value is True else f'={value}'} is left out: {_LOST[name]}")
        elif name not in used:
            slurm[name] = scalar(value) if isinstance(value, str) and value.isdecimal() else value
    return keys | {"slurm": slurm or None}


def _count(options: Map, name: str) -> int:
    """Return an option's number, 0 if it is not given. Of `a100:2` that is 2, and of `2-4` the least."""
    with about(options, name):
        text = str(options.get(name, 0)).rpartition(":")[2].partition("-")[0]
        return int(convert.named(f"--{name}", convert.count, text))


def _gpus(options: Map, tasks: int, nodes: int) -> tuple[int, str]:
    """Return the GPUs on each node, and the rest of `--gres` with their kind."""
    gpus, gres = 0, []
    for part in filter(None, str(options.get("gres", "")).split(",")):
        found = re.fullmatch(r"gpu(:(?!\d+\Z)[^:]+)?(?::(\d{1,6}))?", part)
        gpus += int(found[2] or 1) if found else 0
        if not found or found[1]:
            gres.append(f"gpu{found[1]}" if found else part)
    for name, times, over in (("gpus", 1, nodes), ("gpus-per-node", 1, 1), ("gpus-per-task", tasks, 1)):
        if name in options:
            gpus = -(-_count(options, name) * times // over)
            gres += [f"gpu:{kind}"] if (kind := str(options[name]).rpartition(":")[0]) else []
    return gpus, ",".join(gres)


def _memory(options: Map, cpus: int, gpus: int) -> str | None:
    """Return the memory on each node. Slurm's units are powers of 1024, and a bare number is megabytes."""
    for name, times in (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)):
        if (found := _SIZE.fullmatch(str(options.get(name)))) and int(found[1]) * times:
            return f"{int(found[1]) * times}{found[2].upper() or 'M'}iB"
    return None


def _time(options: Map) -> str | None:
    text = str(options.get("time", "0"))
    if text.lower() in ("0", "-1", "unlimited", "infinite"):
        return None
    # The two forms that only sbatch's own rule makes clear.
    if short := re.fullmatch(r"(\d+)(?::(\d+))?", text):
        return f"{int(short[1])}m" + (f"{int(short[2])}s" if int(short[2] or 0) else "")
    with about(options, "time"):
        convert.named("--time", convert.seconds, text)
    return text
