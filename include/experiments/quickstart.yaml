# yaml-language-server: $schema=../experiment.schema.json
description: Two neural networks learn to read handwritten digits, over learning rates and seeds.
cpu_fallback: true    # The scripts train on the CPU, so this runs on virtual GPUs where there is no real one.

params:
  epochs: 20

vars:
  models:
    small: {layers: [32], gpus: 1}
    large: {layers: [128, 64], gpus: 2}

env:
  OMP_NUM_THREADS: 1

defaults:
  cwd: ../scripts
  estimate: 10s
  retries: 1

jobs:
  prepare:
    # $SWEEPFLOW_PYTHON is the Python that sweepflow is installed in. Your own jobs can say `python`.
    run: '"$SWEEPFLOW_PYTHON" digits_prepare.py --out ${{ job.dir }}'
    outputs: [digits.npz]

  train:
    matrix:
      model: [small, large]
      lr: [1e-2, 1e-3]
      seed: [1, 2, 3]
    needs: [prepare]
    gpus: ${{ vars.models[model].gpus }}
    run: '"$SWEEPFLOW_PYTHON" digits_train.py'
    args:
      data: ${{ needs.prepare.dir }}/digits.npz
      layers: ${{ vars.models[model].layers }}
      lr: ${{ lr }}
      seed: ${{ seed }}
      epochs: ${{ params.epochs }}
      out: ${{ job.dir }}
      resume: ${{ job.resume or none }}
    outputs: [model.pkl, metrics.json]

  summary:
    after: [train]    # Whatever became of them.
    run: '"$SWEEPFLOW_PYTHON" digits_summary.py --out ${{ job.dir }} ${{ needs.train.dirs }}'
    outputs: [summary.txt]
