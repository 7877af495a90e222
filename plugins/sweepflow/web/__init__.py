"""The board in Airflow's UI. Every Airflow process imports this file; only a request imports the rest."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from airflow.configuration import conf

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

PREFIX = "/sweepflow"
# The key under which a request's scope keeps Airflow's own application.
AIRFLOW_APP = "sweepflow.airflow"

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" stroke="{}" stroke-width="3.5" '
    'stroke-linecap="round"><path d="M3 5h8m6 0h4M3 12h3m6 0h9M3 19h12"/></svg>'
)


class _LazyApp:
    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from sweepflow.web.app import app

        scope[AIRFLOW_APP] = scope["app"]
        await app(scope, receive, send)


def apps() -> list[dict[str, Any]]:
    return [{"name": "sweepflow", "url_prefix": PREFIX, "app": _LazyApp()}]


def airflow_path() -> str:
    """Return the path under which browsers reach Airflow, without a final slash."""
    return urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")


def views() -> list[dict[str, Any]]:
    page = f"{airflow_path()}{PREFIX}/"
    shared = {"name": "Board", "icon": _icon("#7f92b2"), "icon_dark_mode": _icon("#c3cde0")}
    return [
        {**shared, "destination": "nav", "url_route": "sweepflow", "href": page, "nav_top_level": True},
        {**shared, "destination": "dag", "url_route": "sweepflow-board", "href": page + "?dag={DAG_ID}"},
    ]


def _icon(colour: str) -> str:
    return "data:image/svg+xml," + quote(_ICON.format(colour))
