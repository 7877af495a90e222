"""Renders a frozen job again, with the values that are known at its start."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sweepflow.plan import Job
from sweepflow.spec import arguments, command, config, paths, variables
from sweepflow.spec.expression import Expression
from sweepflow.spec.harness import Harness
from sweepflow.spec.packing import unpack
from sweepflow.spec.points import Point
from sweepflow.spec.problems import Problems
from sweepflow.spec.sandbox import View, unknown
from sweepflow.spec.scope import RESERVED, Scope
from sweepflow.spec.script import Script
from sweepflow.spec.template import compile_entries, compile_value
from sweepflow.spec.values import Place


class _Env(View):
    label = "env"

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    def __getitem__(self, name: str) -> str:
        return self._env[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._env)

    def missing(self, key: str) -> Any:
        fix = f"export {key} before the run, or write env.{key} | default(...)"
        return unknown(f"the variable {key} is not set", lambda: fix)


class _Start(Scope):
    __slots__ = ("_settled",)

    def __init__(self, stored: dict[str, Any], env: Mapping[str, str], now: Mapping[str, Any]) -> None:
        names: dict[str, Any] = {}
        # Short paths first, so that `vars.a` is added to `vars` and not replaced by it.
        for (*parents, last), value in sorted(stored["values"], key=lambda pair: len(pair[0])):
            holder = names
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder[last] = unpack(value)
        names |= {"job": {**names.get("job", {}), **now}, "attempt": now["attempt"], "env": _Env(env)}
        lets = {
            name: compile_value(unpack(let), Place(*place)) for name, (let, place) in stored["lets"].items()
        }
        axes = {name: value for name, value in names.items() if name not in RESERVED}
        super().__init__(names, lets, Point(axes, {}, {}))
        self._settled = unpack(stored["settled"])

    def value(self, expression: Expression) -> Any:
        return self._settled[expression.source] if expression.source in self._settled else expression(self)


def thaw(job: Job, env: Mapping[str, str], now: Mapping[str, Any]) -> Job:
    stored = json.loads(job.late or "")
    written, place = stored["run"][0], Place(*stored["run"][1])
    problems = Problems(place.file)
    with problems.at(place):
        scope = _Start(stored, env, now)
        script = Script(written, place)
        args = (compile_value(unpack(layer), Place(*at)).render(scope) for layer, at in stored["args"])
        merged = command.merged_args([unpack(stored.get("args_from")), *map(command.args_layer, args)])
        words = arguments.words(merged, frozenset(stored["style"]))
        layers = (
            compile_value(unpack(layer), Place(*at), paths.dialect).render(scope)
            for layer, at in stored["env"]
        )
        own_env, _ = variables.merged(map(variables.layer, layers))
        text = command.command(script, script.values(scope), words)
        if "harness" in stored:
            text = Harness(*stored["harness"]).around(
                text, partial(config.Writer().text, _config(stored, scope))
            )
        return replace(job, command=text, env=own_env)
    raise problems.as_error()


def _config(stored: dict[str, Any], scope: Scope) -> dict[Any, Any]:
    templates = (each for layer, at in stored["sets"] for each in compile_entries(unpack(layer), Place(*at)))
    return config.values(unpack(stored["base"]), config.overrides([each.render(scope) for each in templates]))
