"""What a job runs: its layers merged, its command in its harness, and the fingerprint of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from sweepflow.spec import arguments, command, config, fitting, late, launcher, layers, paths, quoting
from sweepflow.spec.draft import Draft
from sweepflow.spec.harness import Harness
from sweepflow.spec.layers import Layer
from sweepflow.spec.problems import Mistake, Problems
from sweepflow.spec.script import Script
from sweepflow.spec.sources import Sources
from sweepflow.spec.template import Template
from sweepflow.spec.values import Raw

Work = Callable[[Draft, Template], Any]


class Runner:
    def __init__(self, root: str, sources: Sources, problems: Problems) -> None:
        self._root = root
        self._root_as_path = paths.escaped(root)
        self._root_is_plain = quoting.word(root) == root
        self._sources = sources
        self._problems = problems
        self._launchers = fitting.Launchers(sources, problems)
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
        """The layers that come from other files and commands, and those above them."""
        below = draft.entry.lists.get("args_from", [])
        return (
            self._layers(draft, "args_from", below, partial(layers.args_from, sources=self._sources)),
            self._layers(draft, "args", draft.entry.args, _args),
        )

    def config(self, draft: Draft) -> tuple[list[Layer], list[Layer]]:
        """The bases and the overrides."""
        if not (written := draft.entry.config):
            return [], []
        return (
            self._layers(draft, "base", written.bases, partial(layers.bases, sources=self._sources)),
            self._layers(draft, "set", written.sets, layers.sets),
        )

    def fields(self, draft: Draft, cwd: str | None, inputs: tuple[str, ...], srun: bool) -> dict[str, Any]:
        """The fields of the `Job` that follow from its command and its variables."""
        entry, script = draft.entry, draft.entry.script
        style = draft.checked("args_style", self._problems) or frozenset()
        harness, portable = self._harness(draft, cwd, srun)
        mark = len(draft.late)
        (below, own), (bases, sets) = self.args(draft), self.config(draft)
        args = command.merged_args(layer.values for layer in (*below, *own))
        base: dict[Any, Any] = reduce(config.with_base, (layer.values for layer in bases), {})
        values = config.values(base, (layer.values for layer in sets))
        if rivals := draft.checked("exclusive", self._problems):
            with self._problems.at(entry.places["exclusive"], "exclusive"):
                layers.refuse_rivals(rivals, values | args, [*bases, *sets, *below, *own])
        env, secrets = command.merged_env([self.once(draft, "env", layer, _env) for layer in entry.env])
        texts = None
        if script:
            work = partial(self._commands, draft, script, arguments.words(args, style), harness, values)
            texts = draft.attempt("run", script.template, self._problems, work)
        if not script or not texts or (len(draft.late) > mark and entry.failed):
            return {"command": "", "fingerprint": ""}
        fields: dict[str, Any] = {"command": texts[0], "env": env, "secrets": secrets}
        definition = None
        if len(draft.late) > mark:
            self._refuse_secrets(draft.late[mark:], secrets, script)
            settled = late.Settled(command.merged_args(layer.values for layer in below), base, harness)
            frozen = late.freeze(draft, script, self._root, settled)
            fields.update(late=frozen.text, adapts=frozen.adapts)
            definition = frozen.definition
        if harness and portable:
            fields["launcher"] = harness.launcher or None
            definition = [definition, portable, config.canonical(command.without(self._root, values))]
        env, cwd, listed = command.without(self._root_as_path, [env, cwd, list(inputs)])
        fields["fingerprint"] = command.fingerprint(texts[1], env, secrets, cwd, listed, definition)
        return fields

    def _harness(self, draft: Draft, cwd: str | None, srun: bool) -> tuple[Harness | None, list[str]]:
        """Also what the fingerprint covers of it, which is the same in any home."""
        entry, chosen = draft.entry, draft.checked("launcher", self._problems)
        if not (entry.config or chosen or entry.template):
            return Harness(draft.dir, in_tasks=True) if srun else None, []
        harness, flags = Harness(draft.dir, in_tasks=srun), ""
        if entry.config:
            with self._problems.at(entry.places["config"], "config"):
                harness = replace(harness, config_path=draft.config_path)
        if chosen:
            with self._problems.at(entry.places["launcher"], "launcher"):
                harness, flags = self._with_launcher(harness, draft, chosen, cwd)
        if entry.template:
            work = partial(fitting.with_template, harness, draft, entry.template, self._sources)
            harness = draft.attempt("template", entry.template, self._problems, work) or harness
        return harness, [harness.launcher, flags, command.without(self._root, harness.template.rstrip())]

    def _with_launcher(
        self, harness: Harness, draft: Draft, chosen: launcher.Launcher, cwd: str | None
    ) -> tuple[Harness, str]:
        """Also the launcher's flags, as the fingerprint covers them."""
        if harness.in_tasks:
            message = "'srun' and a launcher would each start a process on every GPU"
            raise Mistake(message, "remove 'launcher', or give this job slurm: {srun: false}")
        gpus, nodes = draft.checked("gpus", self._problems) or 0, draft.checked("nodes", self._problems) or 1
        portable = replace(chosen, options=command.without(self._root, chosen.options))
        covered = launcher.flags(portable, gpus, nodes) + f" on {gpus}" * (chosen.name == "deepspeed")
        fitted = self._launchers.fitted(chosen, cwd, draft.entry.places["launcher"])
        flags = launcher.flags(fitted, gpus, nodes)
        return replace(harness, launcher=chosen.name, launcher_flags=flags, in_tasks=nodes > 1), covered

    def _commands(
        self, draft: Draft, script: Script, words: list[Any], harness: Harness | None, config: dict[Any, Any]
    ) -> tuple[str, str]:
        """The whole command, and the job's own part of it as that would be in any other home."""
        values = script.values(draft)
        text = command.command(script, values, words)
        self._launchers.check_by_hand(script)
        if words and script.ends_in_pipe:
            message = "'args' go to the last command of this pipeline"
            self._problems.warn(script.place, message, "if the first should get them, write them in 'run'")
        if script.is_one_expression and " " in text and not isinstance(values[0], Raw | list):
            message = "all of 'run' is one expression, so bash takes its text for one word"
            self._problems.warn(script.place, message, "add | raw to run it as a command line")
        whole = harness.around(text, config) if harness else text
        if self._root_is_plain and self._root not in text:
            return whole, text
        return whole, command.command(script, *command.without(self._root, [values, words]))

    def _refuse_secrets(self, late_names: list[str], secrets: Mapping[str, str], script: Script) -> None:
        for name in secrets:
            if f"env.{name}" in late_names:
                message = f"env.{name} would write a secret into the command and the job's record"
                self._problems.error(
                    script.place, message, f"let the program read {name} from its environment"
                )


def _args(draft: Draft, template: Template) -> list[Layer]:
    label = "args" if template.place.line else "--arg"
    return [Layer(label, command.args_layer(template.render(draft)), template.place, template.written)]


def _env(draft: Draft, template: Template) -> command.EnvLayer:
    return command.env_layer(template.render(draft))
