"""Renders a job again at its start, from what `deferred` stored and the values that are known by then."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sweepflow.plan import Job, LateValues, Pick
from sweepflow.spec.expr import paths, variables
from sweepflow.spec.expr.expression import Expression
from sweepflow.spec.expr.sandbox import View, unknown
from sweepflow.spec.expr.scope import RESERVED, Scope
from sweepflow.spec.expr.template import Dialect, Template, compile_entries, compile_value, plain_text
from sweepflow.spec.matrix.points import Point, with_bound_keys
from sweepflow.spec.parse.dump import unpack
from sweepflow.spec.parse.problems import Problems
from sweepflow.spec.parse.values import Place, is_bool, plain, scalar
from sweepflow.spec.shell import arguments, config
from sweepflow.spec.shell.script import RunScript
from sweepflow.spec.shell.wrapper import CommandWrapper
from sweepflow.util.words import count


def render(job: Job, env: Mapping[str, str], now: Mapping[str, Any], late: LateValues) -> Job:
    """Return the job with its `command`, its `env` and its service's `ready` rendered.

    Where `late` lacks what others decide for it, as in a rehearsal, the plan's placeholders stay.
    """
    stored = json.loads(job.late or "")
    written, place = stored["run"][0], Place(*stored["run"][1])
    if not _is_decided(job, stored, late) or (stored.get("port") and "port" not in now):
        return job
    problems = Problems(place.file)
    with problems.at(place):
        scope = _Start(stored, _names(job, stored, env, now, late))
        script = RunScript(written, place)
        args = (_restored(layer).render(scope) for layer in stored["args"])
        merged = arguments.merged_args([unpack(stored.get("args_from")), *map(arguments.args_layer, args)])
        words = arguments.words(merged, frozenset(stored["style"]))
        layers = (_restored(layer, paths.dialect).render(scope) for layer in stored["env"])
        own_env, _ = variables.merged(map(variables.layer, layers))
        text = script.command(script.values(scope), words)
        if "harness" in stored:
            text = CommandWrapper(*stored["harness"]).around(
                text, partial(config.ConfigWriter().text, _config(stored, scope))
            )
        if job.service and "ready" in stored:
            ready = RunScript(stored["ready"][0], Place(*stored["ready"][1]))
            job = replace(job, service=replace(job.service, ready=ready.command(ready.values(scope), ())))
        return replace(job, command=text, env=own_env)
    raise problems.as_error()


def _is_decided(job: Job, stored: dict[str, Any], late: LateValues) -> bool:
    return (
        (job.trial is None or bool(late.axes))
        and all(use.entry in late.picks for use in job.best_of)
        and ("uses" not in stored or all(service in late.services for service in job.uses))
    )


def _names(
    job: Job, stored: dict[str, Any], env: Mapping[str, str], now: Mapping[str, Any], late: LateValues
) -> dict[str, Any]:
    names: dict[str, Any] = {}
    # Short paths first, so that `vars.a` is added to `vars` and not replaced by it.
    for (*parents, last), value in sorted(stored["values"], key=lambda pair: len(pair[0])):
        holder = names
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[last] = unpack(value)
    choices = unpack(stored.get("choices")) or {}
    if job.trial is not None:
        chosen = with_bound_keys(_as_typed(late.axes, {}, choices.get(job.name, {})))
        names["axes"] = chosen | names.get("axes", {})
        names = {name: value for name, value in chosen.items() if name not in RESERVED} | names
    for use in job.best_of:
        top = [_pick(pick, choices.get(use.entry, {})) for pick in late.picks[use.entry]]
        needs = names.setdefault("needs", {})
        needs[use.entry] = _Ranked(use.entry, needs.get(use.entry, {}), top)
    if "uses" in stored:
        names["uses"] = {name: _used(jobs, late) for name, jobs in unpack(stored["uses"]).items()}
    return names | {"job": {**names.get("job", {}), **now}, "attempt": now["attempt"], "env": _Env(env)}


def _as_typed(
    axes: Mapping[str, Any], labels: Mapping[str, str], choices: Mapping[str, list[Any]]
) -> dict[str, Any]:
    """Return stored values in the spelling of the file, so that `3.10` reaches the script as that."""

    def typed(axis: str, value: Any) -> Any:
        spellings = [*choices.get(axis, ()), *([scalar(labels[axis])] if axis in labels else [])]
        return next(
            (each for each in spellings if plain(each) == value and is_bool(each) == is_bool(value)), value
        )

    return {axis: typed(axis, value) for axis, value in axes.items()}


def _pick(pick: Pick, choices: Mapping[str, list[Any]]) -> dict[str, Any]:
    axes = _as_typed(pick.axes, pick.labels, choices)
    return {"id": pick.id, "dir": pick.dir, "axes": axes, "metrics": dict(pick.metrics)}


def _used(jobs: list[dict[str, Any]], late: LateValues) -> dict[str, Any]:
    found = [
        job | {"host": late.services[job["id"]].host, "port": late.services[job["id"]].port} for job in jobs
    ]
    return {"jobs": found, **(found[0] if len(found) == 1 else {})}


class _Ranked(View):
    """`needs.NAME`, with its best settings."""

    def __init__(self, entry: str, settled: dict[str, Any], top: list[dict[str, Any]]) -> None:
        self.label = f"needs.{entry}"
        self._settled = settled
        self._top = _Top(entry, top)

    def __getitem__(self, key: str) -> Any:
        if key == "best":
            return self._top[0]
        return self._top if key == "top" else self._settled[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._settled)


class _Top(list[dict[str, Any]]):
    def __init__(self, entry: str, top: list[dict[str, Any]]) -> None:
        super().__init__(top)
        self._entry = entry

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int) or -len(self) <= index < len(self):
            return super().__getitem__(index)
        have = f"only {count(len(self), 'setting')}" if self else "no setting"
        message = f"'{self._entry}' has {have} with a full run and a value for its goal"
        return unknown(message, lambda: f"see `sweepflow status` for why, and retry jobs of '{self._entry}'")


def _restored(stored: list[Any], dialect: Dialect = plain_text) -> Template:
    return compile_value(unpack(stored[0]), Place(*stored[1]), dialect)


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

    def __init__(self, stored: dict[str, Any], names: dict[str, Any]) -> None:
        lets = {name: _restored(let) for name, let in stored["lets"].items()}
        axes = {name: value for name, value in names.items() if name not in RESERVED}
        super().__init__(names, lets, Point(axes, {}, {}))
        self._settled = unpack(stored["settled"])

    def value(self, expression: Expression) -> Any:
        return self._settled[expression.source] if expression.source in self._settled else expression(self)


def _config(stored: dict[str, Any], scope: Scope) -> dict[Any, Any]:
    templates = (each for layer, at in stored["sets"] for each in compile_entries(unpack(layer), Place(*at)))
    return config.values(unpack(stored["base"]), config.overrides([each.render(scope) for each in templates]))
