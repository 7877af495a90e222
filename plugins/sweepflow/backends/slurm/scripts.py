"""Writes a batch as the text that sbatch reads. A dry run writes the very same."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweepflow.backends.slurm.batches import Batch, Before
from sweepflow.plan import Plan
from sweepflow.store.experiment import Experiment
from sweepflow.store.paths import expand
from sweepflow.store.records import Ticket

_LONGEST_NAME = 80


@dataclass(frozen=True, eq=False)
class BatchScript:
    batch: Batch
    # Its tickets' token, which is also its comment in Slurm.
    token: str
    name: str
    logs: Path
    text: str
    # Its directives again, for the command line: a variable such as SBATCH_PARTITION outranks the text.
    arguments: tuple[str, ...]

    @property
    def file_name(self) -> str:
        return f"{self.name}.{self.token[:8]}.sbatch"

    def taken(self, ticket: Ticket, slurm_id: str) -> Ticket:
        """Return the ticket of one of its jobs, once Slurm has taken the script as `slurm_id`."""
        own = slurm_id if ticket.element is None else f"{slurm_id}_{ticket.element}"
        errors = self.logs / f"{self.name}.{own}.err"
        return replace(ticket, id=own, reason=f"Slurm's job {own}", errors=str(errors))


@dataclass(frozen=True)
class ScriptWriter:
    experiment: Experiment
    plan: Plan
    plan_key: str
    # The variables that `log_dir` may name.
    env: Mapping[str, str]

    def script(self, batch: Batch) -> BatchScript:
        token, name, given = os.urandom(8).hex(), self._name(batch), batch.resources.log_dir
        logs = Path(expand(given, self.env)) if given else self.experiment.cluster_files / "logs"
        stem = f"{logs / name}".replace("%", "%%") + (".%A_%a" if batch.is_array else ".%j")
        options: dict[str, str | None] = {"job-name": name}
        if batch.is_array:
            limits = (self.plan.max_parallel, self.plan.entry_max_parallel.get(batch.jobs[0].name))
            throttle = f"%{min(filter(None, limits))}" if any(limits) else ""
            options["array"] = f"0-{len(batch.bundles) - 1}{throttle}"
        if batch.resources.minutes:
            options["time"] = time_limit(batch.resources.minutes)
        if batch.before:
            # Otherwise a job behind a failure stays queued for ever, and so does all that comes after it.
            options["kill-on-invalid-dep"] = "yes"
        options |= dict(batch.resources.options)
        options |= {"output": f"{stem}.out", "error": f"{stem}.err", "open-mode": "append"}
        options |= {"export": "ALL", "comment": token}
        lines = [
            "#!/bin/bash",
            *(_directive(*option) for option in options.items()),
            "",
            *self._body(batch, token),
        ]
        arguments = (f"--{key}" if value is None else f"--{key}={value}" for key, value in options.items())
        return BatchScript(batch, token, name, logs, "\n".join(lines) + "\n", tuple(arguments))

    def _name(self, batch: Batch) -> str:
        jobs = batch.jobs
        part = jobs[0].id if len(jobs) == 1 else "+".join(dict.fromkeys(job.name for job in jobs))
        return re.sub(r"[^\w.+-]", "_", f"{self.plan.name}.{part}", flags=re.ASCII)[:_LONGEST_NAME]

    def _body(self, batch: Batch, token: str) -> list[str]:
        choices = [f"jobs=({shlex.join(job.id for job in bundle)})" for bundle in batch.bundles]
        if batch.is_array:
            cases = (f"    {element}) {choice} ;;" for element, choice in enumerate(choices))
            choices = ["case $SLURM_ARRAY_TASK_ID in", *cases, "esac"]
        guard = [sys.executable, "-P", "-m", "sweepflow.backends.slurm", str(self.experiment.home.root)]
        if "signal" in dict(batch.resources.options):
            choices = [
                "# Slurm's warning must not end the guard while it starts.",
                "trap '' USR1 USR2",
                *choices,
            ]
        return [
            *choices,
            "",
            f"# The guard runs each job's command, and records its end. That of {batch.jobs[0].id} is:",
            *(f"#     {line}" for line in batch.jobs[0].command.splitlines()),
            f'exec {shlex.join([*guard, self.plan_key, token])} "${{jobs[@]}}"',
        ]


def dependency(before: Sequence[Before], id_of: Callable[[int], str]) -> list[str]:
    """Return sbatch's option, if one is needed. `id_of` names an earlier batch by its number."""
    kinds: dict[str, list[str]] = {}
    for kind, batch, element in before:
        whole = batch if isinstance(batch, str) else id_of(batch)
        kinds.setdefault(kind, []).append(whole if element is None else f"{whole}_{element}")
    return ["--dependency=" + ",".join(":".join([kind, *ids]) for kind, ids in kinds.items())] * bool(kinds)


def submitter(scripts: Sequence[BatchScript]) -> str:
    """Return bash that sends the scripts beside it, as `submit` would."""
    lines = ["#!/bin/bash", "set -e -o pipefail", 'cd "$(dirname "$0")"']
    lines += [f"mkdir -p {shlex.quote(str(logs))}" for logs in dict.fromkeys(each.logs for each in scripts)]
    for number, script in enumerate(scripts):
        options = dependency(script.batch.before, lambda earlier: f"${{id{earlier}}}")
        command = " ".join(["sbatch --parsable", *options, f"./{script.file_name}"])
        lines.append(f"id{number}=$({command} | cut -d ';' -f 1)")
    return "\n".join(lines) + "\n"


def time_limit(minutes: int) -> str:
    days, rest = divmod(minutes, 24 * 60)
    return f"{days}-" * bool(days) + f"{rest // 60:02}:{rest % 60:02}:00"


def _directive(name: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH --{name}"
    if not re.fullmatch(r"[^\s\"'\\#]+", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH --{name}={value}"
