"""What goes around a job's own command: its config file, its launcher, srun and its template."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass

from sweepflow.spec.expr.template import joined
from sweepflow.spec.shell import launcher
from sweepflow.spec.shell.bash import HOLE, Scan
from sweepflow.spec.shell.script import quote, word

PLACEHOLDER = "__COMMAND__"

# The ERR trap is `set -e` until the command has ended. From then on, cleaning up goes on whatever happens.
_AROUND = """\
sweepflow_file={status}
rm -f "$sweepflow_file"
set +e
(
trap 'sweepflow_status=$?; [ -s "$sweepflow_file" ] || exit $sweepflow_status' ERR
{text}
)
sweepflow_status=$?
[ -s "$sweepflow_file" ] && exit "$(cat "$sweepflow_file")"
echo "the template ended, and the command has left no exit status in the job's folder" >&2
exit $((sweepflow_status ? sweepflow_status : 1))"""
_RECORDED = """\
(
set -e -o pipefail
{command}
)
status=$?
echo $status > {status}
exit $status"""


def wrapped(command: str, text: str, placeholder: str, script: str) -> str:
    """Return the template's text with the command at its placeholder.

    The command runs from the file `script`: one simple command can follow `srun` or stand in quotes.
    """
    parts = text.rstrip().split(placeholder)
    slots = [slot for _, slot in sorted(Scan(HOLE.join(parts)).slots.items())]
    if all(slot.quoting == "comment" for slot in slots):
        return f"{text.rstrip()}\nset -e -o pipefail\n{command}"
    call, status = f"bash {word(script)}", word(script + ".status")
    # In quotes it is on its way to another shell, as after `bash -c`.
    calls = [call if slot.quoting == "bare" else quote(call, slot) for slot in slots]
    recorded = _RECORDED.format(command=command.rstrip("\n"), status=status)
    return f"{writing(script, recorded)}\n{_AROUND.format(status=status, text=joined(parts, calls))}"


def writing(path: str, text: str) -> str:
    """Return bash that writes a file, so that a command runs as it stands, here or on a cluster."""
    end = "SWEEPFLOW_END"
    while end in text:
        end += "_"
    folder = posixpath.dirname(path)
    return f"mkdir -p {word(folder)}\ncat > {word(path)} <<'{end}'\n{text}\n{end}"


@dataclass(frozen=True, slots=True)
class CommandWrapper:
    """Puts a job's config file, launcher, srun and template around its command.

    Plain text only, so that a job that is rendered again at its start can keep it as JSON.
    """

    folder: str
    config_path: str = ""
    launcher: str = ""
    launcher_flags: str = ""
    template: str = ""
    placeholder: str = PLACEHOLDER
    # Whether srun starts the command, once for each of the job's tasks.
    in_tasks: bool = False
    # The lines that open the config file.
    config_header: str = ""

    def around(self, command: str, config: Callable[[str], str] = str) -> str:
        """Return the wrapped command. `config` gives the text for the config file's path."""
        files = {self.config_path: self.config_header + config(self.config_path)} if self.config_path else {}
        if self.launcher:
            command = launcher.launched(command, self.launcher, self.launcher_flags)
        if self.in_tasks:
            script = f"{self.folder}/.sweepflow/task.sh"
            files[script] = command.rstrip("\n")
            command = f"${{SWEEPFLOW_SRUN-}} bash -e -o pipefail {word(script)}"
        if self.template:
            script = f"{self.folder}/.sweepflow/command.sh"
            command = wrapped(command, self.template, self.placeholder, script)
        return "\n".join([*map(writing, files, files.values()), command])
