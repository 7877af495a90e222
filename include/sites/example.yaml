# A made-up cluster. Copy this file, and choose the copy with --site NAME.
description: Slurm, with eight GPUs and InfiniBand on each node
backend: slurm
slurm:
  partition: gpu
  account: my-lab
  time_factor: 1.5
env:
  HF_HOME: /scratch/$USER/huggingface
multi_node_env:
  NCCL_SOCKET_IFNAME: ib0
  NCCL_DEBUG: WARN
