"""What the guard costs a job that prints a million lines, beside the same job writing to a file."""

import argparse
import json
import shlex
import statistics
from dataclasses import dataclass

from benchmarks import paths, product
from benchmarks.options import add_repeats
from benchmarks.processes import call, scratch
from benchmarks.report import Outcome, ratio, row, say, table

# It times itself both ways in one job, so that both share the machine with the same Airflow.
SCRIPT = """
import json, os, psutil, sys, time

def million(file):
    began = time.perf_counter()
    for step in range(1_000_000):
        print(f"step {step} loss 0.123456 lr 0.000100", file=file, flush=True)
    return time.perf_counter() - began

guard = next(each for each in psutil.Process().parents() if "sweepflow.guard" in each.cmdline())
rows = []
for _ in range(int(sys.argv[1])):
    with open("plain.log", "w") as plain:
        rows.append([million(plain), million(sys.stdout), guard.memory_info().rss / 1e6])
json.dump(rows, open("times.json", "w"))
"""


@dataclass(frozen=True)
class Row:
    to_file_seconds: float
    guarded_seconds: float
    guard_mb: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeats(parser, default=5)


def run(options: argparse.Namespace) -> Outcome:
    product.compile_bytecode()
    with scratch() as folder:
        (folder / "chatter.py").write_text(SCRIPT)
        command = shlex.join([str(paths.PYTHON), "chatter.py", str(options.repeats)])
        (folder / "chatter.json").write_text(json.dumps({"jobs": [{"id": "chatter", "command": command}]}))
        call([paths.SWEEPFLOW, "run", folder / "chatter.json"], product.isolated(folder))
        rows = [Row(*each) for each in json.loads((folder / "times.json").read_text())]
    plain = statistics.median(each.to_file_seconds for each in rows)
    guarded = statistics.median(each.guarded_seconds for each in rows)
    say(f"## A million lines, each flushed (median of {options.repeats})")
    table("to a file", "through the guard", "ratio", "the guard after the first million", "after the last")
    memory = (f"{each.guard_mb:.1f} MB" for each in (rows[0], rows[-1]))
    row(f"{plain:.2f} s", f"{guarded:.2f} s", ratio(guarded, plain), *memory)
    return Outcome(rows)
