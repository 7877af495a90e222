"""A small search whose trials print a loss, and a job that follows the best of them."""

# A trial that is poor never ends by itself, so a test that passes has seen it pruned.
TRIAL = """\
for epoch in 1 2 3; do echo "epoch $epoch val ${{ loss }}"; done
[ ${{ loss }} != nan ] && [ ${{ loss }} -lt 9 ] || sleep 600
while [ -e "$PROBE/slow" ]; do sleep 0.2; done
for epoch in 4 5 6 7 8 9; do echo "epoch $epoch val ${{ loss }}"; done
"""


def searching(**more):
    tune = {
        "matrix": {"loss": [1, 2, 9, "nan"]},
        "run": TRIAL,
        "metrics": {"log": r"epoch (?P<step>\d+) val (?P<val_loss>\S+)"},
        "goal": {"val_loss": "min"},
        "early_stop": {"steps": 9},
        "gpus": 1,
        **more,
    }
    final = {"needs": "tune", "run": "echo ${{ needs.tune.best.axes.loss }} > ${{ job.dir }}/chosen"}
    return {"tune": tune, "final": final}


def assert_found_the_best(study):
    states = study.states()
    assert [states[f"tune-{loss}"] for loss in (1, 2, 9, "nan")] == ["done", "done", "pruned", "pruned"]
    assert (study.store.folder("final").path / "chosen").read_text() == "1\n"
