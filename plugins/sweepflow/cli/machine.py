"""Which GPUs a command means, when this shell's settings may differ from those that Airflow runs with."""

import os

from sweepflow.resources.inventory import Machine, find_machine
from sweepflow.store.grants import GrantStore
from sweepflow.store.home import Home


def shared_machine(home: Home) -> Machine:
    """Return the home's machine. Without `SWEEPFLOW_GPUS`, it is that of the Airflow that is up."""
    if not os.environ.get("SWEEPFLOW_GPUS") and GrantStore(home).heartbeat():
        from sweepflow.airflow.services.settings import stored_settings

        if settings := stored_settings(home):
            return settings.find_machine(home)
    return find_machine(home=home)


def local_machine(home: Home) -> Machine:
    """Return the GPUs that a process started here can use. With workers, those are this node's own."""
    machine = shared_machine(home)
    return find_machine("auto", home) if machine.kind == "workers" else machine
