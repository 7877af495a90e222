"""One plan on one system: the sleeps that stand for its jobs, and the stamps that they leave."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from benchmarks.plan import Job, Plan


@dataclass(frozen=True)
class Span:
    """A job's run by its own account, in seconds since the epoch."""

    start: float
    end: float
    # Empty where the system names none.
    devices: tuple[str, ...]


@dataclass(frozen=True)
class Trial:
    plan: Plan
    seconds_per_hour: float
    folder: Path

    @property
    def stamps(self) -> Path:
        return self.folder / "stamps"

    def seconds(self, job: Job) -> float:
        return job.hours * self.seconds_per_hour

    def command(self, job: Job) -> str:
        """The stamps are bash built-ins that append, so they cost no process and a second run shows."""
        stamps = shlex.quote(str(self.stamps))
        start = f'echo {shlex.quote(job.id)} start "$EPOCHREALTIME" "${{CUDA_VISIBLE_DEVICES-}}" >> {stamps}'
        end = f'echo {shlex.quote(job.id)} end "$EPOCHREALTIME" >> {stamps}'
        if job.estimate is None:
            return f"{start}; sleep {self.seconds(job):.3f}; {end}"
        # A job whose estimate is off says when a quarter is done, as the Hugging Face Trainer would.
        state = shlex.quote(json.dumps({"global_step": 1, "max_steps": 4, "log_history": []}))
        report = f'echo {state} > "${{SWEEPFLOW_JOB_DIR:-{self.folder}}}/trainer_state.json"'
        quarter = self.seconds(job) / 4
        return f"{start}; sleep {quarter:.3f}; {report}; sleep {3 * quarter:.3f}; {end}"

    def _lines(self) -> dict[str, list[list[str]]]:
        """For each job, the words of each line that it wrote after its id."""
        lines: dict[str, list[list[str]]] = {job.id: [] for job in self.plan.jobs}
        for line in self.stamps.read_text().splitlines() if self.stamps.exists() else []:
            job_id, *words = line.split()
            lines[job_id].append(words)
        return lines

    def spans(self) -> dict[str, Span]:
        """The jobs that started once and ended once."""
        return {
            job_id: _span(*lines)
            for job_id, lines in self._lines().items()
            if [words[0] for words in lines] == ["start", "end"]
        }


def _span(start: list[str], end: list[str]) -> Span:
    devices = tuple(start[2].split(",")) if start[2:] else ()
    # Bash writes the locale's decimal sign.
    return Span(float(start[1].replace(",", ".")), float(end[1].replace(",", ".")), devices)
