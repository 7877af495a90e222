"""What Airflow's UI shows of a plan: the DAG's doc and its trigger form."""

import re
from typing import Any

from airflow.sdk import Param

from sweepflow.catalog.registry import ExperimentRef
from sweepflow.plan import Job, Plan
from sweepflow.state import form
from sweepflow.state.estimates import stated_hours
from sweepflow.util.words import count, some

_BROKEN = "Its file has a mistake, so the last good plan is in force."
_PARAM_TYPES: dict[type, str] = {str: "string", list: "array", dict: "object"}
_NUMBER = r"^\s*[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*$"
# With more jobs than this, a wrong name is refused when the run opens, and not by the form.
_MOST_NAMES = 2000


def dag_description(plan: Plan, ref: ExperimentRef) -> str | None:
    first_line = plan.description.strip().partition("\n")[0]
    return f"{_BROKEN} {first_line}".strip() if ref.error else first_line or None


def broken_file_notice(ref: ExperimentRef) -> str:
    return f"**{_BROKEN}** {plain_markdown(ref.error)}"


def dag_doc(plan: Plan, ref: ExperimentRef) -> str:
    """Return the DAG's page. It names the plan's key, by which `run` knows that Airflow has read the plan."""
    entries: dict[str, list[Job]] = {}
    for job in plan.jobs:
        entries.setdefault(job.name, []).append(job)
    source = plan.source
    changes = [f"--set {each}" for each in source.sets] + [f"--arg {each}" for each in source.args]
    return "\n".join(
        [
            *([broken_file_notice(ref), ""] if ref.error else []),
            plain_markdown(plan.description),
            "",
            f"**{count(len(plan.jobs), 'job')}, {_gpu_hours(plan.jobs):,.1f} GPU-hours** from "
            + plain_markdown(" ".join([source.path, *changes])),
            "",
            "| entry | matrix | jobs | GPUs each | GPU-hours |",
            "|---|---|---|---|---|",
            *(_row(name, jobs) for name, jobs in entries.items()),
            "",
            f"Plan {ref.plan}",
        ]
    )


def form_params(plan: Plan) -> dict[str, Any]:
    fields = form.Form.of(plan)
    params = {
        key: Param(
            [],
            type=["array", "null"],
            title=axis,
            examples=list(fields.values[axis]),
            description="Nothing chosen means every value. What the chosen jobs need runs too.",
        )
        for key, axis in fields.axes.items()
    }
    for key, name in fields.params.items():
        params[key] = _param(name, plan.params[name])
    return params | _run_options(plan)


def _param(name: str, default: object) -> Param:
    """Return a param's field. Text is let through too, and the compiler reads it as `--set` would."""
    if isinstance(default, int | float):
        # Given several types, the form shows a text box. Given none, it goes by the default's.
        schema: dict[str, Any] = {"not": {"type": ["array", "object"]}}
        if not isinstance(default, bool):
            schema["pattern"] = _NUMBER
    else:
        schema = {"type": list(dict.fromkeys([_PARAM_TYPES.get(type(default), "string"), "string", "null"]))}
    return Param(default, title=name, section="Params", **schema)


def _job_names(plan: Plan) -> dict[str, Any]:
    """Return the schema of a line of `only_jobs`: a job or an entry, unless it is a glob or has spaces."""
    if len(plan.jobs) > _MOST_NAMES:
        return {}
    names = list(dict.fromkeys(name for job in plan.jobs for name in (job.name, job.id)))
    return {"if": {"type": "string", "pattern": r"^[^*?\[\s]+$"}, "then": {"enum": names}}


def _run_options(plan: Plan) -> dict[str, Param]:
    section = "This run"
    return {
        form.STALE: Param(
            "auto",
            enum=["auto", "rerun", "keep"],
            values_display={
                "auto": "Keep them, unless they took under an hour in all",
                "rerun": "Run them again",
                "keep": "Keep them",
            },
            title="Stale jobs",
            description="Done jobs whose definition, inputs or outputs have changed since.",
            section=section,
        ),
        form.DONE: Param(
            "keep",
            enum=["keep", "rerun"],
            values_display={"keep": "Keep them", "rerun": "Run them again, from nothing"},
            title="Done jobs",
            description="A folder that is replaced is archived.",
            section=section,
        ),
        form.ONLY: Param(
            [],
            type=["array", "null"],
            items=_job_names(plan),
            title="Only these jobs",
            description="Ids or globs, one a line.",
            section=section,
        ),
        form.REHEARSE: Param(
            0,
            type=["number", "null"],
            minimum=0,
            title="Rehearse: seconds for each hour",
            description="Above 0, each job only sleeps for its estimate, and nothing counts as done.",
            section=section,
        ),
        form.ORDER: Param(plan.order, enum=["priority", "packed"], title="Order", section=section),
    }


def _row(name: str, jobs: list[Job]) -> str:
    values = form.axis_values(jobs)
    matrix = " × ".join(f"{axis} ({some(labels, 10)})" for axis, labels in values.items())
    widths = ", ".join(f"{width:g}" for width in sorted({job.resources.gpu_count for job in jobs}))
    cells = plain_markdown(name), plain_markdown(matrix), str(len(jobs)), widths, f"{_gpu_hours(jobs):,.1f}"
    return f"| {' | '.join(cells)} |"


def _gpu_hours(jobs: list[Job] | tuple[Job, ...]) -> float:
    return sum(job.resources.gpu_count * job.nodes * stated_hours(job) for job in jobs)


def plain_markdown(text: str) -> str:
    """Return the user's words on one line, escaped so that they are not read as Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#&!~$])", r"\\\1", " ".join(text.split()))
