"""`usage`: where the GPU-hours went."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from sweepflow.cli.options import AnyExp, Json, Variant
from sweepflow.cli.output import print_json, print_table, remark, say
from sweepflow.store.home import Home


def usage(
    exp: AnyExp = None,
    variant: Variant = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="A length such as 7d, or a date such as 2027-01-15.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show GPU-hours by experiment and entry, with failed, repeated and pruned work apart."""
    from sweepflow.cli.target import Target
    from sweepflow.status.usage import moment_of, one_off_usage, remarks_on, usage_of
    from sweepflow.store.experiment import experiments_in

    start = 0.0 if since is None else moment_of(since)
    experiments = (
        [Target.named(exp, variant, real=True).experiment] if exp else experiments_in(Home.current())
    )
    found = usage_of(experiments, start)
    if not exp:
        found = replace(found, rows=(*found.rows, *one_off_usage(Home.current(), start)))
    for file in found.damaged:
        remark(f"warning: {file} is damaged, and its attempts are left out")
    total = found.total
    searches, advice = list[dict[str, object]](), list[dict[str, object]]()
    for experiment in (
        each for each in experiments if any(row.experiment == each.name for row in found.rows)
    ):
        for listed, own in zip((searches, advice), remarks_on(experiment), strict=True):
            listed += [{"experiment": experiment.name, **vars(each)} for each in own]
    if as_json:
        table = {"since": start or None, "rows": list(map(vars, found.rows)), "total": total}
        return print_json(table | {"searches": searches, "advice": advice})
    if not found.rows:
        return say(f"Nothing has run{' in that time' if since else ''}.")
    if not total["pruned"]:
        del total["pruned"]
    # Short trials would show as nothing but zeros.
    digits = 1 if total["gpu_hours"] >= 100 else 2 if total["gpu_hours"] >= 1 else 4

    def cells(hours: dict[str, float]) -> list[str]:
        return [f"{hours[name]:,.{digits}f}" if hours[name] else "0" for name in total]

    rows = [(row.experiment, row.entry, row.jobs, row.attempts, *cells(vars(row))) for row in found.rows]
    last = ("total", "", sum(row.jobs for row in found.rows), sum(row.attempts for row in found.rows))
    header = ("experiment", "entry", "jobs", "attempts", "GPU-hours", *list(total)[1:])
    print_table(header, [*rows, (*last, *cells(total))], right=range(2, len(header)))
    lines = [
        f"{each['text']}" if exp else f"{each['experiment']}/{each['text']}" for each in searches + advice
    ]
    return say("\n".join(["", *lines])) if lines else None
