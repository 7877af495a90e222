"""A search whose records and logs are written by the test, so that no job has to run."""

import time
from dataclasses import replace

from sweepflow.catalog.registry import choose, compile_source
from sweepflow.plan import Source
from sweepflow.store.records import Attempt

TUNE = {
    "gpus": 1,
    "metrics": {"log": r"epoch (?P<step>\d+) val (?P<loss>\S+)"},
    "goal": {"loss": "min"},
    "early_stop": {"steps": 20},
}


class Sweep:
    def __init__(self, lab, matrix, others=None, name="sweep", **tune):
        self.lab, self.study = lab, lab.study(name)
        self.write(matrix, others, **tune)

    def write(self, matrix, others=None, **tune):
        self.study.write({"tune": {"matrix": matrix, **TUNE, **tune}, **(others or {})})
        compiled = compile_source(self.lab.home, Source(str(self.study.file)))
        choose(self.lab.home, compiled)
        self.plan = compiled.plan

    @property
    def sources(self):
        """What most functions of a search take."""
        return self.plan, self.study.store, self.study.record

    def ran(self, job, values, outcome="done", hours=1.0, **fields):
        """Add an attempt that printed these values, one for each epoch."""
        folder, now = self.study.store.folder(job), time.time()
        record = folder.record()
        number = len(record.attempts) + 1
        attempt = Attempt(
            number,
            f"{job}-{number}",
            "run-1",
            outcome,
            now - hours * 3600,
            self.plan.by_id[job].fingerprint,
            ended=None if outcome == "running" else now,
            gpus=(0,),
        )
        folder.log(number).parent.mkdir(parents=True, exist_ok=True)
        folder.log(number).write_text("".join(f"epoch {n} val {x}\n" for n, x in enumerate(values, 1)))
        folder.save_attempt(record, replace(attempt, **fields))
