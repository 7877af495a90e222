"""A draft's remaining keys, worked out into a frozen `Job`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sweepflow.plan import Gate, Job
from sweepflow.spec import arguments, command, convert, keys, late, limits, paths, quoting
from sweepflow.spec.draft import Draft
from sweepflow.spec.problems import Problems, suggest
from sweepflow.spec.script import Script
from sweepflow.spec.template import Template
from sweepflow.spec.values import Raw, is_unset, plain

_SHAPING = tuple(name for name, key in keys.JOB_VALUES.items() if key.shapes)
_OTHERS = tuple(name for name, key in keys.JOB_VALUES.items() if not key.shapes)


class Finisher:
    def __init__(
        self, folder: str, root: str, reservations: Mapping[str, tuple[int, ...]], problems: Problems
    ) -> None:
        self._folder = paths.escaped(folder)
        self._root = root
        self._root_as_path = paths.escaped(root)
        self._root_is_plain = quoting.word(root) == root
        self._constant: dict[int, Any] = {}
        self._reservations = reservations
        self._problems = problems
        self._size = 0
        self._most = limits.PLAN_SIZE.value

    def shape(self, draft: Draft) -> dict[str, Any]:
        """The fields that decide the job's place in the graph and the queue."""
        fields = self._settings(draft, _SHAPING)
        for key in ("needs", "after", "releases"):
            fields[key] = tuple(other.id for other in draft.links.get(key, ()))
        fields["gates"] = tuple(map(Gate, self._listed(draft, "wait_for")))
        if (name := fields["reservation"]) is not None:
            if name not in self._reservations:
                fix = suggest(name, self._reservations, "declare it under 'reservations'")
                place = draft.entry.places["reservation"]
                self._problems.error(place, f"there is no reservation '{name}'", fix, "reservation")
            fields["reservation"] = name if self._reservations.get(name) else None
        return fields

    def finish(self, draft: Draft, shape: dict[str, Any]) -> Job:
        entry = draft.entry
        for name in entry.own_lets:
            draft.attempt(name, entry.lets[name], self._problems, partial(draft.lookup, name))
        cwd = None
        if entry.cwd:
            cwd = draft.attempt("cwd", entry.cwd, self._problems, partial(_cwd, draft, entry.cwd))
        inputs = self._listed(draft, "inputs")
        job = Job(
            id=draft.id,
            name=entry.name,
            cwd=paths.anchored(cwd, self._folder) if cwd else self._folder,
            axes=plain(draft.point.axes),
            labels=command.labels(draft.point.axes),
            inputs=inputs,
            outputs=self._listed(draft, "outputs"),
            **shape,
            **self._settings(draft, _OTHERS),
            **self._running(draft, cwd, inputs),
        )
        self._size += len(job.command) + len(job.late or "") + sum(map(len, job.env.values()))
        self._size += limits.VALUE_WEIGHT * (len(job.gates) + len(job.inputs) + len(job.outputs)) * 10
        if self._size > self._most:
            raise limits.PLAN_SIZE.exceeded(self._size, "the plan's jobs take at least", entry.place)
        return job

    def _settings(self, draft: Draft, names: tuple[str, ...]) -> dict[str, Any]:
        entry = draft.entry
        fields = {name: entry.fixed[name] for name in names}
        for name, template in entry.computed.items():
            if name in fields:
                fields[name] = draft.attempt(name, template, self._problems, partial(draft.setting, name))
        return fields

    def _once(
        self, draft: Draft, key: str, template: Template, work: Callable[[Draft, str, Template], Any]
    ) -> Any:
        """Work a template out for this job, or for all of the entry's jobs if it has no expression."""
        if (result := self._constant.get(id(template))) is None:
            result = draft.attempt(key, template, self._problems, partial(work, draft, key, template))
            if not template.expressions:
                self._constant[id(template)] = result
        return result

    def _listed(self, draft: Draft, key: str) -> tuple[Any, ...]:
        if key not in draft.entry.lists:
            return ()
        found = [self._once(draft, key, template, _entries) or () for template in draft.entry.lists[key]]
        return tuple(dict.fromkeys(item for items in found for item in items))

    def _running(self, draft: Draft, cwd: str | None, inputs: tuple[str, ...]) -> dict[str, Any]:
        """The command and the variables, and what follows from them."""
        entry, script = draft.entry, draft.entry.script
        style = self._settings(draft, ("args_style",))["args_style"] or frozenset()
        mark = len(draft.late)
        args = command.merged_args([self._once(draft, "args", layer, _args) for layer in entry.args])
        env, secrets = command.merged_env([self._once(draft, "env", layer, _env) for layer in entry.env])
        words = arguments.words(args, style)
        texts = None
        if script:
            texts = draft.attempt(
                "run", script.template, self._problems, partial(self._commands, draft, script, words)
            )
        if not script or not texts or (len(draft.late) > mark and entry.failed):
            return {"command": "", "fingerprint": ""}
        fields: dict[str, Any] = {"command": texts[0], "env": env, "secrets": secrets}
        definition = None
        if len(draft.late) > mark:
            self._refuse_secrets(draft.late[mark:], secrets, script)
            frozen = late.freeze(draft, script, self._root)
            fields.update(late=frozen.text, adapts=frozen.adapts)
            definition = frozen.definition
        env, cwd, listed = command.without(self._root_as_path, [env, cwd, list(inputs)])
        fields["fingerprint"] = command.fingerprint(texts[1], env, secrets, cwd, listed, definition)
        return fields

    def _commands(self, draft: Draft, script: Script, words: list[Any]) -> tuple[str, str]:
        """The command, and the same as it would be in any other home."""
        values = script.values(draft)
        text = command.command(script, values, words)
        if words and script.ends_in_pipe:
            message = "'args' go to the last command of this pipeline"
            self._problems.warn(script.place, message, "if the first should get them, write them in 'run'")
        if script.is_one_expression and " " in text and not isinstance(values[0], Raw | list):
            message = "all of 'run' is one expression, so bash takes its text for one word"
            self._problems.warn(script.place, message, "add | raw to run it as a command line")
        if self._root_is_plain and self._root not in text:
            return text, text
        return text, command.command(script, *command.without(self._root, [values, words]))

    def _refuse_secrets(self, late_names: list[str], secrets: Mapping[str, str], script: Script) -> None:
        for name in secrets:
            if f"env.{name}" in late_names:
                message = f"env.{name} would write a secret into the command and the job's record"
                self._problems.error(
                    script.place, message, f"let the program read {name} from its environment"
                )


def _cwd(draft: Draft, template: Template) -> str | None:
    value = draft.early("cwd", template, in_path=True)
    return None if is_unset(value) else convert.named("cwd", paths.path, value)


def _entries(draft: Draft, key: str, template: Template) -> Any:
    read = paths.outputs if key == "outputs" else paths.files
    return convert.named(key, lambda value: list(read(value)), draft.early(key, template, in_path=True))


def _args(draft: Draft, key: str, template: Template) -> dict[Any, Any]:
    return command.args_layer(template.render(draft))


def _env(draft: Draft, key: str, template: Template) -> command.EnvLayer:
    return command.env_layer(template.render(draft))
