"""Jobs that use values known only at their start: what is kept until then.

That is its templates, the results of the expressions that are settled, and just the values that the others
could read. `start.render` finishes the work with no file and no plan.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any

from sweepflow.spec.expr.expression import Expression
from sweepflow.spec.expr.sandbox import settle
from sweepflow.spec.expr.scope import AT_FIRST, RESERVED, is_decided_later
from sweepflow.spec.expr.template import Template
from sweepflow.spec.jobs import fingerprints
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.reads import RANKED
from sweepflow.spec.parse.dump import pack
from sweepflow.spec.parse.problems import Abandoned, Mistake
from sweepflow.spec.shell.script import RunScript
from sweepflow.spec.shell.wrapper import CommandWrapper

_OF_JOB = ("id", "name", "dir", "gpus", "nodes", "config")
_WRAPPER_FIELDS = attrgetter(*(field.name for field in fields(CommandWrapper)))
_ADAPTING = {("attempt",), ("job", "attempt"), ("job", "oom_count"), ("job",)}


@dataclass(frozen=True, slots=True)
class Deferred:
    """What a job stores in `Job.late` to be rendered again at its start."""

    text: str
    adapts: bool
    # What decides the command beside the variables, where the plan's own rendering cannot show it.
    definition: Any


@dataclass(frozen=True, slots=True)
class Settled:
    """What came from other files, which a job's start does not read again."""

    args: dict[Any, Any]
    config: dict[Any, Any]
    wrapper: CommandWrapper | None


def defer(draft: Draft, script: RunScript, ready: RunScript | None, root: str, below: Settled) -> Deferred:
    """Return what the job's start needs to render it again."""
    entry = draft.entry
    # An override whose `if` fails is not looked at, so the `if` is settled here if it can be.
    sets = [layer for layer in (entry.config.sets if entry.config else ()) if _may_apply(draft, layer)]
    own = [*script.expressions, *(e for layer in (*entry.args, *entry.env, *sets) for e in layer.expressions)]
    # When a service is ready changes no result, so the fingerprint leaves that out.
    of_ready = ready.expressions if ready else ()
    settled, unsettled, hidden = {}, [], []
    for expression in (*own, *of_ready):
        mark = len(draft.deferred)
        try:
            value = draft.value(expression)
        except Mistake:
            # Under an `if` that does not hold on a first attempt.
            unsettled.append(expression)
            continue
        if len(draft.deferred) == mark:
            settled[expression.source] = value
        else:
            unsettled.append(expression)
            names = draft.deferred[mark:]
            if expression not in of_ready and any(n.startswith("env") or is_decided_later(n) for n in names):
                hidden.append(expression)
    reach = _Reach(draft, unsettled)
    stored: dict[str, Any] = {
        "run": [script.written, script.place],
        "args": [_template(layer) for layer in entry.args],
        "env": [_template(layer) for layer in entry.env],
        "style": sorted(draft.setting("args_style")),
        "settled": pack(settled),
        "values": [[path, pack(value)] for path, value in reach.values.items()],
        "lets": {name: _template(let) for name, let in reach.lets.items()},
    }
    if below.args:
        stored["args_from"] = pack(below.args)
    if below.wrapper:
        stored.update(
            harness=_WRAPPER_FIELDS(below.wrapper), base=pack(below.config), sets=list(map(_template, sets))
        )
    if ready:
        stored["ready"] = [ready.written, ready.place]
    if ("job", "port") in reach.paths:
        stored["port"] = True
    if reach.uses_services:
        stored["uses"] = pack({name: [each.summary for each in jobs] for name, jobs in draft.used.items()})
    if choices := _choices(draft):
        stored["choices"] = pack(choices)
    adapts = not _ADAPTING.isdisjoint(reach.paths)
    return Deferred(json.dumps(stored, separators=(",", ":")), adapts, _definition(draft, hidden, root))


def _choices(draft: Draft) -> dict[str, dict[str, list[Any]]]:
    """Return, by entry and axis, the choices of TPE as they were typed. Records hold only plain values."""
    drafts = [draft, *(each for name in draft.entry.reads.best for each in draft.candidates(name))]
    spaces = {each.entry.name: each.point.space for each in drafts if each.point.space}
    return {
        entry: {axis: list(space.typed[axis]) for axis, values in space.chosen.items() if values.choices}
        for entry, space in spaces.items()
    }


def _may_apply(draft: Draft, layer: Template) -> bool:
    mark = len(draft.deferred)
    return layer.render(draft) is not None or len(draft.deferred) > mark


def _definition(draft: Draft, expressions: list[Expression], root: str) -> Any:
    """Return what the fingerprint covers of expressions whose results the plan cannot show."""
    # A stand-in hides the branch not taken in `a if env.X else b`, so that expression counts as written.
    involved = [e for e in expressions if not re.fullmatch(r"env\.\w+", e.source)]
    if not involved:
        return None
    reach = _Reach(draft, involved)
    if reach.values.get(("job", "nodes")) == 1:
        # One node goes without saying.
        del reach.values["job", "nodes"]
    values = sorted(
        json.dumps([path, pack(fingerprints.portable(root, value))]) for path, value in reach.values.items()
    )
    lets = sorted((name, json.dumps(pack(let.written))) for name, let in reach.lets.items())
    return [sorted({" ".join(expression.source.split()) for expression in involved}), values, lets]


class _Reach:
    """All that some expressions could read, in any branch and through any `let`."""

    def __init__(self, draft: Draft, expressions: Iterable[Expression]) -> None:
        self.paths: set[tuple[str, ...]] = set()
        self.values: dict[tuple[str, ...], Any] = {}
        self.lets: dict[str, Template] = {}
        self.uses_services = False
        self._draft = draft
        waiting = [path for expression in expressions for path in expression.paths]
        while waiting:
            path = waiting.pop()
            if path not in self.paths:
                self.paths.add(path)
                waiting += self._take(path)

    def _take(self, path: tuple[str, ...]) -> list[tuple[str, ...]]:
        name, point = path[0], self._draft.point
        if name in ("env", "attempt") or (name == "job" and path[1:2] and path[1] in (*AT_FIRST, "port")):
            return []
        if (name == "needs" and path[2:3] and path[2] in RANKED) or (
            name not in RESERVED and point.chooses(name)
        ):
            return []
        if name == "uses" and self._draft.means_services(name):
            self.uses_services = True
            return []
        if name == "job" and path[1:2] not in [(key,) for key in _OF_JOB]:
            return [("job", key) for key in _OF_JOB]
        mark = len(self._draft.deferred)
        try:
            self._keep(path, mark)
            if len(self._draft.deferred) == mark:
                return []
        except (Mistake, Abandoned):
            # In a branch not taken, perhaps. If it is taken after all, the mistake is made again then.
            pass
        if name in RESERVED or name in point.axes or name not in self._draft.lets:
            return []
        let = self.lets[name] = self._draft.lets[name]
        return [path for expression in let.expressions if not expression.error for path in expression.paths]

    def _keep(self, path: tuple[str, ...], mark: int) -> None:
        point, depth = self._draft.point, 1
        value = {**point.axes, **point.wholes} if path[0] == "axes" else self._draft.lookup(path[0])
        if len(self._draft.deferred) > mark:
            return
        while depth < len(path) and isinstance(value, Mapping):
            if path[depth] not in value:
                if path[depth] not in ("get", "items", "keys", "values"):
                    value = {}
                break
            value, depth = value[path[depth]], depth + 1
        value = settle(value)
        if value != {} or path[:depth] not in self.values:
            self.values[path[:depth]] = value


@lru_cache(maxsize=64)
def _template(template: Template) -> list[Any]:
    return [pack(template.written), template.place]
