"""The board's routes."""

import io
import json
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

import httpx
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from sweepflow.catalog.registry import ExperimentRef, experiment_refs
from sweepflow.errors import RecordError, SweepflowError
from sweepflow.plan import Job
from sweepflow.report import cells, formats, page, trial_cells
from sweepflow.report.comparison import comparison_of
from sweepflow.report.model import At, Choice, Report
from sweepflow.report.summary import report_of
from sweepflow.resources.inventory import find_machine
from sweepflow.resources.leases import Leases
from sweepflow.scheduler.sharing import lending
from sweepflow.state.accepting import accept_jobs
from sweepflow.state.actions import Action, JobAction
from sweepflow.state.run import (
    RunContext,
    RunContextCache,
    RunContexts,
    RunState,
    other_run_states,
    run_state_of,
)
from sweepflow.status.usage import moment_of, usage_of
from sweepflow.store.experiment import Experiment, is_active
from sweepflow.store.home import Home
from sweepflow.web import AIRFLOW_APP, PREFIX, access, airflow_path
from sweepflow.web.data import Rights, accepted_in_words, board_data, job_data

# One request reads at a time. That keeps the kept records whole, and leaves most of the API server to the
# tasks, however many tabs are open.
_turn = threading.RLock()
_kept = RunContextCache()

_FOLDER = Path(__file__).with_name("assets")
_ASSETS = {path.name: path for path in (*_FOLDER.iterdir(), page.STYLES / "report.css")}
_TYPES = {".css": "text/css", ".js": "text/javascript", ".html": "text/html"}
_FORMS: dict[str, Callable[[cells.Shown], str]] = {
    "html": page.as_html,
    "csv": formats.as_csv,
    "md": formats.as_markdown,
    "tex": formats.as_latex,
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])


async def require_run(request: Request, dag_id: str, run_id: str) -> None:
    await _call(request, "GET", f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}")


async def clear(request: Request, dag_id: str, run_id: str, tasks: Sequence[str]) -> None:
    body = {"dry_run": False, "only_failed": False, "dag_run_id": run_id, "task_ids": list(tasks)}
    await _call(request, "POST", f"dags/{dag_id}/clearTaskInstances", body)


async def _call(request: Request, method: str, path: str, body: object = None) -> None:
    """Call Airflow's REST API in this process, with the user's login, so that it checks and logs the user."""
    login = {name: request.headers[name] for name in ("authorization", "cookie") if name in request.headers}
    transport = httpx.ASGITransport(request.scope[AIRFLOW_APP], raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://airflow", headers=login) as client:
        response = await client.request(method, f"/api/v2/{path}", json=body)
    if not response.is_success:
        raise HTTPException(response.status_code, f"Airflow refused: {response.text[:300]}")


@dataclass(frozen=True)
class Reading:
    ref: ExperimentRef
    run_state: RunState

    def others(self) -> list[RunState]:
        home, machine = self.run_state.inputs.experiment.home, self.run_state.context.machine
        return other_run_states(home, machine, self.ref.name, _kept)


@contextmanager
def reading(dag_id: str, *, real: bool = False) -> Iterator[Reading]:
    """Of the latest run. With `real`, a rehearsal gives way to the real jobs."""
    home = Home.current()
    ref = _ref(home, dag_id)
    run = Experiment(home, dag_id).latest_run()
    contexts: RunContexts = _kept
    if real and run and run.request.rehearse:
        run, contexts = None, RunContext.of
    with _turn:
        yield Reading(ref, run_state_of(home, ref, find_machine(), run, contexts))


def _ref(home: Home, dag_id: str) -> ExperimentRef:
    """Look for the experiment among the names, so that nothing from a request ever becomes a path."""
    ref = next((each for each in experiment_refs(home) if each.name == dag_id), None)
    if ref is None:
        raise HTTPException(404, "This DAG is not a sweepflow experiment.")
    return ref


class ActionBody(BaseModel):
    # The run that the page showed, so that a tab left open overnight cannot act on a later one.
    run: str | None
    jobs: list[str]


class LoanBody(BaseModel):
    gpus: list[int]
    # As for `sweepflow lend`.
    until: str = ""
    to: str = ""
    now: bool = False


def _choice(
    metric: Annotated[list[str] | None, Query()] = None,
    at: At | None = None,
    top: int | None = None,
    include_stale: bool = False,
) -> Choice:
    """Return the options of `sweepflow report` that the query gives."""
    return Choice(tuple(metric or ()), None, at, top, include_stale)


Chosen = Annotated[Choice, Depends(_choice)]


@app.exception_handler(SweepflowError)
def _explain(_request: Request, error: SweepflowError) -> Response:
    return _json({"detail": error.in_one_line()}, 409)


@app.exception_handler(HTTPException)
def _refuse(request: Request, error: HTTPException) -> Response:
    """Send a browser that has no login to Airflow's form, and from there back to the same page."""
    signed_out = access.is_signed_out(error)
    if signed_out and request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        page = f"{airflow_path()}{PREFIX}/" + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"{airflow_path()}/api/v2/auth/login?{urlencode({'next': page})}")
    return _json({"detail": error.detail, "signedOut": signed_out}, error.status_code)


@app.get("/")
def index() -> Response:
    return asset("index.html")


@app.get("/assets/{name}")
def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return Response(_ASSETS[name].read_bytes(), media_type=_TYPES[_ASSETS[name].suffix], headers=_HEADERS)


@app.get("/api/experiments")
def experiments(user: GetUserDep) -> Response:
    """Those with a run going first, then the latest."""
    home, found = Home.current(), []
    for ref in experiment_refs(home):
        if ref.shown and access.may(user, access.SEE, ref.name):
            experiment = Experiment(home, ref.name)
            try:
                run = experiment.latest_run()
                found.append((not is_active(experiment), -run.started if run else 0, ref.name))
            except RecordError:
                # Its own page names the damaged file.
                found.append((True, 0, ref.name))
    return _json([{"name": name, "active": not idle} for idle, _, name in sorted(found)])


@app.get("/api/dags/{dag_id}/board", dependencies=access.TO_SEE)
def board(dag_id: str, user: GetUserDep, real: bool = False) -> Response:
    act, read_output = (access.may(user, each, dag_id) for each in (access.ACT, access.READ_OUTPUT))
    hidden = {
        each.name for each in experiment_refs(Home.current()) if not access.may(user, access.SEE, each.name)
    }
    rights = Rights(act, read_output, hidden, lend=act and _may_lend(user))
    with reading(dag_id, real=real) as read:
        return _json(board_data(read.run_state, read.others(), read.ref, rights))


@app.get("/api/dags/{dag_id}/jobs/{job_id}", dependencies=access.TO_READ_OUTPUT)
def job(dag_id: str, job_id: str, real: bool = False) -> Response:
    with reading(dag_id, real=real) as read:
        return _json(job_data(read.run_state, _job(read.run_state, job_id)))


@app.get("/api/dags/{dag_id}/results", dependencies=access.TO_READ_OUTPUT)
def results(dag_id: str, user: GetUserDep, choice: Chosen, against: str | None = None) -> Response:
    shown = _shown(dag_id, user, choice, against)
    answer: dict[str, object] = {"html": page.as_fragment(shown), "empty": not shown.tables}
    if isinstance(shown, Report):
        # A search's best is the one that later jobs take, unless the user asks for another measure.
        searches = () if choice.metrics or choice.at else shown.searches
        leader = next(filter(None, map(trial_cells.leader, searches)), "") or cells.leader(shown)
        answer |= {"leader": leader, "at": shown.at}
        if not choice.metrics:
            answer["metrics"] = list(dict.fromkeys(name for table in shown.tables for name in table.metrics))
    return _json(answer)


@app.get("/api/dags/{dag_id}/report.{form}", dependencies=access.TO_READ_OUTPUT)
def download(
    dag_id: str,
    form: Literal["html", "csv", "md", "tex"],
    user: GetUserDep,
    choice: Chosen,
    against: str | None = None,
) -> Response:
    return _attachment(_FORMS[form](_shown(dag_id, user, choice, against)).encode(errors="replace"))


@app.get("/api/dags/{dag_id}/figures.zip", dependencies=access.TO_READ_OUTPUT)
def figures(dag_id: str, choice: Chosen) -> Response:
    from sweepflow.report.figures import write_figures

    packed = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for file in write_figures(_report(dag_id, choice), Path(folder)):
            archive.write(file, file.name)
    return _attachment(packed.getvalue())


@app.get("/api/dags/{dag_id}/usage", dependencies=access.TO_SEE)
def usage(dag_id: str, since: str | None = None) -> Response:
    home = Home.current()
    found = usage_of([Experiment(home, _ref(home, dag_id).name)], moment_of(since) if since else 0.0)
    return _json({"rows": list(map(vars, found.rows)), "total": found.total, "damaged": len(found.damaged)})


@app.post("/api/dags/{dag_id}/loans/{change}", dependencies=access.TO_ACT)
def loan(dag_id: str, change: Literal["lend", "end"], body: LoanBody, user: GetUserDep) -> Response:
    home = Home.current()
    _ref(home, dag_id)
    if not _may_lend(user):
        raise HTTPException(403, "A loan affects every experiment, and you may not edit them all.")
    leases, gpus = Leases(home, find_machine()), ",".join(map(str, body.gpus))
    if change == "end":
        return _json({"said": [lending.end_lending(leases, gpus)]})
    return _json({"said": [lending.lend(leases, gpus, body.until, body.to.strip(), now=body.now)]})


def _may_lend(user: BaseUser) -> bool:
    return all(access.may(user, access.ACT, each.name) for each in experiment_refs(Home.current()))


@app.post("/api/dags/{dag_id}/actions/accept", dependencies=access.TO_ACT)
def accept(dag_id: str, body: ActionBody, user: GetUserDep, real: bool = False) -> Response:
    with reading(dag_id, real=real) as read:
        jobs = _chosen(read.run_state, body)
        done = accept_jobs(read.run_state, jobs, note=f"on the board, by {user.get_name()}")
    return _json({"said": accepted_in_words(done)})


@app.post("/api/dags/{dag_id}/actions/{action}", dependencies=access.TO_ACT)
async def act(
    dag_id: str, action: Action, body: ActionBody, request: Request, real: bool = False
) -> Response:
    if action == "retry":
        if not body.run:
            raise HTTPException(409, "There is no run to retry these in.")
        await require_run(request, dag_id, body.run)
    words, tasks = await run_in_threadpool(_apply, dag_id, action, body, real)
    if body.run and tasks:
        await clear(request, dag_id, body.run, tasks)
    return _json({"said": words})


def _apply(dag_id: str, action: Action, body: ActionBody, real: bool) -> tuple[list[str], list[str]]:
    with reading(dag_id, real=real) as read:
        asked = JobAction.of(action, read.run_state, _chosen(read.run_state, body))
        return asked.in_words(), asked.apply()


def _chosen(run_state: RunState, body: ActionBody) -> list[Job]:
    if run_state.inputs.run.id != (body.run or ""):
        raise HTTPException(409, "Another run has begun since the page was drawn. Look again.")
    return [_job(run_state, each) for each in dict.fromkeys(body.jobs)]


def _job(run_state: RunState, job_id: str) -> Job:
    if job_id not in run_state.context.by_id:
        raise HTTPException(404, "The experiment has no such job.")
    return run_state.context.by_id[job_id]


def _report(dag_id: str, choice: Choice) -> Report:
    with reading(dag_id, real=True) as read:
        return report_of(read.run_state, choice)


def _shown(dag_id: str, user: BaseUser, choice: Choice, against: str | None) -> cells.Shown:
    """Return the experiment's report, or how it differs from the experiment `against`."""
    if against is None:
        return _report(dag_id, choice)
    if not all(access.may(user, each, against) for each in (access.SEE, access.READ_OUTPUT)):
        raise HTTPException(403, "You may not read the results of that experiment.")
    with reading(against, real=True) as first, reading(dag_id, real=True) as second:
        return comparison_of([first.run_state, second.run_state], choice)


def _attachment(content: bytes) -> Response:
    headers = _HEADERS | {"Content-Disposition": "attachment"}
    return Response(content, media_type="application/octet-stream", headers=headers)


def _json(value: object, status: int = 200) -> Response:
    """FastAPI's own encoder would take longer than all else on a large plan."""
    return Response(json.dumps(value, separators=(",", ":")), status, _HEADERS, "application/json")
