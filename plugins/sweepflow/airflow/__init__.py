"""The only code that imports Airflow: the DAG factory, its operators, the plugin and the dispatcher."""
