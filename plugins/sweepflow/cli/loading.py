"""Compiling the FILE that was typed."""

from sweepflow.cli.output import warn
from sweepflow.plan import Plan, Source
from sweepflow.store.home import Home


def load_plan(source: Source, *, quietly: bool = False) -> Plan:
    from sweepflow.spec import load

    compiled = load(source, Home.current().runs)
    warn(() if quietly else compiled.warnings)
    return compiled
