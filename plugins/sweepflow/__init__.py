"""Run a YAML experiment matrix on a shared GPU machine, as Apache Airflow DAGs."""

__version__ = "0.1.0"
