# @package _global_
# Each job on two such nodes, which share its training.
defaults:
  - node
  - override /runtime: nodes

hydra:
  launcher:
    nodes: 2
    setup:
      - export MASTER_ADDR=$(scontrol show hostnames | head -n 1)
      - export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
      - export SLURM_KILL_BAD_EXIT=1  # or the others would wait for a node that was killed
