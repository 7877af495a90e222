"""Running one attempt of one job: its GPUs, its processes, its output and its verdict.

The guard is a process of its own, which outlives Airflow. `task` is the part that runs inside Airflow's task.
"""
