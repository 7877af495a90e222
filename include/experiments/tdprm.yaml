# yaml-language-server: $schema=../experiment.schema.json
# tdprm: process rewards for GRPO, compared over a campaign that fills a node of 8 x 80 GB GPUs.
# The code that it calls is not ours and is not here: use this file with `simulate` and `run --rehearse`.
# The flags of rl.train and eval.run are plausible guesses; every other command is the study's real one.
description: GRPO with process rewards, over two backbones, two domains and ten arms

params:
  rounds: 200
  extra_seeds: 0          # seeds 2, 3, ... for the first cell
  llama_arms: &arms [grpo, s_hc, s_gae, s_gaed, prm800k, qwenprm, versaprm, j_hc, j_gae, j_gaed]
  jev_gpus: [7]           # [] for no reservation
  waves: []               # the second generation: [{backbone, domain, arms: [...]}, ...]
  release: []             # job ids that wait for pilot_v2_check; counts only with waves
  pilot_arms: [grpo_v2, s_gae_v2, vp_gae_v2, j_gae_v2, prm800k_v2]
  pilot_llama_arm: s_gae_v2
  llama_after_domains: [proverqa]

vars:
  backbones: [qwen1.5b, llama3b]
  domains: [math, proverqa]
  arms: *arms
  seed: 1
  smoke: false
  size:                   # GPUs to train, then hours
    qwen1.5b: {gpus: 1, train: 6.0, test: 0.3, sample: 0.35, fit: 0.3, eval: 0.25, pilot: 0.6}
    llama3b: {gpus: 2, train: 7.8, test: 0.4, sample: 0.6, fit: 0.45, eval: 0.4, pilot: 1.0}
  cost: {grpo: 1.0, s_hc: 1.08, s_gae: 1.08, s_gaed: 1.08, prm800k: 1.25, qwenprm: 1.25,
         versaprm: 1.3, j_hc: 1.25, j_gae: 1.25, j_gaed: 1.25}

defaults:
  cwd: $TDPRM_REPO
  hold: ${{ waves != [] and job.id in params.release }}
  id: ${{ ([job.name] + axes.values() | list) | join('_') }}
  let:
    size: ${{ vars.size[backbone] }}
    cell: ${{ backbone }}_${{ domain }}
    c: ${{ 2 * index.backbone + index.domain }}
    home: ${{ env.TDPRM_HOME }}
    rounds: ${{ min(params.rounds, 10) if vars.smoke else params.rounds }}
    factor: ${{ vars.cost.get(arm.replace('_v2', '').replace('_nogate', ''), 1.08) }}
    train_hours: ${{ size.train * factor * rounds / 200 + size.test }}
    rollouts: ${{ home }}/rollouts/${{ cell }}.jsonl.gz
    prompts: ${{ home }}/data/train/${{ domain }}_${{ backbone }}.parquet
    states: ${{ home }}/states/${{ cell }}
    spectral: ["${{ states }}/spectral_k7.npz", "${{ states }}/spectral_warm.npz"]
    jev_states: ${{ home }}/states/${{ domain }}_openjev_states.json
    jev_calib: ["${{ states }}/jevk5_calibration.json", "${{ states }}/jev_warm.npz"]

reservations: {openjev: {gpus: "${{ params.jev_gpus }}"}}

x-per-cell: &per_cell
  matrix: {backbone: "${{ vars.backbones }}", domain: "${{ vars.domains }}"}
  args: {backbone: "${{ backbone }}", domain: "${{ domain }}"}
  gpus: 1

x-training: &training
  id: train_${{ backbone }}-${{ domain }}-${{ arm }}-${{ seed }}
  run: python -m tdprm.rl.train --backbone ${{ backbone }} --domain ${{ domain }} --arm ${{ arm }} --seed ${{ seed }}
  args: {rounds: "${{ rounds }}"}
  gpus: ${{ size.gpus }}
  estimate: ${{ train_hours }}
  after: ${{ qwen_runs if backbone == 'llama3b' and qwen_first }}

jobs:
  prep_data: {run: python -m tdprm.data.prepare, estimate: 0.3}
  download_models: {run: bash tdprm/scripts/download_models.sh, estimate: 0.6}
  sample:
    <<: *per_cell
    run: python -m tdprm.sampling.base_rollouts
    needs: [prep_data, download_models]
    priority: ${{ 1 + 0.1 * c }}
    estimate: ${{ size.sample }}
    outputs: ["${{ rollouts }}", "${{ prompts }}"]
  fit_spectral:
    <<: *per_cell
    run: python -m tdprm.states.fit spectral
    needs: sample
    priority: ${{ 2 + 0.1 * c }}
    estimate: ${{ size.fit }}
    outputs: ${{ spectral }}
  eval_base:
    matrix: {backbone: "${{ vars.backbones }}"}
    run: python -m tdprm.eval.run --backbone ${{ backbone }} --name ${{ backbone }}-base/step_0
    needs: [prep_data, download_models]
    gpus: 1
    priority: 6
    estimate: ${{ size.eval }}
  openjev_states:
    matrix: {domain: "${{ vars.domains }}"}
    run: python -m tdprm.states.openjev build --domain ${{ domain }}
    needs: sample
    reservation: openjev
    gpus: 1
    priority: ${{ 3 + index.domain }}
    estimate: 1.5
    outputs: ${{ jev_states }}
  openjev_label:
    <<: *per_cell
    run: python -m tdprm.states.openjev label
    needs: openjev_states
    reservation: openjev
    priority: ${{ 3.1 + index.domain }}
    estimate: 0.4
  jevk5_calib:
    <<: *per_cell
    run: python -m tdprm.states.openjev calibrate
    needs: openjev_label
    reservation: openjev
    priority: ${{ 3.2 + index.domain }}
    estimate: 0.35
    outputs: ${{ jev_calib }}
  train:
    <<: *training
    matrix:
      backbone: ${{ vars.backbones }}
      domain: ${{ vars.domains }}
      arm: ${{ params.llama_arms if backbone == 'llama3b' else vars.arms }}
      seed: ${{ [vars.seed] + (range(2, 2 + params.extra_seeds) if c == 0 and not vars.smoke else []) }}
    needs:
      - sample
      - {job: fit_spectral, if: "arm.startswith('s_')"}
      - {job: jevk5_calib, if: "arm.startswith('j_')"}
    priority: ${{ 10 + 10 * c + 0.1 * index.arm + (50 if seed > 1 else 0) }}
    first_look: ${{ min(1, 100 / max(rounds, 1)) if c == 0 and seed == 1 }}

  # The second generation exists when `waves` is not empty. It waits for the first one's files, not for
  # its jobs, and can be added while that is running.
  retest:
    <<: *per_cell
    if: >-
      waves and (domain == 'math' and (backbone == 'qwen1.5b' or params.pilot_llama_arm)
                 or waves | selectattr('backbone', '==', backbone) | selectattr('domain', '==', domain) | list)
    run: python -m tdprm.sampling.base_rollouts --retest-only
    wait_for: ${{ rollouts }}
    gpus: 0
    priority: 0.5
    estimate: 0.05
  pilot:
    <<: *training
    if: waves
    matrix:
      - {backbone: qwen1.5b, domain: math, arm: "${{ params.pilot_arms }}", seed: 0}
      - {backbone: llama3b, domain: math, arm: "${{ [params.pilot_llama_arm] | select }}", seed: 0}
    id: pilot_${{ backbone }}-${{ domain }}-${{ arm }}-${{ seed }}
    args: {rounds: 10, eval-prompts: 32, no-test: true}
    needs: retest
    after: null
    wait_for: ${{ arm_inputs }}
    allow_failure: true
    priority: 9.5
    estimate: ${{ size.pilot }}
  pilot_v2_check: &check
    if: >-
      waves and (qwen_first or not params.llama_after_domains
                 or fail('llama3b must wait for the qwen1.5b waves on llama_after_domains, and there is none: '
                         ~ 'add one, or set llama_after_domains to []'))
    run: python -m tdprm.report.pilot_v2
    args: {runs: &pilots "${{ needs.pilot.jobs | map(attribute='id') | map('replace', 'pilot_', '', 1) }}"}
    needs: {job: pilot, optional: true}
    outputs: {path: $TDPRM_HOME/report/pilot_v2.PASS, optional: true}
    priority: 9.6
    estimate: 0.05
  pilot_v2_qwen_check:
    <<: *check
    args: {runs: *pilots, name: pilot_v2_qwen}
    needs: {job: pilot, where: {backbone: qwen1.5b}, optional: true}
    outputs: {path: $TDPRM_HOME/report/pilot_v2_qwen.PASS, optional: true}
  release_llama_v1:
    if: waves and params.release
    run: echo releasing ${{ params.release }}
    needs: pilot_v2_check
    releases: ${{ params.release }}
    priority: 9.7
    estimate: 0.01
  train_v2:
    <<: *training
    matrix:
      wave: ${{ range(len(ranked)) }}
      backbone: ${{ ranked[wave].backbone }}
      domain: ${{ ranked[wave].domain }}
      arm: ${{ ranked[wave].arms }}
      seed: 1
    needs: retest
    wait_for:
      - ${{ arm_inputs }}
      - $TDPRM_HOME/report/${{ 'pilot_v2_qwen' if backbone == 'qwen1.5b' else 'pilot_v2' }}.PASS
    priority: ${{ 21 + wave + 0.01 * index.arm }}

# The second generation's names.
let:
  waves: ${{ params.waves if not vars.smoke else [] }}
  qwen_waves: ${{ waves | selectattr('backbone', '==', 'qwen1.5b') | list }}
  ranked: ${{ qwen_waves + waves | rejectattr('backbone', '==', 'qwen1.5b') | list }}
  arm_inputs: ${{ [prompts, spectral if arm.startswith('s_'), [jev_states, jev_calib] if arm.startswith('j_')] }}
  qwen_first: ${{ qwen_waves | selectattr('domain', 'in', params.llama_after_domains) | selectattr('arms') | list }}
  qwen_runs: {job: train_v2, join: [], where: {backbone: qwen1.5b, domain: "${{ params.llama_after_domains }}"}}

variants:
  smoke:
    description: One small cell of the campaign, in a TDPRM_HOME of its own
    env: {TDPRM_HOME: $TDPRM_HOME/smoke}
    vars: {smoke: true, backbones: [qwen1.5b], domains: [math], seed: 0,
           arms: [grpo, s_gae, j_gae, prm800k, versaprm]}
    jobs:
      sample: {args: {max-prompts: 256}}
      fit_spectral: {args: {max-rollouts: 1000}}
      openjev_states: {args: {rounds: 2, proposals: 1, round-size: 200, per-backbone: 300}}
      openjev_label: {args: {n-ref: 40}}
      jevk5_calib: {args: {n-ref: 40, n-warm: 200}}
      train: {first_look: null}
