"""Snakemake, on its local executor."""

from benchmarks import paths, peers
from benchmarks.handoff import write_jobs
from benchmarks.plan import GPUS
from benchmarks.processes import environment
from benchmarks.queue.systems.base import System

# The default starts a solver for every decision.
SCHEDULER = "greedy"


class Snakemake(System):
    @classmethod
    def note(cls) -> str:
        return (
            f"Snakemake {peers.RUNNERS.version('snakemake')} with priorities, GPUs as a counted resource "
            f"and the {SCHEDULER} scheduler. It keeps no reservation."
        )

    def prepare(self) -> None:
        self._snakemake = peers.RUNNERS.program("snakemake")
        write_jobs(self.trial.plan, self.trial.command, self.trial.folder)

    def start(self) -> None:
        # More cores than the machine may have, so that GPUs are the only limit.
        limits = ["--cores", str(2 * GPUS), "--resources", f"gpus={GPUS}", "--scheduler", SCHEDULER]
        env = environment(XDG_CACHE_HOME=self.trial.folder)
        self.spawn("snakemake", [self._snakemake, "-s", paths.SCRIPTS / "Snakefile", *limits], env)
