"""The systems that can run a plan, by the names that `--systems` takes."""

from benchmarks.queue.systems.airflow import PlainAirflow
from benchmarks.queue.systems.base import System
from benchmarks.queue.systems.hyperqueue import HyperQueue
from benchmarks.queue.systems.snakemake import Snakemake
from benchmarks.queue.systems.sweepflow import PackedSweepflow, Sweepflow

OURS: dict[str, type[System]] = {"sweepflow": Sweepflow, "sweepflow-packed": PackedSweepflow}
PEERS: dict[str, type[System]] = {"airflow": PlainAirflow, "snakemake": Snakemake, "hyperqueue": HyperQueue}
SYSTEMS = OURS | PEERS
