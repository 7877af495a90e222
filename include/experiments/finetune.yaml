# yaml-language-server: $schema=../experiment.schema.json
# Needs the finetune extra: `make demo-finetune` installs it and runs this.
description: >-
  Fine-tune a small encoder to route support tickets, a tenth of which carry a wrong label. Then find those
  tickets by their influence on themselves: gradients at each checkpoint, weighted by its learning rate.
cpu_fallback: true

params:
  model: sentence-transformers/all-MiniLM-L6-v2
  methods: [lora, top_layer]
  seeds: [1, 2]
  tickets: 400
  epochs: 4
  checkpoints: [1, 3]     # the epochs, from 0, whose gradients are taken
  batch: 16

vars:
  lr: {lora: 6e-3, top_layer: 1e-3}
  warmup: 0.1

variants:
  small:
    params: {methods: [lora], seeds: [1], tickets: 160, epochs: 3, checkpoints: [0, 2]}

report: {goals: {accuracy: max, wrong_labels_found: max}}
env: {OMP_NUM_THREADS: 1, TOKENIZERS_PARALLELISM: false}
defaults: {cwd: ../scripts, estimate: 30s}

x-runs: &runs
  method: ${{ params.methods }}
  seed: ${{ params.seeds }}

jobs:
  data:
    run: '"$SWEEPFLOW_PYTHON" finetune_data.py'
    args: {tickets: "${{ params.tickets }}", wrong: 0.1, out: "${{ job.dir }}"}
    outputs: [train.json, test.json]

  train:
    matrix: *runs
    needs: data
    gpus: 1
    retries: 1
    let:
      batch: ${{ split_batch(params.batch, 16, job.gpus, halvings=job.oom_count) }}
    run: '"$SWEEPFLOW_PYTHON" finetune_train.py ${{ job.config }}'
    config:
      base: ../scripts/finetune_base.yaml
      set:
        - model: ${{ params.model }}
          data: ${{ needs.data.dir }}
          output_dir: ${{ job.dir }}
          seed: ${{ seed }}
          learning_rate: ${{ vars.lr[method] }}
          warmup_steps: ${{ vars.warmup }}    # below 1, the Trainer takes it for a fraction
          num_train_epochs: ${{ params.epochs }}
          per_device_train_batch_size: ${{ batch.per_device }}
          gradient_accumulation_steps: ${{ batch.accumulation }}
          resume_from_checkpoint: ${{ job.resume or none }}
        - if: method == 'lora'
          lora_rank: 8
          lora_modules: [query, value]
    outputs:
      - {trainer_state: .}
      - {glob: eval_results/*/metrics.json, at_least: "${{ params.epochs }}"}

  features:
    matrix: {<<: *runs, epoch: "${{ params.checkpoints }}"}
    needs: [data, train]
    gpus: 1
    run: '"$SWEEPFLOW_PYTHON" finetune_features.py'
    args:
      run: ${{ needs.train.dir }}
      epoch: ${{ epoch }}
      data: ${{ needs.data.dir }}
      out: ${{ job.dir }}
    outputs: gradients.npy

  combine:
    matrix: *runs
    needs: [data, train, features]
    run: '"$SWEEPFLOW_PYTHON" finetune_combine.py'
    args:
      features: ${{ needs.features.dirs }}
      weights: ${{ checkpoint_lr_weights(params.checkpoints, vars.lr[method], params.epochs, vars.warmup).values() }}
      run: ${{ needs.train.dir }}
      data: ${{ needs.data.dir }}
      out: ${{ job.dir }}
    outputs: [influence.json, metrics.json]

  summary:
    after: combine
    run: '"$SWEEPFLOW_PYTHON" finetune_summary.py --out ${{ job.dir }} ${{ needs.combine.jobs | tojson }}'
    outputs: summary.txt
