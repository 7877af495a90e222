"""Slurm. The guard runs inside each allocation and writes the job's record, so results need no polling.

Locks on a cluster's file system say little about another node. Whether a job lives is Slurm's to say.
"""
