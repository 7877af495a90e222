"""The packing search as a program: a question on standard input, priorities on standard output."""

import json
import os
import sys
from dataclasses import dataclass

from sweepflow.codec import decode
from sweepflow.schedule import Queue, pack


@dataclass(frozen=True)
class Question:
    queue: Queue
    now: float
    experiments: tuple[str, ...]


if __name__ == "__main__":
    os.nice(10)
    question = decode(Question, json.load(sys.stdin))
    json.dump(pack(question.queue, question.now, experiments=question.experiments), sys.stdout)
