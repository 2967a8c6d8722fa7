# @package _global_
defaults:
  - /checks_dataset_schema

dataset:
  limit: 128
max_new_tokens: 48
