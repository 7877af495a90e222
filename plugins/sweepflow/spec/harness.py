"""What goes around a job's own command: its config file, its launcher, srun and its template."""

from collections.abc import Callable
from dataclasses import dataclass

from sweepflow.spec import launcher, quoting, wrapper


@dataclass(frozen=True, slots=True)
class Harness:
    """Plain text only, so that a job that is rendered again at its start can keep it as JSON."""

    folder: str
    config_path: str = ""
    launcher: str = ""
    launcher_flags: str = ""
    template: str = ""
    placeholder: str = wrapper.PLACEHOLDER
    # Whether srun starts the command, once for each of the job's tasks.
    in_tasks: bool = False

    def around(self, command: str, config: Callable[[str], str] = str) -> str:
        """`config` gives the text for the config file's path."""
        files = {self.config_path: config(self.config_path)} if self.config_path else {}
        if self.launcher:
            command = launcher.launched(command, self.launcher, self.launcher_flags)
        if self.in_tasks:
            script = f"{self.folder}/.sweepflow/task.sh"
            files[script] = command.rstrip("\n")
            command = f"${{SWEEPFLOW_SRUN-}} bash -e -o pipefail {quoting.word(script)}"
        if self.template:
            script = f"{self.folder}/.sweepflow/command.sh"
            command = wrapper.wrapped(command, self.template, self.placeholder, script)
        return "\n".join([*map(wrapper.writing, files, files.values()), command])
