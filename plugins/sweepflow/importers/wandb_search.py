"""Imports the parts of a Weights & Biases sweep that learn from its runs: `bayes` and `early_terminate`."""

import re
from collections.abc import Mapping
from typing import Any

from sweepflow.importers.common import ImportNotes, about, field_of, section
from sweepflow.spec.parse.problems import Mistake
from sweepflow.spec.parse.values import Map, is_number
from sweepflow.spec.schema import convert

_EPOCHS = re.compile(r"(?:.*\.)?(?:num_train_|num_|max_|n_)?epochs").fullmatch
# W&B's defaults.
_ETA = 3
_BRACKETS = 3


def can_use_tpe(top: Map, axes: Mapping[str, Any], reading: ImportNotes) -> bool:
    """Return whether TPE can stand for the sweep's Bayesian search, and note which it is."""
    unfit = [name for name, drawn in axes.items() if drawn.keys() & {"normal", "log_normal", "weights"}]
    if unfit or not section(top, "metric").get("name"):
        why = f"TPE takes no distribution like that of '{unfit[0]}'" if unfit else "it names no 'metric'"
        reading.note(f"the Bayesian search is drawn at random, since {why}")
        return False
    reading.note("the Bayesian search is done by TPE, where W&B uses a Gaussian process")
    return True


def config_at_start(config: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `config` key with its values under `set`, which is evaluated when a trial starts.

    There a dotted name is a path unless the base has it, and a null removes.
    """
    empty = None if "file" in config else {"value": None}
    base = {name: empty for name in point if "." in name}
    nulls = [name for name, value in point.items() if value is None]
    values = {
        name: value if "file" in config else {"value": value}
        for name, value in point.items()
        if name not in nulls
    }
    found = {**config, "base": base | dict.fromkeys(nulls, empty), "set": values if nulls else config["base"]}
    return {key: value for key, value in found.items() if value}


def early_stop(top: Map, point: Mapping[str, Any], reading: ImportNotes) -> dict[str, Any]:
    """Return the `early_stop` key for Hyperband's settings."""
    given = section(top, "early_terminate")
    if not given:
        return {}
    if not section(top, "metric").get("name"):
        reading.note("'early_terminate' is left out, since the sweep names no 'metric'")
        return {}
    reading.note_others(given, ("type", "min_iter", "max_iter", "s", "eta"), "early_terminate.")
    field_of(given, "type", convert.choice("hyperband"))
    first, last, brackets = (
        field_of(given, key, convert.positive_count) for key in ("min_iter", "max_iter", "s")
    )
    eta = field_of(given, "eta", convert.number) or _ETA
    if eta <= 1:
        with about(given, "eta"):
            raise Mistake("'eta' must be above 1", "write 3 to keep a third")
    if last and brackets and not first:
        first = max(1, int(last / eta ** min(brackets, 20)))
    if not last:
        epochs = [
            value
            for name, value in point.items()
            if _EPOCHS(name) and is_number(value) and value > (first or 1)
        ]
        last = epochs[0] if epochs else round((first or 1) * eta**_BRACKETS)
        reading.note(f"a full run is taken to end at step {last}: check 'steps' under 'early_stop'")
    reading.note("'early_stop' counts the steps that a job reports, where W&B counts how often it logs")
    found = {
        "steps": last,
        "min_steps": first if first and first < last else None,
        "keep": None if eta == _ETA else round(1 / eta, 3),
    }
    return {key: value for key, value in found.items() if value}
