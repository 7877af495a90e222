"""The real queue with no Airflow: the scheduler's loop grants starts, and threads stand in for tasks.

Run as a program, it takes the experiment in a file to its end, as another home or user would.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweepflow.airflow.task import JobTask
from sweepflow.catalog.registry import choose, compile_source
from sweepflow.plan import Source
from sweepflow.resources.inventory import find_machine
from sweepflow.scheduler.loop import JobStarter, LiveRun, SchedulerLoop
from sweepflow.state.actions import enforce_stops
from sweepflow.state.opening import open_run
from sweepflow.state.run import RunContext
from sweepflow.store.grants import GrantStore, Heartbeat
from sweepflow.store.home import Home
from sweepflow.store.records import AIRFLOW_RETRIES
from tests.support.waiting import until


class Dispatcher:
    def __init__(self, home):
        self.home, self.said, self._lives, self._tasks = home, [], {}, {}
        self._loop, self._threads = SchedulerLoop(home, JobStarter(), admits=True), ThreadPoolExecutor(64)
        self._stopped, self._ended = threading.Event(), {}
        GrantStore(home).save_heartbeat(Heartbeat(admits=True, reads_requests=True))
        self._served = self._threads.submit(self._serve)

    def start(self, file, run_id="run-1"):
        ref = choose(self.home, compile_source(self.home, Source(str(file))))
        run = open_run(self.home, ref, run_id, {})
        self._ended.pop(ref.name, None)
        live = LiveRun(ref, RunContext.of(self.home, ref, run, find_machine(home=self.home)))
        self._lives = self._lives | {ref.name: live}

    def finish(self):
        """Waits until every job has ended."""

        def is_over():
            if self._served.done():
                self._served.result()
            return self._lives.keys() <= self._ended.keys() and all(
                t.done() for t in list(self._tasks.values())
            )

        until(is_over, lambda: "\n".join(self.said[-30:]), 300)

    def close(self):
        self._stopped.set()
        self._served.result()
        self._loop.decide_on([])
        GrantStore(self.home).stop_beating()

    def say(self, line):
        self.said.append(line)

    def secret(self, name, env):
        return env.get(name)

    def _serve(self):
        while not self._stopped.wait(0.1):
            GrantStore(self.home).beat()
            for (name, _), decision in self._loop.decide_on(list(self._lives.values())).items():
                enforce_stops(run_state := decision.run_state)
                for job in decision.placed.keys() - decision.running:
                    self._start(name, job, run_state.inputs.run)
                if all(state.ended for state in run_state.job_states.values()):
                    self._ended[name] = time.time()

    def _start(self, name, job, run):
        if (before := self._tasks.get((name, job))) and not before.done():
            return
        if before:
            before.result()
        self._tasks[name, job] = self._threads.submit(
            JobTask(self.home, name, job, run, AIRFLOW_RETRIES, self).run
        )


if __name__ == "__main__":
    dispatcher = Dispatcher(Home.current())
    dispatcher.start(Path(sys.argv[1]))
    dispatcher.finish()
    dispatcher.close()
