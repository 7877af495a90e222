"""Chooses the reader for a file, and turns whatever stops it into a `SpecError`."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweepflow.plan import Plan, Source
from sweepflow.spec import document, jsonfile
from sweepflow.spec.compiler import Compiler
from sweepflow.spec.flat import FlatPlan
from sweepflow.spec.problems import Mistake, Problems


def load(source: Source, runs: Path, read: document.Read, form: Mapping[str, Any]) -> Plan:
    problems = Problems(source.path)
    try:
        with _collector_paused():
            plan = _plan(source, runs, read, form, problems)
    except Mistake as mistake:
        problems.report(mistake)
    except RecursionError:
        problems.error(problems.whole_file, "values are nested too deeply to work out", "flatten them")
    else:
        if not problems.found:
            return plan
    raise problems.as_error()


def _plan(
    source: Source, runs: Path, read: document.Read, form: Mapping[str, Any], problems: Problems
) -> Plan:
    path = document.absolute(source.path)
    if path.suffix.lower() != ".json":
        top, variants = document.Reader(read, problems).experiment(path, source.path, source.variant)
        return Compiler(top, source, path, form, problems).plan(runs, variants)
    if source.variant or source.sets or source.args or form:
        raise Mistake("a flat plan has no variants, params or args", "leave out --variant, --set and --arg")
    text = document.read_text(path, source.path, read, problems.whole_file)
    return FlatPlan(jsonfile.parse(text, source.path, problems), source, path, problems).plan(runs)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Nearly all that is made here lives until the end, and scanning it over and over slows a large plan."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
