# @package _global_
defaults:
  - /file_dataset_schema

max_new_tokens: 1024
