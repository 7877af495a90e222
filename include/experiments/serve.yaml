# yaml-language-server: $schema=../experiment.schema.json
# Needs the finetune extra: `make demo-serve` installs it and runs this.
description: >-
  Serve a small language model over HTTP, and ask it three kinds of question in two wordings. The model is
  loaded once for all six evaluations, and its server stops when the last of them has ended.
cpu_fallback: true

params:
  models: [google/flan-t5-small]
  questions: 12     # of each kind

report: {goals: {accuracy: max}}
defaults: {cwd: ../scripts, estimate: 20s}

jobs:
  server:
    matrix: {model: "${{ params.models }}"}
    gpus: 1
    retries: 1
    run: '"$SWEEPFLOW_PYTHON" serve_model.py'
    args: {model: "${{ model }}", port: "${{ job.port }}"}
    service:
      ready: curl -sf --noproxy '*' http://127.0.0.1:${{ job.port }}/health
      timeout: 10m      # the first start downloads the model

  score:
    matrix:
      model: ${{ params.models }}
      task: [sentiment, reading, sums]
      wording: [bare, instructed]
    uses: server
    run: '"$SWEEPFLOW_PYTHON" serve_score.py'
    args:
      url: http://${{ uses.server.host }}:${{ uses.server.port }}/v1/completions
      model: ${{ model }}
      task: ${{ task }}
      wording: ${{ wording }}
      questions: ${{ params.questions }}
      out: ${{ job.dir }}
    outputs: [answers.json, metrics.json]
