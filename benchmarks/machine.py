"""The line that says what the figures were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil


def describe() -> str:
    cores = len(os.sched_getaffinity(0))
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{cores} cores of {_processor()}, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, Airflow {version('apache-airflow')}; "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )


def _processor() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()
