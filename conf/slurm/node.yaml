# @package _global_
# Each job on a whole node with eight GPUs.
defaults:
  - cpu

hydra:
  launcher:
    gpus_per_node: 8
    cpus_per_task: null
    mem_gb: null
    additional_parameters: {exclusive: true, mem: 0}  # all of its cores and memory
