# yaml-language-server: $schema=../experiment.schema.json
description: >-
  Tune a neural network on handwritten digits. TPE chooses each trial's values, poor trials are stopped early,
  and the winner is trained again on all the training images and tested.
cpu_fallback: true

params:
  trials: 16        # Raise it and run again to continue the search.
  epochs: 30

report: {goals: {val_loss: min, test_accuracy: max}}

env:
  OMP_NUM_THREADS: 1

defaults:
  cwd: ../scripts
  gpus: 1
  estimate: 20s
  retries: 1

jobs:
  prepare:
    gpus: 0
    run: '"$SWEEPFLOW_PYTHON" digits_prepare.py --out ${{ job.dir }}'
    outputs: [digits.npz]

  tune:
    matrix:
      sample:
        count: ${{ params.trials }}
        method: tpe
        axes:
          lr: {log_uniform: [1e-5, 1e-1]}
          decay: {log_uniform: [1e-5, 1]}
      seed: [1, 2]
    needs: [prepare]
    run: '"$SWEEPFLOW_PYTHON" digits_tune.py'
    args:
      data: ${{ needs.prepare.dir }}/digits.npz
      lr: ${{ lr }}
      decay: ${{ decay }}
      seed: ${{ seed }}
      epochs: ${{ params.epochs }}
      out: ${{ job.dir }}
      resume: ${{ job.resume or none }}
    outputs: [model.pkl]
    metrics: {log: 'epoch (?P<step>\d+) val (?P<val_loss>\S+)'}
    early_stop: {steps: "${{ params.epochs }}"}

  final:
    matrix: {seed: [3, 4, 5]}
    needs: [prepare, tune]
    run: '"$SWEEPFLOW_PYTHON" digits_tune.py --final'
    args:
      data: ${{ needs.prepare.dir }}/digits.npz
      lr: ${{ needs.tune.best.axes.lr }}
      decay: ${{ needs.tune.best.axes.decay }}
      seed: ${{ seed }}
      epochs: ${{ params.epochs }}
      out: ${{ job.dir }}
      resume: ${{ job.resume or none }}
    outputs: [model.pkl, metrics.json]
