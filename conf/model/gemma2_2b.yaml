# @package _global_
# Its template forbids a system turn, so a system prompt opens the first user turn. Its soft caps
# (50 on attention, 30 on logits) and its window of 4,096 are read from its config.
defaults:
  - override /setting: paper

model:
  name: google/gemma-2-2b-it
  recipe: gemma2_2b
  stop_tokens: ["<eos>", "<end_of_turn>"]
  alpaca_eval_temp: 0.5  # SimPO's for the 9B model
