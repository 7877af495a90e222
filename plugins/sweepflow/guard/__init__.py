"""One attempt of one job: its GPUs, processes, output and verdict, in a process that outlives Airflow."""
