# @package _global_
# Section 4.1 and Appendix A. The rate, beta and the prefix are in recipes.yaml.
defaults:
  - override /external: qwen2p5_72b
  - override /dataset: ultrafeedback
  - override /reward: armorm
  - override /eval: paper

setting: paper
dtype: bfloat16
max_new_tokens: 4096
auto:
  prompts: 500
train:
  epochs: 1
  batch_size: 128
