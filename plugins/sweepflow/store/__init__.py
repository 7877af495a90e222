"""Job folders and the records in them. They, not Airflow's database, are the truth about results."""
