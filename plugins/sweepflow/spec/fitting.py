"""Works out the `Harness` of one job, and says what in it would take the job off its GPUs."""

import posixpath
from dataclasses import replace
from typing import Any

from sweepflow.spec import convert, launcher, paths, wrapper
from sweepflow.spec.draft import Draft
from sweepflow.spec.harness import Harness
from sweepflow.spec.problems import Mistake, Problems
from sweepflow.spec.script import Script
from sweepflow.spec.sources import Sources
from sweepflow.spec.template import Template
from sweepflow.spec.values import Place, is_unset

_LEASED = "remove it: the job's GPUs are in CUDA_VISIBLE_DEVICES, and 'gpus' says how many"


def with_template(harness: Harness, draft: Draft, template: Template, sources: Sources) -> Harness:
    value = draft.early("template", template, in_path=True)
    if not isinstance(value, dict):
        return replace(harness, template=str(value))
    given = convert.named("template", lambda body: convert.fields(body, ("file", "placeholder")), value)
    if "file" not in value:
        raise Mistake("'template' has no 'file'", "write {file: wrapper.sh}, or the shell text itself")
    if is_unset(value["file"]):
        return harness
    placeholder = convert.named("placeholder", convert.text, given.get("placeholder") or wrapper.PLACEHOLDER)
    return replace(harness, template=sources.text(given["file"], template.place), placeholder=placeholder)


class Launchers:
    def __init__(self, sources: Sources, problems: Problems) -> None:
        self._sources, self._problems = sources, problems
        self._checked: set[int] = set()

    def fitted(self, chosen: launcher.Launcher, cwd: str | None, place: Place) -> launcher.Launcher:
        for option in chosen.dropped:
            if option in launcher.DEVICE_OPTIONS:
                self._problems.warn(
                    place, f"'{option}' would leave the leased GPUs, and is left out", _LEASED
                )
            else:
                fix = "remove it; 'nodes', and 'gpus' or the launcher's 'processes', set how many there are"
                self._problems.warn(place, f"'{option}' is chosen for each job, and is left out", fix)
        if chosen.name == "accelerate" and self._names_gpus(chosen.options.get("config_file"), cwd, place):
            return replace(chosen, options={**chosen.options, "gpu_ids": "all"})
        return chosen

    def _names_gpus(self, file: Any, cwd: str | None, place: Place) -> bool:
        """Whether accelerate's own config does, or might, because it cannot be read from here."""
        if not isinstance(file, str):
            return False
        path = posixpath.join(cwd or "", file)
        if "\0" in path or paths.variables(path):
            return True
        try:
            settings = self._sources.mapping(path.replace("$$", "$"), place, quietly=True)
        except Mistake:
            return True
        if names := settings.get("gpu_ids") not in (None, "all"):
            message = "'gpu_ids' would leave the leased GPUs, and is overridden"
            self._problems.warn(settings.places["gpu_ids"], message, _LEASED)
        return names

    def check_by_hand(self, script: Script) -> None:
        if id(script) not in self._checked:
            self._checked.add(id(script))
            if option := launcher.device_option_in(script.written):
                self._problems.warn(
                    script.place, f"{option} takes the job off the GPUs that it leased", _LEASED
                )
