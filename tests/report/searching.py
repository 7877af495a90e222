"""Job folders as a search leaves them."""

import json
import time

from sweepflow.search.trials import choose
from sweepflow.store.records import Attempt, Record
from tests.report.support import target

STEPS = 10
SEARCH = {"gpus": 1, "metrics": "metrics.jsonl", "goal": {"val_loss": "min"}, "early_stop": {"steps": STEPS}}


def play(study, curve_of, most=None, run="run-1", gpus=1):
    """Run the first jobs in turn, at ten steps an hour. One whose curve is short of `STEPS` is pruned."""
    plan, clocks = target(study).run_state().context.plan, [time.time() - 24 * 3600] * gpus
    for job in [each for each in plan.jobs if each.name in plan.searches][:most]:
        curve = curve_of(**job.axes, **choose(plan, study.store, job, study.record))
        gpu, cut = clocks.index(min(clocks)), len(curve) < STEPS
        start = clocks[gpu]
        clocks[gpu] += len(curve) * 360
        attempt = Attempt(
            *(1, f"token-{job.id}", run, "pruned" if cut else "done", start, job.fingerprint, clocks[gpu]),
            gpus=(gpu,),
            detail=f"at step {len(curve)}: {min(curve):.2f}; the best third goes on" if cut else "",
        )
        folder = study.store.folder(job.id)
        folder.save(Record(job.id, (attempt,)))
        rows = ({"step": step, "val_loss": loss, "accuracy": loss / 10} for step, loss in enumerate(curve, 1))
        (folder.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return study
