# @package _global_
defaults:
  - /hub_dataset_schema

max_new_tokens: 1024
