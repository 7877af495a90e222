"""Beaker: each attempt of a job is one of its experiments.

Only `service` imports Beaker's client, which is optional and slow to load.
"""

from sweepflow.store.experiment import Experiment

__all__ = ["tend"]


def tend(experiment: Experiment) -> None:
    """Bring the records of the jobs that Beaker has up to date, and cancel those that are wanted back.

    Raises `ServiceError` where Beaker cannot be reached.
    """
    from sweepflow.backends.beaker.connecting import connect
    from sweepflow.backends.beaker.tending import look_after

    if any(ticket.cluster == "beaker" for ticket in experiment.tickets().values()):
        with connect() as service:
            look_after(experiment, service)
