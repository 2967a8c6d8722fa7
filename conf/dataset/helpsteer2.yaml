# @package _global_
defaults:
  - /hub_dataset_schema

dataset:
  name: nvidia/HelpSteer2
  prompts: 10162 # two rows each
  turn_markers: true
max_new_tokens: 4096
