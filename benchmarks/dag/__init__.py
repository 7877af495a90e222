"""What it costs to turn a YAML file into an Airflow DAG."""
