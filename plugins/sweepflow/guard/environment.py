"""What a job inherits: the shell's environment, without Airflow's keys or anybody's secrets."""

from collections.abc import Collection, Mapping

# Marks every process of the embedded Airflow. A job that carried it would be ended with Airflow.
SERVICE_VARIABLE = "SWEEPFLOW_SERVICE"

_AIRFLOWS = ("AIRFLOW_", "_AIRFLOW")


def inheritable(env: Mapping[str, str], secrets: Collection[str] = ()) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if not name.startswith(_AIRFLOWS) and name != SERVICE_VARIABLE and name not in secrets
    }
