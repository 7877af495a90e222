# yaml-language-server: $schema=sweepflow.schema.json
description: Fit a line, over learning rates and seeds.
cpu_fallback: true    # Runs on virtual GPUs where there is no real one. Remove it once your script needs one.

params:
  epochs: 20    # `--set epochs=50` changes it for a run.

jobs:
  train:
    matrix:
      lr: [0.01, 0.1]
      seed: [1, 2]
    gpus: 1
    estimate: 5s
    cwd: ../scripts
    # The Python of the shell that says `sweepflow run`.
    run: python3 train.py
    args:
      lr: ${{ lr }}
      seed: ${{ seed }}
      epochs: ${{ params.epochs }}
      out: ${{ job.dir }}
    outputs: [metrics.json]
