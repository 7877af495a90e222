"""Real servers of our own, which nothing outside this machine can reach."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.waiting import until


def needs(program):
    """In CI everything is installed, so there a missing program is a failure."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None and os.environ.get("CI"):
        pytest.fail(f"{program} is not installed")
    return path or pytest.skip(f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, **options):
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def postgres_server(port=None, user="airflow", password=None):
    """Its URL. With no port it is reached only through a socket in its folder."""
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    programs = packaged[-1] if packaged else Path(needs("initdb")).resolve().parent
    folder = Path(tempfile.mkdtemp(prefix="sweepflow-pg-"))
    as_owner = {"user": "nobody", "cwd": folder} if os.geteuid() == 0 else {}
    if as_owner:
        shutil.chown(folder, "nobody")

    def call(program, *arguments):
        subprocess.run([programs / program, "-D", folder / "data", *arguments], check=True, **as_owner)

    (folder / "password").write_text(password or "")
    login = ("-A", "scram-sha-256", "--pwfile", folder / "password") if password else ("-A", "trust")
    call("initdb", "-U", user, *login, "-E", "UTF8", "--no-sync")
    listen = f"-p {port} -c listen_addresses=127.0.0.1" if port else "-c listen_addresses="
    call("pg_ctl", "start", "-w", "-l", folder / "log", "-o", f"-k {folder} {listen} -c fsync=off")
    who = f"{user}:{password}" if password else user
    try:
        yield f"postgresql+psycopg2://{who}@" + (
            f"127.0.0.1:{port}/postgres" if port else f"/postgres?host={folder}"
        )
    finally:
        call("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(folder)


@contextmanager
def redis_server():
    """Its URL."""
    port = free_port()
    command = [needs("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with running(command, stdout=subprocess.DEVNULL):
        until(lambda: answers(port), "Redis")
        yield f"redis://127.0.0.1:{port}/0"
