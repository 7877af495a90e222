"""HyperQueue, through its Python package."""

from benchmarks import paths, peers
from benchmarks.handoff import write_jobs
from benchmarks.plan import GPUS
from benchmarks.processes import environment
from benchmarks.queue.systems.base import System

# Its server listens on every interface, so it gets a network of its own that has only loopback.
PRIVATE_NETWORK = ("unshare", "--map-root-user", "--net", "--uts")


class HyperQueue(System):
    takes_shares = True

    @classmethod
    def note(cls) -> str:
        return (
            f"HyperQueue {peers.RUNNERS.version('hyperqueue')} with priorities and one worker, whose cores "
            "stand for GPUs since its Python package offers no other resource. It keeps no reservation. "
            "With shares it gets no priorities, which make its server panic."
        )

    def prepare(self) -> None:
        self._python = peers.RUNNERS.program("python")
        write_jobs(self.trial.plan, self.trial.command, self.trial.folder)

    def start(self) -> None:
        script = paths.SCRIPTS / "hyperqueue_run.py"
        env = environment(RUST_BACKTRACE="0")
        self.spawn("hyperqueue", [*PRIVATE_NETWORK, self._python, script, str(GPUS)], env)
