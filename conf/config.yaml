# The groups come after this file, so each can bring its own values for top-level keys. A group can
# choose for those above it: a model of the paper brings its setting, which brings the dataset.
defaults:
  - job_schema
  - _self_
  - runtime: auto
  - external: smollm2_360m
  - reward: checks
  - strategy: continuation
  - objective: dpo
  - judge: none
  - eval: heldout
  - dataset: checks
  - setting: demo
  - model: smollm2_135m
  - row: null  # of the sweep that `sweep=` names
  - slurm: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

prefix: ${recipe:prefix}
top_p: 0.95
n_samples: 5
weigh_prompts: 1000
seed: 0
dtype: auto
until: eval
store: outputs/store

wandb:
  mode: ${oc.env:WANDB_MODE,offline}
  project: ${oc.env:WANDB_PROJECT,inco}

hydra:
  job:
    name: inco
  callbacks:
    sweep: {_target_: inco.sweep.launching.Start}
  # With microseconds, so that jobs started together do not share a folder.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  help:
    template: |
      inco samples, scores, trains and evaluates: inco KEY=VALUE ...
      With -m, comma-separated values make a sweep: inco -m prefix=2,4,8 temp=0.5,0.6
      The paper's tables and figures are sweeps too: inco -m sweep=table4 scale=small

      == Groups (GROUP=NAME) ==
      $APP_CONFIG_GROUPS

      == Keys and their defaults ==
      $CONFIG
