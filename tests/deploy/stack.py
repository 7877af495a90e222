"""docker-compose.yaml with no Docker: the commands and environments that it declares, as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.lab import REPO
from tests.support.servers import free_port, needs, postgres_server

AS_OWNER = REPO / "plugins/sweepflow/deploy/as-owner.sh"
NO_GPU = ("-f", REPO / "docker-compose.cpu.yaml")
WORKERS = ("--profile", "workers")
_HOSTS = re.compile(r"^(postgres|redis|api-server|0\.0\.0\.0)(?=:\d+$|$)")


def _compose():
    """`config` only reads files, so neither form needs an engine."""
    docker = not shutil.which("docker-compose") and shutil.which("docker")
    if docker and subprocess.run([docker, "compose", "version"], capture_output=True).returncode == 0:
        return [docker, "compose"]
    return [needs("docker-compose")]


def config(project, *options, **variables):
    files = ("-f", REPO / "docker-compose.yaml", "--env-file", os.devnull)
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "PWD": str(project), **variables}
    command = [*_compose(), *files, *options, "config", "--format", "json"]
    done = subprocess.run(command, env=env, cwd=project, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def image(folder, venv=sys.prefix):
    """The environment that the Dockerfile leaves."""
    folder.mkdir()
    for name in ("sweepflow", "airflow"):
        (folder / name).symlink_to(AS_OWNER)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "SWEEPFLOW_VENV": str(venv)}


class Stack:
    """Host names become loopback, ports free ones, and the volume of secrets a folder."""

    def __init__(self, root, *options, **variables):
        self.root, self.secrets, self.processes = root, root / "secrets", {}
        ports = {f"SWEEPFLOW_{name}PORT": str(free_port()) for name in ("", "POSTGRES_", "REDIS_")}
        self.services = config(root, *options, SWEEPFLOW_LEASES=str(root / "leases"), **ports, **variables)
        self._image = image(root / "image")
        self.secrets.mkdir()

    def spawn(self, name, command=None, **options):
        service = self.services[name]
        declared = [*(service.get("entrypoint") or ()), *service["command"]]
        env = {key: self._mapped(value) for key, value in service.get("environment", {}).items()}
        if "AIRFLOW__API__HOST" in env:
            env["AIRFLOW__API__HOST"] = _HOSTS.sub("127.0.0.1", env["AIRFLOW__API__HOST"])
        env |= {key: _HOSTS.sub("127.0.0.1", env[key]) for key in ("POSTGRES", "REDIS") if key in env}
        return subprocess.Popen(
            command or [self._mapped(word) for word in declared],
            env=self._image | env,
            cwd=service.get("working_dir", self.root),
            stdin=subprocess.DEVNULL,
            text=True,
            **options,
        )

    def run(self, name, *command, status=0):
        """The service's own command to its end, or another as by `docker compose exec`."""
        process = self.spawn(name, command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = process.communicate()[0]
        assert process.returncode == status, said
        return said

    def start(self, *names):
        for name in names:
            with (self.root / f"{name}.log").open("a") as log:
                self.processes[name] = self.spawn(name, stdout=log, stderr=log)

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        return process.wait()

    @contextmanager
    def up(self):
        """In the order of `depends_on`. A real server, set up as declared, stands for Postgres's image."""
        self.run("secrets")
        declared = self.services["postgres"]["environment"]
        password = Path(self._mapped(declared["POSTGRES_PASSWORD_FILE"])).read_text()
        with postgres_server(int(declared["PGPORT"]), declared["POSTGRES_USER"], password):
            try:
                self.initialised = self.run("init")
                self.start("api-server", "dag-processor", "scheduler")
                yield self
            finally:
                for name in reversed(list(self.processes)):
                    self.stop(name)

    def _mapped(self, text):
        """`config` prints a file that Compose could read again, so there a dollar sign is still doubled."""
        return re.sub(r"(?<![\w/])/secrets\b", str(self.secrets), text.replace("$$", "$"))
