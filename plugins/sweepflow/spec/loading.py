"""Chooses the reader for a file, and turns whatever stops it into a `SpecError`."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweepflow.errors import UsageError
from sweepflow.plan import Job, Plan, Source
from sweepflow.spec import document, jsonfile, sites
from sweepflow.spec.compiler import Compiler
from sweepflow.spec.explaining import Origin
from sweepflow.spec.flat import FlatPlan
from sweepflow.spec.problems import Mistake, Problems, suggest
from sweepflow.spec.toplevel import TopLevel


def load(source: Source, runs: Path, read: document.Read, form: Mapping[str, Any]) -> Plan:
    return _compiled(source, runs, read, form)[0]


def explain(source: Source, runs: Path, wanted: str) -> tuple[Job, list[Origin]]:
    plan, compiler = _compiled(source, runs, Path.read_bytes, {})
    found = [plan.by_id[wanted]] if wanted in plan.by_id else [job for job in plan.jobs if job.name == wanted]
    if len(found) != 1:
        fault = f"'{wanted}' stands for {len(found)} jobs" if found else f"there is no job '{wanted}'"
        raise UsageError(fault, f"name one, such as {found[0].id}" if found else suggest(wanted, plan.by_id))
    return found[0], compiler.origins(found[0].id) if compiler else []


def _compiled(
    source: Source, runs: Path, read: document.Read, form: Mapping[str, Any]
) -> tuple[Plan, Compiler | None]:
    problems = Problems(source.path)
    try:
        with _collector_paused():
            made = _plan(source, runs, read, form, problems)
    except Mistake as mistake:
        problems.report(mistake)
    except RecursionError:
        problems.error(problems.whole_file, "values are nested too deeply to work out", "flatten them")
    else:
        if not problems.found:
            return made
    raise problems.as_error()


def _plan(
    source: Source, runs: Path, read: document.Read, form: Mapping[str, Any], problems: Problems
) -> tuple[Plan, Compiler | None]:
    path = document.absolute(source.path)
    site = sites.load(source.site, path, runs.parent, read, problems)
    if path.suffix.lower() != ".json":
        top, variants = document.Reader(read, problems).experiment(path, source.path, source.variant)
        compiler = Compiler(TopLevel(top, source, form, problems), variants, path, runs, read, problems)
        return compiler.plan(site), compiler
    if source.variant or source.sets or source.args or form:
        raise Mistake("a flat plan has no variants, params or args", "leave out --variant, --set and --arg")
    text = document.read_text(path, source.path, read, problems.whole_file)
    flat = FlatPlan(jsonfile.parse(text, source.path, problems), source, path, site, problems)
    return flat.plan(runs), None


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
