"""Runs a command of the embedded Airflow as `python -m airflow` would, but starts it sooner.

With `--gated`, it loads its code and then waits for a byte on standard input, so that a new database is
prepared meanwhile.
"""

import gc
import os
import sys
from importlib import import_module

from sweepflow.airflow.services.processes import GATED

# The objects that Airflow makes as it starts all stay. At the usual 700, collecting takes it seconds.
_GC_THRESHOLD = 50_000
# What each command spends its start on. None of it touches the database.
_LOADED_FIRST = {
    "scheduler": ("airflow.cli.commands.scheduler_command", "sweepflow.airflow.dispatcher"),
    "dag-processor": ("airflow.cli.commands.dag_processor_command",),
    "api-server": ("airflow.api_fastapi.app", "airflow.api_fastapi.core_api.routes.public"),
}


def main() -> None:
    if is_gated := GATED in sys.argv:
        sys.argv.remove(GATED)
    command = sys.argv[1]
    gc.disable()
    if command == "api-server":
        os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"
    from airflow.__main__ import main as airflow_main

    for module in _LOADED_FIRST.get(command, ()):
        import_module(module)
    if command == "api-server":
        from sweepflow.airflow.task_api import serve_only_the_newest_version

        serve_only_the_newest_version()
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    if is_gated and not sys.stdin.buffer.read(1):
        sys.exit("The database could not be prepared.")
    if command == "scheduler":
        from sweepflow.airflow.dispatcher import fork_beside

        fork_beside()
    airflow_main()  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
