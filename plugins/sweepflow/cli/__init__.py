"""The `sweepflow` command. Each command imports what it needs when called, so that all start at once."""

import io
import os
import sys
from typing import Annotated

import typer

from sweepflow import __version__
from sweepflow.cli import (
    compare,
    controls,
    doctor,
    exec_,
    gc,
    gpus,
    import_,
    logs,
    plan,
    report,
    reproduce,
    run,
    simulate,
    status,
    submit,
    up,
    usage,
)
from sweepflow.errors import ServiceError, SweepflowError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

for _command in (
    *(doctor.init, plan.check, plan.plan, simulate.simulate, import_.import_, plan.schema),
    *(run.run, run.adopt, submit.submit, status.status, logs.logs, report.report, compare.compare),
    *(controls.hold, controls.pause, controls.release, controls.bump, controls.retry, controls.cancel),
    *(controls.accept, gc.gc, usage.usage, reproduce.reproduce),
    *(gpus.gpus, gpus.lend, exec_.shell),
    *(up.up, up.down, up.env, up.worker, doctor.doctor),
):
    app.command(_command.__name__.rstrip("_"))(_command)
# What follows the command's name is its own, with or without the `--`.
app.command("exec", context_settings={"allow_interspersed_args": False})(exec_.exec_)
app.command(hidden=True)(doctor.compose)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Run a YAML experiment matrix on a shared GPU machine, as Apache Airflow DAGs."""
    if version:
        print(f"sweepflow {__version__}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="sweepflow")
    except SweepflowError as error:
        print(error, file=sys.stderr)
        sys.exit(1 if isinstance(error, ServiceError) else 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"{error.filename or 'sweepflow'}: {error.strerror}", file=sys.stderr)
        sys.exit(1)
