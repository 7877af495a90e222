"""One-off commands, which take their turn on the GPUs with no experiment file and no Airflow."""
