"""Shortens the start of the API that tasks call."""

from airflow.api_fastapi.execution_api import versions
from airflow.configuration import conf
from airflow.sdk.api.datamodels._generated import API_VERSION
from cadwyn import HeadVersion, Version, VersionBundle


def serve_only_the_newest_version() -> None:
    """Leave out the versions for older tasks, where all tasks come from this installation.

    Airflow builds every route again for each version, which is a third of the API server's start.
    """
    is_local = "LocalExecutor" in conf.get_mandatory_value("core", "executor")
    if not is_local or versions.bundle.versions[0].value != API_VERSION:
        return
    from airflow.api_fastapi.execution_api.routes import execution_api_router

    versions.bundle = VersionBundle(HeadVersion(), Version(API_VERSION))
    routes = execution_api_router.routes
    # Cadwyn refuses a route that is only for older versions, if there are none.
    routes[:] = [route for route in routes if "_CADWYN_DELETED_ROUTE" not in getattr(route, "tags", ())]
