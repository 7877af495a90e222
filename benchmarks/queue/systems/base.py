"""What the benchmark needs of a system."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack

from benchmarks.processes import Background, Command
from benchmarks.queue.trial import Trial


class System(ABC):
    """One system, set to run one trial. Whatever it starts is stopped when `cleanup` closes."""

    names_devices = False
    takes_shares = False
    forecast_hours: float | None = None

    def __init__(self, trial: Trial, cleanup: ExitStack) -> None:
        self.trial = trial
        self.cleanup = cleanup
        self._children: list[Background] = []

    @classmethod
    @abstractmethod
    def note(cls) -> str:
        """How it was set up, to be printed under the tables."""

    @abstractmethod
    def prepare(self) -> None:
        """Do all that can be done before the first job: install, write files, bring servers up."""

    @abstractmethod
    def start(self) -> None:
        """Set the plan going, without waiting for it."""

    def finished(self) -> bool:
        """Whether the plan has run. Raises if it has failed."""
        # A list, so that each child is asked and one that has died is noticed.
        ended = [child.finished() for child in self._children]
        return all(ended)

    def spawn(self, name: str, command: Command, env: Mapping[str, str]) -> None:
        child = Background(command, env, self.trial.folder / f"{name}.log")
        self.cleanup.callback(child.stop)
        self._children.append(child)
