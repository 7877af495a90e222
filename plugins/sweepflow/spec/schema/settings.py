"""The top-level keys that concern the plan as a whole."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from sweepflow.plan import Event, Notify, Snapshot
from sweepflow.spec.jobs import ids
from sweepflow.spec.parse.document import absolute
from sweepflow.spec.parse.problems import Mistake, Problems
from sweepflow.spec.parse.values import Place, as_text, is_unset, plain, shown
from sweepflow.spec.schema import convert, search

_POOLS = ("gpu", "cpu", "waiting", "staging", "slurm", "default_pool")
REPORT_AT = convert.choice("last", "best")
EVENTS = convert.choice(*get_args(Event))


def name(value: Any) -> str:
    if not (text := convert.text(value).strip()):
        raise Mistake("is empty, and it names a DAG and a folder", "write a name, or remove the key")
    return name_from(text)


def name_from(stem: str) -> str:
    """Return a valid DAG id for a name. An id allows few characters, so the name is made to fit."""
    if ids.is_valid(stem):
        return stem
    return ids.legible(stem) if stem.isascii() and ids.is_valid(ids.legible(stem)) else ids.fitted(stem)


class ReservationReader:
    """Checks and collects the `reservations`."""

    def __init__(self, problems: Problems) -> None:
        # One with no GPUs stays here, since jobs may still name it.
        self.declared: dict[str, tuple[int, ...]] = {}
        self._problems = problems

    @property
    def real(self) -> dict[str, tuple[int, ...]]:
        return {label: gpus for label, gpus in self.declared.items() if gpus}

    def add(self, label: str, place: Place, gpus: Callable[[], Any]) -> None:
        self.declared[label] = ()
        with self._problems.at(place):
            if label.lower() in _POOLS:
                message = f"a reservation cannot be called '{label}', which is one of sweepflow's own pools"
                raise Mistake(message, f"choose a name other than {', '.join(_POOLS)}")
            if not ids.is_valid(label):
                raise Mistake(f"a reservation cannot be called {shown(label)}", ids.RULE)
            found = convert.named("gpus", _devices, gpus())
            for other, taken in self.declared.items():
                if both := set(found) & set(taken):
                    message = f"the reservations '{other}' and '{label}' both have GPU {min(both)}"
                    raise Mistake(message, "give each GPU to one of them")
            self.declared[label] = found


def _devices(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list) and not is_unset(value):
        raise Mistake(
            f"must list the GPUs by number, and {shown(value)} is no list", "write it like [7] or [6, 7]"
        )
    found = tuple(map(convert.count, convert.flat(value)))
    if len(set(found)) < len(found):
        raise Mistake("lists a GPU twice", "remove one")
    return found


def reserved_gpus(label: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return convert.named(label, lambda body: convert.fields(body, ("gpus",)), value).get("gpus")


def snapshot(value: Any, folder: Path) -> Snapshot | None:
    if not isinstance(value, dict):
        return Snapshot(str(folder)) if convert.boolean(value) else None
    given = convert.fields(value, ("root", "max_size"))
    written = convert.named("root", convert.text, given.get("root", "."))
    try:
        root = str(absolute(folder / Path(written).expanduser()))
    except RuntimeError:
        raise Mistake(
            f"has the root {shown(written)}, which is in no known user's home", "write it in full"
        ) from None
    if "max_size" not in given:
        return Snapshot(root)
    return Snapshot(root, convert.named("max_size", convert.size, given["max_size"]))


def report(value: Any) -> dict[str, Any]:
    """Return the fields of the plan that the mapping sets."""
    given = convert.fields(convert.mapping(value), ("repeats", "goals", "at"))
    if "at" in given:
        given["report_at"] = convert.named("at", REPORT_AT, given.pop("at"))
    if "repeats" in given:
        given["repeats"] = tuple(
            convert.named("repeats", convert.text, a) for a in convert.flat(given["repeats"])
        )
    given["goals"] = search.goals(convert.named("goals", convert.mapping, given.get("goals", {})))
    return given


def notify(value: Any) -> Notify:
    if not isinstance(value, dict):
        return Notify(command=convert.text(value))
    given = convert.fields(value, ("command", "notifier", "with", "on"))
    if ("command" in given) == ("notifier" in given):
        raise Mistake("needs either 'command' or 'notifier'", "give one of them in each entry")
    written = convert.flat(given.get("on", list(EVENTS.words)))
    events = tuple(dict.fromkeys(convert.named("on", EVENTS, event) for event in written))
    if "command" in given:
        if "with" in given:
            raise Mistake("has 'with' beside 'command'", "'with' holds a notifier's arguments: remove it")
        return Notify(command=convert.named("command", convert.text, given["command"]), events=events)
    notifier = str(as_text(given["notifier"]))
    if "." not in notifier or not all(part.isidentifier() for part in notifier.split(".")):
        raise Mistake(
            f"cannot have the notifier {shown(notifier)}", "write a class's dotted path: package.module.Class"
        )
    arguments = plain(convert.named("with", convert.mapping, given.get("with", {})))
    return Notify(notifier=notifier, arguments=arguments, events=events)
