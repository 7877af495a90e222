"""Applies the policy to Airflow.

One thread talks to Airflow's database and another decides, so a slow query never delays a hand-over.
Neither keeps anything that a restart would lose: every decision is made afresh from plans, records and tasks.
"""
