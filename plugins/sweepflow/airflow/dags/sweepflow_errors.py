"""Shows broken experiment files as an import error in Airflow's UI.

It is a file of its own because an import error deactivates every DAG of the file that raises it.
"""

from sweepflow.airflow.factory import raise_for_broken_files

raise_for_broken_files()
