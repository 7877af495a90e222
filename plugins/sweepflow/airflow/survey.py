"""What `doctor` learns from inside an Airflow. The surveyor fills it in, in a process of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Survey:
    # "section.key" -> the value in force, for the settings that were asked about.
    settings: Mapping[str, str]
    has_plugin: bool
    # Why the database could not be read. Then all that follows is empty.
    database_error: str = ""
    pools: Mapping[str, int] = field(default_factory=dict)
    # Each DAG that Airflow shows -> whether it is paused.
    dags: Mapping[str, bool] = field(default_factory=dict)
    # DAG file -> its error.
    import_errors: Mapping[str, str] = field(default_factory=dict)
    # Of `scheduler` and `dag-processor`, those whose heartbeat is fresh.
    beating: tuple[str, ...] = ()
