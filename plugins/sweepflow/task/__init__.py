"""What runs inside an Airflow task: it starts a guard or sends its job to a cluster, and follows it."""
