# @package _global_
defaults:
  - /pairs_dataset_schema
  - override /eval: none # the pairs bring no reward to evaluate with

max_new_tokens: 1024
