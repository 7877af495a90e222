"""Loading Beaker's client, where it is installed."""

from contextlib import AbstractContextManager, closing
from importlib.util import find_spec
from typing import TYPE_CHECKING

from sweepflow.errors import ServiceError

if TYPE_CHECKING:
    from sweepflow.backends.beaker.service import Service


def connect() -> AbstractContextManager["Service"]:
    if find_spec("beaker") is None:
        raise ServiceError(
            "Beaker's client, beaker-py, is not installed",
            "install sweepflow with its `beaker` extra; in a checkout, `make install-cluster`",
        )
    from sweepflow.backends.beaker.service import Service

    return closing(Service())
