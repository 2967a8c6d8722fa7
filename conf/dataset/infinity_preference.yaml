# @package _global_
defaults:
  - /hub_dataset_schema

# English and Chinese; for research use only.
dataset:
  name: BAAI/Infinity-Preference
  prompts: 59338
max_new_tokens: 4096
