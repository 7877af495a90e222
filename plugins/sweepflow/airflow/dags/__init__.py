"""The files for Airflow's DAG folder. They are copied or linked there, and never imported from here."""
