"""Warns of what is valid, but cannot be what was meant."""

import re
from collections.abc import Collection, Iterator, Mapping

from sweepflow.spec.jobs.entry import JobEntry
from sweepflow.spec.parse.problems import Problems
from sweepflow.spec.parse.values import Place, Written, place_of

LEASED = "remove it: the job's GPUs are in CUDA_VISIBLE_DEVICES, and 'gpus' says how many"

_OURS = r"SWEEPFLOW_(?:JOB_ID|JOB_DIR|ATTEMPT|ATTEMPT_TOKEN|RESUME|GPU_SHARE|PYTHON|NODE)"
_SLURMS = (
    r"SLURM_(?:(?:ARRAY|JOB|CPUS|MEM|SUBMIT)_\w+|(?:JOB|PROC|LOCAL|NODE)ID"
    r"|NODELIST|NNODES|NTASKS\w*|GPUS\w*|TMPDIR)"
)
_MANAGED = re.compile(rf"CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|MASTER_PORT|{_OURS}|{_SLURMS}")
_SET = re.compile(rf"(?<![^\s;&|(])(?:(?:unset\s|-u)\s*({_MANAGED.pattern})\b|({_MANAGED.pattern})=(\S*))")
# One that has a default is meant to be missing at times.
_READ = re.compile(rf"(?:\$\{{?|\benv\.|[(\[]\s*)({_SLURMS})\b(?!:?[-=+]|\s*\|\s*default)")
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_SPECIAL_SPACE = re.compile(r"[^\S \t\r\n]")


def check_entry(entry: JobEntry, is_for_slurm: bool, problems: Problems) -> None:
    """Warn of variables that the entry sets or reads and that are not its own, and of special spaces."""
    scripts = [(entry.script.written, entry.script.place)] if entry.script else []
    if entry.template and isinstance(entry.template.written, str):
        scripts.append((entry.template.written, entry.template.place))
    declared = [
        (str(name), value, place_of(layer.written, name, layer.place))
        for layer in entry.env
        if isinstance(layer.written, dict)
        for name, value in layer.written.items()
    ]
    for name, value, place in declared:
        # An axis may stand in for the index of an array, for a program that reads it there.
        if (
            value is not None
            and _MANAGED.fullmatch(name)
            and not (name.startswith("SLURM_") and isinstance(value, Written))
        ):
            _warn_of_setting(name, str(value), place, problems)
    values = [(str(value), place) for _, value, place in declared]
    values += [(str(layer.written), layer.place) for layer in entry.args]
    own = [name for name, _, _ in declared]
    for text, place in scripts:
        if not text.isascii() and _SPECIAL_SPACE.search(_COMMENT.sub("", _QUOTED.sub("", text))):
            message = (
                "the command has a no-break or other special space, where the shell does not split words"
            )
            problems.warn(place, message, "type plain spaces instead")
        check_script(text, place, problems, is_for_slurm=is_for_slurm, own=own)
    for text, place in values:
        _warn_of_reading(text, place, is_for_slurm, own, problems)


def check_script(
    text: str, place: Place, problems: Problems, *, is_for_slurm: bool, own: Collection[str] = ()
) -> None:
    """Warn of the managed variables that a script sets or reads. `own` are those that its job declares."""
    if not _MANAGED.search(text):
        return
    text = _COMMENT.sub("", text)
    found = [
        (unset or name, value) for unset, name, value in _SET.findall(text) if unset or value.strip("\"'")
    ]
    # `echo NAME=$NAME` sets nothing, and a choice among the leased GPUs stays on them.
    settings = [(name, value) for name, value in found if name not in value]
    for name, value in settings:
        _warn_of_setting(name, value, place, problems)
    _warn_of_reading(text, place, is_for_slurm, [*own, *(name for name, _ in settings)], problems)


def slurm_variables(text: str) -> Iterator[str]:
    """Yield the variables of Slurm's that a script cannot do without."""
    yield from dict.fromkeys(_READ.findall(_COMMENT.sub("", text)))


def _warn_of_setting(name: str, value: str, place: Place, problems: Problems) -> None:
    if name == "CUDA_VISIBLE_DEVICES":
        if value.strip("\"'") != "-1":
            problems.warn(place, f"setting {name} leaves the GPUs that the job leased", LEASED)
    elif name == "MASTER_PORT":
        if value.strip("\"'").isdecimal():
            message = f"jobs that run at once would all use {name} {value}"
            problems.warn(place, message, "remove it: a job on several GPUs gets a free port of its own")
    elif "PCI_BUS_ID" not in value:
        owner = "Slurm" if name.startswith("SLURM_") else "sweepflow"
        problems.warn(place, f"the job sets {name}, which {owner} manages", "remove it, or use another name")


def _warn_of_reading(
    text: str, place: Place, is_for_slurm: bool, own: Collection[str], problems: Problems
) -> None:
    for name in slurm_variables(text) if "SLURM_" in text else ():
        if name in own:
            continue
        if name.startswith("SLURM_ARRAY_"):
            fix = "write the values in a 'matrix', or use `sweepflow import --from sbatch`"
            problems.warn(place, f"{name} says nothing here, since sweepflow makes the arrays itself", fix)
        elif not is_for_slurm:
            problems.warn(place, f"{name} is set only on Slurm", f"give it a default: ${{{name}:-1}}")


def check_reservations(
    reserved: Mapping[str, Place], used: Collection[str | None], problems: Problems
) -> None:
    """Warn of each reservation that has no job."""
    for name, place in reserved.items():
        if name not in used:
            fix = f"add reservation: {name} to a job; to leave GPUs to a colleague, use `sweepflow lend`"
            problems.warn(place, f"no job uses the reservation '{name}', so it keeps nothing free", fix)
