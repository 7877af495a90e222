"""One Airflow DAG for each experiment and variant in $SWEEPFLOW_EXPERIMENTS."""

from sweepflow.airflow.factory import load_dags

globals().update(load_dags())
