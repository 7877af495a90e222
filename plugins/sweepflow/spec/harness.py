"""What goes around a job's own command: its config file, its launcher and its template."""

from dataclasses import dataclass
from typing import Any

from sweepflow.spec import config, launcher, wrapper


@dataclass(frozen=True, slots=True)
class Harness:
    """Plain text only, so that a job that is rendered again at its start can keep it as JSON."""

    folder: str
    config_path: str = ""
    launcher: str = ""
    launcher_flags: str = ""
    template: str = ""
    placeholder: str = wrapper.PLACEHOLDER

    def around(self, command: str, values: dict[Any, Any]) -> str:
        if self.launcher:
            command = launcher.launched(command, self.launcher, self.launcher_flags)
        if self.template:
            script = f"{self.folder}/.sweepflow/command.sh"
            command = wrapper.wrapped(command, self.template, self.placeholder, script)
        if self.config_path:
            command = f"{wrapper.writing(self.config_path, config.text(values, self.config_path))}\n{command}"
        return command
