# @package _global_
# Each job on two cores of one node. The other presets build on this one.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN  # or a single job would run on the login node
  launcher:
    cpus_per_task: 2
    mem_gb: 12
    tasks_per_node: 1  # inco starts its own ranks
    timeout_min: 720
    max_num_timeout: 20
    stderr_to_stdout: true
