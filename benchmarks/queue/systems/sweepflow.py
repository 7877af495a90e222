"""sweepflow, through its command line."""

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks import paths, product
from benchmarks.errors import BenchmarkError
from benchmarks.plan import GPUS
from benchmarks.processes import call
from benchmarks.queue.systems.base import System
from benchmarks.report import progress


class Sweepflow(System):
    names_devices = True
    takes_shares = True
    options: tuple[str, ...] = ()

    @classmethod
    def note(cls) -> str:
        return f"`sweepflow {' '.join(('run', *cls.options))}` with its defaults, on {GPUS} virtual GPUs."

    def prepare(self) -> None:
        product.compile_bytecode()
        self._env = product.isolated(self.trial.folder)
        self.forecast_hours = self._forecast()
        self.cleanup.callback(self._down)
        call([paths.SWEEPFLOW, "up"], self._env)

    def start(self) -> None:
        # The estimates are in the sleeps' own time, since the queue plans by the clock.
        file = self._write_plan("plan.json", scale=self.trial.seconds_per_hour / 3600)
        self.spawn("run", [paths.SWEEPFLOW, "run", file, *self.options], self._env)

    def _forecast(self) -> float:
        file = self._write_plan("forecast.json", scale=1)
        output = call(
            [paths.SWEEPFLOW, "simulate", file, "--gpus", str(GPUS), *self.options, "--json"], self._env
        )
        try:
            return float(json.loads(output)["makespan_hours"])
        except (ValueError, KeyError, TypeError) as error:
            raise BenchmarkError(f"`sweepflow simulate` gave no makespan: {error!r}") from error

    def _write_plan(self, name: str, scale: float) -> Path:
        jobs = [
            {
                "id": job.id,
                "gpus": job.load,
                "priority": job.priority,
                "est_hours": (job.estimate or job.hours) * scale,
                "deps": job.deps,
                "command": self.trial.command(job),
            }
            for job in self.trial.plan.jobs
        ]
        reservations = [asdict(reservation) for reservation in self.trial.plan.reservations]
        file = self.trial.folder / name
        file.write_text(json.dumps({"name": "bench", "jobs": jobs, "reservations": reservations}))
        return file

    def _down(self) -> None:
        try:
            call([paths.SWEEPFLOW, "down"], self._env)
        except BenchmarkError as error:
            progress(f"sweepflow's services may still be running: {error}")


class PackedSweepflow(Sweepflow):
    options = ("--order", "packed")
