"""A home of its own, the real command line, and experiments whose jobs are probes."""

import json
import os
import subprocess
import sys
from collections import Counter, namedtuple
from pathlib import Path

import psutil
import yaml

from sweepflow.airflow.services.rest import Api
from sweepflow.airflow.services.settings import stored_settings
from sweepflow.catalog.registry import find_experiment
from sweepflow.cli.target import Target
from sweepflow.resources.leases import processes_of
from sweepflow.store.experiment import Experiment
from sweepflow.store.home import Home
from tests.support.waiting import until

REPO = Path(__file__).resolve().parents[2]
QUICKSTART = REPO / "include/experiments/quickstart.yaml"
TDPRM = REPO / "include/experiments/tdprm.yaml"
PROBE = f"exec bash {Path(__file__).with_name('probe.sh')}"
QUICK, WAIT = f"{PROBE} 0.3", f"{PROBE} wait"

Event = namedtuple("Event", "job kind time gpus pid node")


def guard_of(job):
    return next(each for each in job.parents() if "sweepflow.guard" in each.cmdline())


class Lab:
    def __init__(self, root, gpus="virtual:4", uid=None, **env):
        self.account = {"user": uid, "group": uid, "extra_groups": []} if uid else {}
        self.root, self.home, self.folder = root, Home(root / "home"), root / "experiments"
        self.folder.mkdir()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SWEEPFLOW_", "AIRFLOW"))}
        self.env = inherited | {
            "SWEEPFLOW_HOME": str(self.home.root),
            "SWEEPFLOW_GPUS": gpus,
            "SWEEPFLOW_EXPERIMENTS": str(self.folder),
            "SWEEPFLOW_LEASES": str(root / "leases"),
            # At its usual pace a busy scheduler takes a sixth of a core, and tests run several at once.
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
            **env,
        }

    def spawn(self, *arguments, env=None, **options):
        command = [sys.executable, "-m", "sweepflow", *map(str, arguments)]
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **self.account,
        } | options
        return subprocess.Popen(command, env=self.env | (env or {}), cwd=self.root, text=True, **options)

    def cli(self, *arguments, status=0, env=None):
        """Standard output and standard error, once the command has ended with this status."""
        process = self.spawn(*arguments, env=env)
        out, err = process.communicate()
        assert process.returncode == status, f"{arguments}: exit {process.returncode}\n{out}\n{err}"
        assert "Traceback (most recent" not in err, err
        return out + err

    def json(self, *arguments, status=0):
        process = self.spawn(*arguments, "--json")
        out, err = process.communicate()
        assert process.returncode == status, err
        return json.loads(out)

    def close(self):
        self.cli("down", "--stop-jobs")

    @property
    def api(self):
        return Api(stored_settings(self.home))

    def service(self, name):
        return psutil.Process(int((self.home.pids / f"{name}.pid").read_text()))

    def study(self, name, jobs=None, /, **top):
        study = Study(self, name)
        if jobs:
            study.write(jobs, **top)
        return study


class Study:
    def __init__(self, lab, name):
        self.lab, self.name, self.file = lab, name, lab.folder / f"{name}.yaml"
        self.probe = lab.root / "probes" / name
        self.probe.mkdir(parents=True, exist_ok=True)

    def write(self, jobs, **top):
        top = {"min_free_disk": "1MB", **top, "env": {"PROBE": str(self.probe), **top.get("env", {})}}
        jobs = {name: {"run": QUICK, **job} for name, job in jobs.items()}
        self.file.write_text(yaml.safe_dump(top | {"jobs": jobs}, sort_keys=False))

    def run(self, *options, **how):
        return self.lab.cli("run", self.file, *options, **how)

    def start(self, *options, **how):
        return self.run("--detach", *options, **how)

    def finish(self):
        """The state of Airflow's run, once it has ended."""
        until(lambda: not self.status().active, self.describe, 300)
        return self.lab.api.run_state(self.name, self.run_id)

    def let_end(self, *jobs):
        for name in [f"go-{job}" for job in jobs] or ["go"]:
            (self.probe / name).touch()

    def make_fail(self, job, fails=True):
        (self.probe / f"fail-{job}").touch() if fails else (self.probe / f"fail-{job}").unlink()

    def events(self, kind=None, job=None):
        file = self.probe / "events"
        rows = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
        events = [
            Event(j, k, float(t), [int(g) for g in d.split(",") if g != "-"], int(p), n)
            for j, k, t, d, p, n in rows
        ]
        return [event for event in events if kind in (None, event.kind) and job in (None, event.job)]

    def starts(self):
        return Counter(event.job for event in self.events("start"))

    def started(self, job, times=1):
        """That start's event."""
        until(lambda: self.starts()[job] >= times, lambda: f"start {times} of {job}: {self.describe()}")
        return self.events("start", job)[times - 1]

    def ended(self, job):
        return self.events("end", job)[-1]

    @property
    def store(self):
        return Experiment(self.lab.home, self.name)

    @property
    def run_id(self):
        return self.store.latest_run().id

    def record(self, job):
        return self.store.folder(job).record()

    def status(self):
        return Target.of(self.lab.home, find_experiment(self.lab.home, self.name)).status()

    def job(self, job):
        return next((each for each in self.status().jobs if each.id == job), None)

    def states(self):
        return {job.id: job.state for job in self.status().jobs}

    def reaches(self, job, state, reason=""):
        def there():
            found = self.job(job)
            return found if found and found.state == state and reason in found.reason else None

        return until(there, lambda: f"{job} to be {state} ({reason}): {self.describe()}")

    def describe(self):
        return "\n".join(f"{job.id} {job.state} {job.reason}" for job in self.status().jobs)

    def tasks(self):
        found = self.lab.api.call("GET", f"dags/{self.name}/dagRuns/{self.run_id}/taskInstances?limit=100")
        return {task["task_id"]: task for task in found["task_instances"]}

    def task_log(self, job):
        logs = (self.lab.home.airflow / "logs" / f"dag_id={self.name}").glob(
            f"*{self.run_id}/task_id={job}/*.log"
        )
        return "".join(log.read_text() for log in sorted(logs))

    def clear(self, *jobs):
        self.lab.api.clear(self.name, self.run_id, jobs)

    def mark(self, job, state):
        path = f"dags/{self.name}/dagRuns/{self.run_id}/taskInstances/{job}"
        self.lab.api.call("PATCH", path, {"new_state": state})

    def assert_sound(self):
        """No GPU shared, no job twice at once, no orphan, no false success, and no finished work repeated."""
        assert self.events("shared") == self.events("twice") == []
        for job in self.store.recorded_jobs():
            record = self.record(job)
            assert not any(processes_of(attempt.token) for attempt in record.attempts)
            assert len(self.events("end", job)) == (record.last.outcome == "done"), (
                job,
                self.events(job=job),
            )
