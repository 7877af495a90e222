"""A draft's remaining keys, worked out into a frozen `Job`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from sweepflow.plan import Gate, Job
from sweepflow.spec import arguments, command, convert, keys, late, limits, paths
from sweepflow.spec.draft import Draft
from sweepflow.spec.problems import Mistake, Problems, suggest
from sweepflow.spec.script import Script
from sweepflow.spec.template import Template
from sweepflow.spec.values import is_unset, plain


class Finisher:
    def __init__(
        self, folder: str, root: str, reservations: Mapping[str, tuple[int, ...]], problems: Problems
    ) -> None:
        self._folder = paths.escaped(folder)
        self._root = root
        self._reservations = reservations
        self._problems = problems
        self._size = 0
        self._most = limits.PLAN_SIZE.value

    def shape(self, draft: Draft) -> dict[str, Any]:
        """The fields that decide the job's place in the graph and the queue."""
        fields = self._settings(draft, shapes=True)
        for key in ("needs", "after", "releases"):
            fields[key] = tuple(other.id for other in draft.links.get(key, ()))
        fields["gates"] = tuple(map(Gate, self._listed(draft, "wait_for", paths.files)))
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
        cwd = entry.cwd and draft.attempt("cwd", entry.cwd, self._problems, partial(_cwd, draft, entry.cwd))
        inputs = self._listed(draft, "inputs", paths.files)
        job = Job(
            id=draft.id,
            name=entry.name,
            cwd=paths.anchored(cwd, self._folder) if cwd else self._folder,
            axes=plain(draft.point.axes),
            labels=command.labels(draft.point.axes),
            inputs=inputs,
            outputs=self._listed(draft, "outputs", paths.outputs),
            **shape,
            **self._settings(draft, shapes=False),
            **self._running(draft, cwd, inputs),
        )
        self._size += len(job.command) + len(job.late or "") + sum(map(len, job.env.values()))
        self._size += limits.VALUE_WEIGHT * (len(job.gates) + len(job.inputs) + len(job.outputs)) * 10
        if self._size > self._most:
            raise limits.PLAN_SIZE.exceeded(self._size, "the plan's jobs take at least", entry.place)
        return job

    def _settings(self, draft: Draft, shapes: bool) -> dict[str, Any]:
        entry, fields = draft.entry, {}
        for name, key in keys.JOB_VALUES.items():
            if key.shapes == shapes:
                fields[name] = entry.fixed[name]
                if template := entry.computed.get(name):
                    fields[name] = draft.attempt(name, template, self._problems, partial(draft.setting, name))
        return fields

    def _listed(self, draft: Draft, key: str, read: Callable[[Any], Iterable[Any]]) -> tuple[Any, ...]:
        found: list[Any] = []
        for template in draft.entry.lists.get(key, ()):
            found += (
                draft.attempt(key, template, self._problems, partial(_entries, draft, key, template, read))
                or ()
            )
        return tuple(dict.fromkeys(found))

    def _layers(self, draft: Draft, key: str, templates: list[Template]) -> dict[Any, Any]:
        if not templates:
            return {}
        layers = [draft.attempt(key, t, self._problems, partial(_layer, draft, key, t)) for t in templates]
        return command.merged(key, layers)

    def _running(self, draft: Draft, cwd: str | None, inputs: tuple[str, ...]) -> dict[str, Any]:
        """The command and the variables, and what follows from them."""
        entry, style = draft.entry, draft.entry.fixed["args_style"]
        if template := entry.computed.get("args_style"):
            style = draft.attempt(
                "args_style", template, self._problems, partial(draft.setting, "args_style")
            )
        mark = len(draft.late)
        args = self._layers(draft, "args", entry.args)
        declared = self._layers(draft, "env", entry.env)
        fields = None
        if entry.script:
            work = partial(
                self._rendered, draft, entry.script, arguments.words(args, style or frozenset()), declared
            )
            fields = draft.attempt(
                "run", entry.script.template, self._problems, partial(work, cwd, inputs, mark)
            )
        return fields or {"command": "", "fingerprint": ""}

    def _rendered(
        self,
        draft: Draft,
        script: Script,
        words: list[Any],
        declared: dict[Any, Any],
        cwd: str | None,
        inputs: tuple[str, ...],
        mark: int,
    ) -> dict[str, Any]:
        root, values = self._root, script.values(draft)
        env, secrets = command.environment(declared)
        text = command.command(script, values, words)
        fields = {"command": text, "env": env, "secrets": secrets}
        if words and script.ends_in_pipe:
            message = "'args' go to the last command of this pipeline"
            self._problems.warn(script.place, message, "if the first should get them, write them in 'run'")
        definition = None
        if len(draft.late) > mark and not self._problems.found:
            _refuse_secrets(draft.late[mark:], secrets)
            frozen = late.freeze(draft, script, root)
            fields.update(late=frozen.text, adapts=frozen.adapts)
            definition = frozen.definition
        rootless = command.without(root, [values, words])
        if rootless != [values, words]:
            text = command.command(script, *rootless)
        env, cwd, listed = command.without(paths.escaped(root), [env, cwd, list(inputs)])
        fields["fingerprint"] = command.fingerprint(text, env, secrets, cwd, listed, definition)
        return fields


def _cwd(draft: Draft, template: Template) -> str | None:
    value = draft.early("cwd", template, in_path=True)
    return None if is_unset(value) else convert.named("cwd", paths.path, value)


def _entries(draft: Draft, key: str, template: Template, read: Callable[[Any], Iterable[Any]]) -> Any:
    return convert.named(key, lambda value: list(read(value)), draft.early(key, template, in_path=True))


def _layer(draft: Draft, key: str, template: Template) -> Any:
    value = template.render(draft)
    if is_unset(value):
        return None
    mapping = convert.named(key, convert.mapping, value)
    if key == "env":
        command.environment(mapping)
    return mapping


def _refuse_secrets(names: list[str], secrets: Mapping[str, str]) -> None:
    for name in secrets:
        if f"env.{name}" in names:
            fix = f"let the program read {name} from its environment"
            raise Mistake(f"env.{name} would write a secret into the command and the job's record", fix)
