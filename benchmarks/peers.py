"""The peers' pinned environments, installed on first use."""

import fcntl
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.paths import BENCHMARKS, PYTHON, ROOT, UV
from benchmarks.processes import call
from benchmarks.report import progress

HOME = BENCHMARKS / ".peers"


@dataclass(frozen=True)
class Peer:
    name: str
    packages: tuple[str, ...]
    pins: Path

    def program(self, name: str) -> Path:
        HOME.mkdir(exist_ok=True)
        folder = HOME / self.name
        wanted = hashlib.sha256(f"{PYTHON}{self.packages}{self.pins.read_text()}".encode()).hexdigest()
        marker = folder / ".installed"
        with (HOME / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists() or marker.read_text() != wanted:
                self._install(folder)
                marker.write_text(wanted)
        return folder / "bin" / name

    def version(self, package: str) -> str:
        pins = "\n".join([*self.packages, self.pins.read_text()])
        return str(re.findall(rf"^{package}==(\S+)", pins, re.MULTILINE)[0])

    def _install(self, folder: Path) -> None:
        progress(f"installing {' and '.join(self.packages)}")
        call([UV, "venv", "--clear", "--python", PYTHON, folder], os.environ)
        install = ["pip", "install", "--compile-bytecode", "--python", str(folder / "bin" / "python")]
        call([UV, *install, "--constraint", self.pins, *self.packages], os.environ)


RUNNERS = Peer("runners", ("snakemake", "hyperqueue"), BENCHMARKS / "requirements.txt")
# The product's own Airflow, twice more: sweepflow and dag-factory each register a plugin, which would
# be loaded into a plain Airflow that shared an environment with them.
AIRFLOW = Peer("airflow", ("apache-airflow",), ROOT / "requirements.txt")
DAG_FACTORY = Peer("dag-factory", ("dag-factory==1.1.0",), ROOT / "requirements.txt")
