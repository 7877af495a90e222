"""Renders what a job runs: its merged layers, its wrapped command, and their fingerprint."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sweepflow.plan import Service
from sweepflow.spec.expr import paths, variables
from sweepflow.spec.expr.template import Template
from sweepflow.spec.jobs import deferred, fingerprints, layers
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.layers import Layer
from sweepflow.spec.jobs.lint import LEASED
from sweepflow.spec.parse.document import Sources
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import Place, Placeholder, Raw, is_unset
from sweepflow.spec.schema import convert, resources, service
from sweepflow.spec.shell import arguments, config, launcher, wrapper
from sweepflow.spec.shell.launcher import Launcher
from sweepflow.spec.shell.script import RunScript, argument, word
from sweepflow.spec.shell.wrapper import CommandWrapper

Work = Callable[[Draft, Template], Any]


class _Merged(NamedTuple):
    args: dict[Any, Any]
    config: dict[Any, Any]
    # The parts of them that come from other files.
    args_from: list[Layer]
    base: dict[Any, Any]
    header: str


class CommandRenderer:
    """Renders the command, the variables and the fingerprint of each job of a plan."""

    def __init__(self, root: str, sources: Sources, problems: Problems) -> None:
        self._root = root
        self._root_as_path = paths.escaped(root)
        self._root_is_plain = word(root) == root
        self._sources = sources
        self._problems = problems
        self._wrappers = WrapperBuilder(root, sources, problems)
        self._configs = config.ConfigWriter(partial(fingerprints.portable, root))
        self._constant: dict[int, Any] = {}

    def once(self, draft: Draft, key: str, template: Template, work: Work) -> Any:
        """Work a template out for this job, or for all of the entry's jobs if it has no expression."""
        if (result := self._constant.get(id(template))) is None:
            result = draft.attempt(key, template, self._problems, partial(work, draft, template))
            if not template.expressions:
                self._constant[id(template)] = result
        return result

    def _layers(self, draft: Draft, key: str, templates: list[Template], work: Work) -> list[Layer]:
        return [layer for template in templates for layer in self.once(draft, key, template, work) or ()]

    def args(self, draft: Draft) -> tuple[list[Layer], list[Layer]]:
        """Return the layers that come from other files and commands, and those above them."""
        below = []
        if written := draft.entry.lists.get("args_from"):
            below = self._layers(
                draft, "args_from", written, partial(layers.args_from, sources=self._sources)
            )
        return below, self._layers(draft, "args", draft.entry.args, _args)

    def config(self, draft: Draft) -> tuple[list[Layer], list[Layer]]:
        """Return the layers of the config: its bases, and its overrides."""
        if not (written := draft.entry.config):
            return [], []
        return (
            self._layers(draft, "base", written.bases, partial(layers.bases, sources=self._sources)),
            self._layers(draft, "set", written.sets, layers.sets),
        )

    def fields(self, draft: Draft, cwd: str | None, inputs: tuple[str, ...], srun: bool) -> dict[str, Any]:
        """Return the fields of the `Job` that follow from its command and its variables."""
        entry, script = draft.entry, draft.entry.script
        style = draft.checked("args_style", self._problems) or frozenset()
        wrapper, portable = self._wrappers.wrapper(draft, cwd, srun)
        served = self.once(draft, "service", entry.service, _service) if entry.service else None
        # An expression for all of `service` may have given the command already.
        ready = entry.ready if served and not served.ready else None
        mark = len(draft.deferred)
        if ready and served:
            text = draft.attempt(
                "ready", ready.template, self._problems, partial(ready.template.render, draft)
            )
            served = replace(served, ready=str(text))
        merged = self._merged(draft)
        if wrapper and merged.header and not wrapper.config_path.lower().endswith(".json"):
            wrapper = replace(wrapper, config_header=merged.header)
        env, secrets = variables.merged([self.once(draft, "env", layer, _env) for layer in entry.env])
        texts = None
        if script:
            words = arguments.words(merged.args, style)
            work = partial(self._commands, draft, script, words, wrapper, merged.config)
            texts = draft.attempt("run", script.template, self._problems, work)
        if not script or not texts or (len(draft.deferred) > mark and entry.failed):
            return {"command": "", "fingerprint": ""}
        fields: dict[str, Any] = {"command": texts[0], "env": env, "secrets": secrets, "service": served}
        definition = None
        if len(draft.deferred) > mark:
            self._refuse_secrets(draft.deferred[mark:], secrets, script)
            args_from = arguments.merged_args(layer.values for layer in merged.args_from)
            stored = deferred.defer(
                draft, script, ready, self._root, deferred.Settled(args_from, merged.base, wrapper)
            )
            fields.update(late=stored.text, adapts=stored.adapts)
            definition = stored.definition
        if wrapper and portable:
            fields["launcher"] = wrapper.launcher or None
            definition = [definition, portable, self._configs.canonical(merged.config)]
        if env or cwd or inputs:
            env, cwd, inputs = fingerprints.portable(self._root_as_path, [env, cwd, list(inputs)])
        fields["fingerprint"] = fingerprints.of(texts[1], env, secrets, cwd, inputs, definition)
        return fields

    def _merged(self, draft: Draft) -> _Merged:
        (below, own), (bases, sets) = self.args(draft), self.config(draft)
        args = arguments.merged_args([layer.values for layer in (*below, *own)])
        base = self._configs.base([layer.values for layer in bases]) if bases else {}
        values = config.values(base, [layer.values for layer in sets]) if sets else base
        if rivals := draft.checked("exclusive", self._problems):
            with self._problems.at(draft.entry.places["exclusive"], "exclusive"):
                layers.refuse_rivals(rivals, values | args, [*bases, *sets, *below, *own])
        return _Merged(args, values, below, base, next(filter(None, (each.header for each in bases)), ""))

    def _commands(
        self,
        draft: Draft,
        script: RunScript,
        words: list[Any],
        wrapper: CommandWrapper | None,
        config: dict[Any, Any],
    ) -> tuple[str, str]:
        """Return the complete command, and the job's own part of it as that would be in any other home."""
        values = script.values(draft)
        text = script.command(values, words)
        self._wrappers.check_by_hand(script)
        if words:
            self._check_arguments(draft, script, words)
        if script.is_one_expression and " " in text and not isinstance(values[0], Raw | list | Placeholder):
            message = "all of 'run' is one expression, so bash takes its text for one word"
            self._problems.warn(script.place, message, "add | raw to run it as a command line")
        whole = wrapper.around(text, partial(self._configs.text, config)) if wrapper else text
        if self._root_is_plain and self._root not in script.written and not arguments.dashed(words):
            return whole, fingerprints.portable(self._root, text)
        # Whether a value is attached to its flag changes no result.
        values, words = fingerprints.portable(self._root, [values, words])
        return whole, str(script.fill(values, list(map(argument, words))))

    def _check_arguments(self, draft: Draft, script: RunScript, words: list[Any]) -> None:
        if script.ends_in_pipe:
            message = "'args' go to the last command of this pipeline"
            self._problems.warn(script.place, message, "if the first should get them, write them in 'run'")
        elif utility := script.closing_utility:
            message = f"'args' go to the last command, which is {utility}, and not to the program before it"
            self._problems.warn(
                script.place, message, "write them after that program in 'run', or end with it"
            )
        if arguments.dashed(script.attached(words)):
            message = "argparse and parsers like it would take a value that starts with - for a flag"
            fix = "use args_style: equals; in a list, write a negative number without an exponent"
            self._problems.warn(draft.entry.places.get("args", script.place), message, fix)

    def _refuse_secrets(
        self, deferred_names: list[str], secrets: Mapping[str, str], script: RunScript
    ) -> None:
        for name in secrets:
            if f"env.{name}" in deferred_names:
                message = f"env.{name} would write a secret into the command and the job's record"
                fix = f"let the program read {name} from its environment"
                self._problems.error(script.place, message, fix)


def _args(draft: Draft, template: Template) -> list[Layer]:
    label = "args" if template.place.line else "--arg"
    return [Layer(label, arguments.args_layer(template.render(draft)), template.place, template.written)]


def _service(draft: Draft, template: Template) -> Service:
    found: Service = convert.named("service", service.read, draft.early("service", template))
    return found


def _env(draft: Draft, template: Template) -> variables.Layer:
    return variables.layer(template.render(draft))


class _Launch(NamedTuple):
    name: str = ""
    flags: str = ""
    # The flags as the fingerprint covers them.
    portable: str = ""
    on_each_node: bool = False


class _Wrapper(NamedTuple):
    text: str = ""
    placeholder: str = wrapper.PLACEHOLDER


class WrapperBuilder:
    """Makes each job's `CommandWrapper` from its `config`, `launcher` and `template`."""

    def __init__(self, root: str, sources: Sources, problems: Problems) -> None:
        self._root, self._sources, self._problems = root, sources, problems
        self._checked: set[int] = set()
        self._launches: dict[tuple[Launcher, int, int, str | None], _Launch] = {}

    def wrapper(self, draft: Draft, cwd: str | None, srun: bool) -> tuple[CommandWrapper | None, list[str]]:
        """Return the wrapper, and what the fingerprint covers of it, which is the same in any home."""
        entry, chosen = draft.entry, draft.checked("launcher", self._problems)
        if not (entry.config or chosen or entry.template):
            return CommandWrapper(draft.dir, in_tasks=True) if srun else None, []
        config_path, launch, around = "", _Launch(), _Wrapper()
        if entry.config:
            with self._problems.at(entry.places["config"], "config"):
                config_path = draft.config_path
        if chosen:
            with self._problems.at(entry.places["launcher"], "launcher"):
                launch = self._launch(draft, chosen, cwd, srun)
        if entry.template:
            work = partial(self._wrapper, draft, entry.template)
            around = draft.attempt("template", entry.template, self._problems, work) or around
        in_tasks = srun or launch.on_each_node
        wrapper = CommandWrapper(draft.dir, config_path, launch.name, launch.flags, *around, in_tasks)
        return wrapper, [
            launch.name,
            launch.portable,
            fingerprints.portable(self._root, around.text.rstrip()),
        ]

    def _wrapper(self, draft: Draft, template: Template) -> _Wrapper:
        value = draft.early("template", template, in_path=True)
        if not isinstance(value, dict):
            return _Wrapper(str(value))
        given = convert.named("template", lambda body: convert.fields(body, ("file", "placeholder")), value)
        if "file" not in value:
            raise Mistake("'template' has no 'file'", "write {file: wrapper.sh}, or the shell text itself")
        if is_unset(value["file"]):
            return _Wrapper()
        mark = convert.named("placeholder", convert.text, given.get("placeholder") or wrapper.PLACEHOLDER)
        return _Wrapper(self._sources.text(given["file"], template.place), mark)

    def _launch(self, draft: Draft, chosen: Launcher, cwd: str | None, srun: bool) -> _Launch:
        if srun:
            message = "'srun' and a launcher would each start a process on every GPU"
            raise Mistake(message, "remove 'launcher', or give this job slurm: {srun: false}")
        gpus = resources.gpu_count(*(draft.checked(key, self._problems) for key in ("gpus", "gpu_memory")))
        nodes = draft.checked("nodes", self._problems) or 1
        if (case := (chosen, gpus, nodes, cwd)) not in self._launches:
            anywhere = replace(chosen, options=fingerprints.portable(self._root, chosen.options))
            portable = launcher.flags(anywhere, gpus, nodes) + f" on {gpus}" * (chosen.name == "deepspeed")
            flags = launcher.start_flags(
                self._on_lease(chosen, cwd, draft.entry.places["launcher"]), gpus, nodes
            )
            self._launches[case] = _Launch(chosen.name, flags, portable, nodes > 1)
        return self._launches[case]

    def _on_lease(self, chosen: Launcher, cwd: str | None, place: Place) -> Launcher:
        for option in chosen.dropped:
            if option in launcher.DEVICE_OPTIONS:
                message, fix = f"'{option}' would leave the leased GPUs, and is left out", LEASED
            else:
                message = f"'{option}' is chosen for each job, and is left out"
                fix = "remove it; 'nodes', and 'gpus' or the launcher's 'processes', set how many there are"
            self._problems.warn(place, message, fix)
        if chosen.name == "accelerate" and self._names_gpus(chosen.options.get("config_file"), cwd, place):
            return replace(chosen, options={**chosen.options, "gpu_ids": "all"})
        return chosen

    def _names_gpus(self, file: Any, cwd: str | None, place: Place) -> bool:
        """Return whether accelerate's own config names GPUs, or might, as it cannot be read from here."""
        if not isinstance(file, str):
            return False
        path = posixpath.join(cwd or "", file)
        if "\0" in path or paths.variables(path):
            return True
        try:
            settings = self._sources.peek(path.replace("$$", "$"), place)
        except Mistake:
            return True
        if names := settings.get("gpu_ids") not in (None, "all"):
            message = "'gpu_ids' would leave the leased GPUs, and is overridden"
            self._problems.warn(settings.places["gpu_ids"], message, LEASED)
        return names

    def check_by_hand(self, script: RunScript) -> None:
        """Warn if a launcher that `run` calls itself would leave the leased GPUs."""
        if id(script) not in self._checked:
            self._checked.add(id(script))
            if option := launcher.device_option_in(script.written):
                message = f"{option} takes the job off the GPUs that it leased"
                self._problems.warn(script.place, message, LEASED)
