"""Who may see and do what. Airflow's auth manager decides; a plugin's routes get no check unasked."""

from typing import cast
from urllib.parse import urlsplit

from airflow.api_fastapi.auth.managers.base_auth_manager import ResourceMethod
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, HTTPException, Request

Permission = tuple[ResourceMethod, DagAccessEntity]

SEE: Permission = ("GET", DagAccessEntity.TASK_INSTANCE)
# Covers all that a job itself wrote: its log and its metrics.
READ_OUTPUT: Permission = ("GET", DagAccessEntity.TASK_LOGS)
ACT: Permission = ("PUT", DagAccessEntity.TASK_INSTANCE)


def may(user: BaseUser, permission: Permission, dag_id: str) -> bool:
    """Return whether the user has the permission on that DAG."""
    try:
        # Given the DAG's id, the check does not look at the request.
        requires_access_dag(*permission, dag_id)(cast(Request, None), user)
    except HTTPException:
        return False
    return True


def is_signed_out(error: HTTPException) -> bool:
    """Return whether signing in would help. Airflow answers 403 to a token that an older secret signed."""
    return error.status_code == 401 or error.detail == "Invalid JWT token"


def _from_our_own_page(request: Request) -> None:
    """The login is a cookie, which a browser also sends for a page on another port of this host.

    No form can set the header, and a script can only where CORS lets it, which the origin then rules out.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    hosts = (request.headers.get("host"), request.headers.get("x-forwarded-host"))
    ours = site == "same-origin" if site else origin is None or urlsplit(origin).netloc in hosts
    if not ours or "x-sweepflow" not in request.headers:
        raise HTTPException(403, "This request did not come from the board.")


TO_SEE = [Depends(requires_access_dag(*SEE))]
TO_READ_OUTPUT = [*TO_SEE, Depends(requires_access_dag(*READ_OUTPUT))]
TO_ACT = [Depends(requires_access_dag(*ACT)), Depends(_from_our_own_page)]
