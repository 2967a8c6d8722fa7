# @package _global_
defaults:
  - /checks_dataset_schema

dataset:
  limit: 96
max_new_tokens: 48
