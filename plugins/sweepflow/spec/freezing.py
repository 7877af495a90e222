"""What a job that uses values known only at its start has to keep until then.

That is its templates, the results of the expressions that are settled, and just the values that the others
could read. `thawing` finishes the work with no file and no plan.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any

from sweepflow.spec import fingerprints
from sweepflow.spec.draft import Draft
from sweepflow.spec.expression import Expression
from sweepflow.spec.harness import Harness
from sweepflow.spec.packing import pack
from sweepflow.spec.problems import Abandoned, Mistake
from sweepflow.spec.scope import AT_FIRST, RESERVED
from sweepflow.spec.script import Script
from sweepflow.spec.sizes import settle
from sweepflow.spec.template import Template

_OF_JOB = ("id", "name", "dir", "gpus", "nodes", "config")
_HARNESS_FIELDS = attrgetter(*(field.name for field in fields(Harness)))
_ADAPTING = {("attempt",), ("job", "attempt"), ("job", "oom_count"), ("job",)}


@dataclass(frozen=True, slots=True)
class Frozen:
    text: str
    adapts: bool
    # What decides the command beside the variables, where the plan's own rendering cannot show it.
    definition: Any


@dataclass(frozen=True, slots=True)
class Settled:
    """What came from other files, which a job's start does not read again."""

    args: dict[Any, Any]
    config: dict[Any, Any]
    harness: Harness | None


def freeze(draft: Draft, script: Script, root: str, below: Settled) -> Frozen:
    entry = draft.entry
    # An override whose `if` fails is not looked at, so the `if` is settled here if it can be.
    sets = [layer for layer in (entry.config.sets if entry.config else ()) if _may_apply(draft, layer)]
    settled, unsettled, on_env = {}, [], []
    for expression in (
        *script.expressions,
        *(e for layer in (*entry.args, *entry.env, *sets) for e in layer.expressions),
    ):
        mark = len(draft.late)
        try:
            value = draft.value(expression)
        except Mistake:
            # Under an `if` that does not hold on a first attempt.
            unsettled.append(expression)
            continue
        if len(draft.late) == mark:
            settled[expression.source] = value
        else:
            unsettled.append(expression)
            if any(name.startswith("env") for name in draft.late[mark:]):
                on_env.append(expression)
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
    if below.harness:
        stored.update(
            harness=_HARNESS_FIELDS(below.harness), base=pack(below.config), sets=list(map(_template, sets))
        )
    adapts = not _ADAPTING.isdisjoint(reach.paths)
    return Frozen(json.dumps(stored, separators=(",", ":")), adapts, _definition(draft, on_env, root))


def _may_apply(draft: Draft, layer: Template) -> bool:
    mark = len(draft.late)
    return layer.render(draft) is not None or len(draft.late) > mark


def _definition(draft: Draft, expressions: list[Expression], root: str) -> Any:
    """A stand-in hides the branch not taken in `a if env.X else b`, so that expression counts as written."""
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
        self._draft = draft
        waiting = [path for expression in expressions for path in expression.paths]
        while waiting:
            path = waiting.pop()
            if path not in self.paths:
                self.paths.add(path)
                waiting += self._take(path)

    def _take(self, path: tuple[str, ...]) -> list[tuple[str, ...]]:
        name, point = path[0], self._draft.point
        if name in ("env", "attempt") or (name == "job" and path[1:2] and path[1] in AT_FIRST):
            return []
        if name == "job" and path[1:2] not in [(key,) for key in _OF_JOB]:
            return [("job", key) for key in _OF_JOB]
        mark = len(self._draft.late)
        try:
            self._keep(path, mark)
            if len(self._draft.late) == mark:
                return []
        except (Mistake, Abandoned):
            # In a branch not taken, perhaps. If it is taken after all, the mistake is made again then.
            pass
        if name in RESERVED or name in point.axes or name not in self._draft.lets:
            return []
        let = self.lets[name] = self._draft.lets[name]
        return [path for expression in let.expressions if not expression.error for path in expression.paths]

    def _keep(self, path: tuple[str, ...], mark: int) -> None:
        value, depth = self._draft.lookup(path[0]), 1
        if len(self._draft.late) > mark:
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
