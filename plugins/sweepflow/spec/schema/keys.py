"""The keys of an experiment file: the one table that checking, defaults and the editors' schema go by."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sweepflow.spec.parse.problems import Problems, closest, suggest
from sweepflow.spec.parse.values import Map, Place, as_text, shown
from sweepflow.spec.schema import clusters, convert, metrics, resources, search, tracking
from sweepflow.spec.shell import arguments, launcher


@dataclass(frozen=True, slots=True)
class Key:
    """A key that holds one value, which becomes the field of the same name in a `Job` or a `Plan`."""

    about: str
    convert: Callable[[Any], Any]
    default: Any = None
    # Whether it decides what the graph or the queue looks like, which a trigger form cannot change.
    shapes: bool = True


JOB_VALUES = {
    "gpus": Key("How many GPUs on each node, or a share of one, such as 0.25.", resources.gpus),
    "gpu_memory": Key("The memory that it needs on each GPU. With one GPU, a share.", resources.memory, 0),
    "cpus": Key("How many cores, on each node.", resources.cpus, 0),
    "memory": Key("How much memory on each node, such as 200GB.", resources.memory, 0),
    "preemptible": Key("Let the queue stop it for a more urgent job.", convert.boolean, False),
    "nodes": Key("How many nodes.", convert.positive_count, 1),
    "priority": Key("Lower numbers start first.", convert.number, 0.0),
    "reservation": Key("The reservation whose GPUs it runs on.", convert.text),
    "hold": Key("Do not start until released.", convert.boolean, False),
    "allow_failure": Key("Let its dependents and the run go on if it fails.", convert.boolean, False),
    "retries": Key("Further attempts after a failure.", convert.count, 0),
    "estimate": Key("How long it takes: hours, or a duration such as 40m.", convert.hours, shapes=False),
    "first_look": Key("How far into the job a first result appears.", convert.fraction, shapes=False),
    "timeout": Key("The longest it may run, such as 12h.", convert.positive_seconds, shapes=False),
    "grace": Key("The time between the stop signal and SIGKILL.", convert.seconds, 30.0, shapes=False),
    "stop_signal": Key("The signal that asks it to stop.", convert.stop_signal, "TERM", shapes=False),
    "stall": Key("How long it may be silent on an idle GPU.", convert.positive_seconds, shapes=False),
    "metrics": Key("A file in its folder, {log: REGEX}, or a list of them.", metrics.read, shapes=False),
}
# These say how the job is made, and are not kept in it.
JOB_FORMS = {
    "if": Key("A condition. A point where it fails has no job.", convert.condition, True),
    "id": Key("The job's id, in place of its name and axis values.", convert.text),
    "baseline": Key("Axis values that stay out of the id.", convert.mapping, {}),
    "args_style": Key("How `args` are spelled.", arguments.style, frozenset(), shapes=False),
    "exclusive": Key("Names of arguments that exclude each other.", arguments.groups, (), shapes=False),
    "launcher": Key("Starts the program once for each GPU.", launcher.read, shapes=False),
    "tracking": Key("Names the run for Weights & Biases or MLflow.", tracking.read, shapes=False),
}
# These hold for all the jobs of an entry together.
ENTRY_VALUES = {
    "max_parallel": Key("The most jobs of this entry that run at once.", convert.positive_count),
    "goal": Key("The metric by which its jobs are compared, such as {val_loss: min}.", search.goal),
    "early_stop": Key("Stop poor trials. `steps` is the step at which a full run ends.", search.early_stop),
    "budget": Key("GPU-hours beyond which no new trial starts, such as 200h.", search.budget),
}
JOB_LISTS = {
    "needs": "Jobs that have to succeed first, joined on shared axes.",
    "after": "Jobs that have to end first, in whatever way.",
    "uses": "Services that have to be ready while it runs, joined on shared axes.",
    "releases": "Held jobs that its success releases.",
    "wait_for": "Files that have to exist first.",
    "inputs": "Files whose change makes a done job stale.",
    "outputs": "What a finished job has written.",
    "args_from": "Files and command lines that give arguments beneath `args`.",
    "exclude": "Points to drop from the matrix.",
    "include": "Points to add to the matrix.",
}
# Each key, and what it is for.
JOB = {
    "run": "The bash script, run with -e -o pipefail.",
    "args": "Arguments for the last command of `run`.",
    "env": "Variables on top of the inherited ones.",
    "cwd": "Where it runs. By default, the file's folder.",
    "checkpoint": "A glob for the checkpoints to resume from, in place of the search.",
    "let": "Named expressions for this entry.",
    "matrix": "Axes and their values. There is one job for each point.",
    "config": "A config file that is written for each job.",
    "template": "Shell text before the command, or around it at __COMMAND__.",
    "service": "Makes it a server for the jobs that use it: {ready: COMMAND, timeout: 10m}.",
    **{name: key.about for name, key in (JOB_VALUES | JOB_FORMS | ENTRY_VALUES).items()},
    **JOB_LISTS,
    "slurm": "Its own Slurm settings, over the top level's.",
    "beaker": "Its own Beaker settings, over the top level's.",
}

TOP_VALUES = {
    "description": Key("Text for the DAG's page.", convert.text, "", shapes=False),
    "order": Key("The order of the queue.", convert.choice("priority", "packed"), "priority"),
    "max_parallel": Key("The most jobs that run at once.", convert.positive_count),
    "cpu_fallback": Key("Use virtual GPUs on a machine that has none.", convert.boolean, False),
    "failure_streak": Key("Like failures in a row after which an entry is held; 0: never.", convert.count, 3),
    "min_free_disk": Key("Free space below which no job starts, such as 1GB.", convert.size, 1_000_000_000),
    "backend": Key("Where `run` runs the jobs.", clusters.backend, "local"),
    "slurm": Key("Settings for Slurm, and long options of sbatch.", clusters.READERS["slurm"]),
    "beaker": Key("Settings for `submit --to beaker`.", clusters.READERS["beaker"]),
}
TOP = {
    "name": "The DAG id. By default, the file's name.",
    "jobs": "The entries, by name. Each is one job, or one for each point of its matrix.",
    "params": "Values that --set and the trigger form can change.",
    "vars": "Constants and tables.",
    "let": "Named expressions that every job can use.",
    "env": "Variables for every job.",
    "defaults": "Job keys for every entry.",
    "variants": "Named changes to the file, each a DAG of its own.",
    "extends": "Base files, relative to this one.",
    "reservations": "GPUs kept for a group of jobs.",
    "snapshot": "Run jobs in a copy of the source.",
    "notify": "Commands or Airflow notifiers to call on a failure, a hold or the end.",
    "report": "The axes to average over, which way each metric is better, and the step that counts.",
    **{name: key.about for name, key in TOP_VALUES.items()},
}

# What other tools call the same thing.
_SYNONYMS = {
    **dict.fromkeys(("command", "cmd", "script"), "run"),
    **dict.fromkeys(("depends_on", "deps", "dependencies", "requires"), "needs"),
    **dict.fromkeys(("hours", "est_hours", "time"), "estimate"),
    **dict.fromkeys(("tasks", "steps"), "jobs"),
    **dict.fromkeys(("mem", "ram"), "memory"),
    **dict.fromkeys(("early_terminate", "pruner"), "early_stop"),
    "cores": "cpus",
    "objective": "goal",
    "environment": "env",
    "parameters": "params",
    "workdir": "cwd",
}


def known(mapping: Map, allowed: Collection[str], problems: Problems) -> Map:
    """Return the mapping's known keys. A misspelt one is reported once, and then read as meant."""
    result = Map(mapping.place)
    for key, value in mapping.items():
        name, place = as_text(key), mapping.places[key]
        if name in allowed:
            result.put(name, value, place)
        elif not name.startswith("x-"):
            meant = _meant(name, allowed)
            problems.error(place, f"unknown key {shown(name)}", _fix(name, meant, allowed))
            if meant and meant not in mapping:
                result.put(meant, value, place)
    return result


def _meant(name: str, allowed: Collection[str]) -> str | None:
    if name in JOB or name in TOP:
        return None
    return _SYNONYMS[name] if _SYNONYMS.get(name) in allowed else closest(name, allowed)


def _fix(name: str, meant: str | None, allowed: Collection[str]) -> str:
    if meant:
        return f"did you mean '{meant}'?"
    if "jobs" not in allowed and "run" not in allowed:
        return suggest(name, allowed)
    if name in JOB:
        return "it is a job's key: move it into a job, or under 'defaults'"
    return "it is a top-level key: remove its indentation" if name in TOP else suggest(name, allowed)


def section(parent: Map, key: str, problems: Problems) -> Iterator[tuple[str, Any, Place]]:
    """Yield the names, values and places in a mapping of the user's own names."""
    if parent.get(key) is None:
        return
    mapping = Map(parent.place)
    with problems.at(parent.places[key]):
        mapping = convert.named(key, convert.mapping, parent[key])
    for name, value in mapping.items():
        yield str(as_text(name)), value, mapping.places[name]
