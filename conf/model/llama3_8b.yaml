# @package _global_
# Its template writes BOS, and takes a system turn.
defaults:
  - override /setting: paper

model:
  name: meta-llama/Meta-Llama-3-8B-Instruct
  recipe: llama3_8b
  stop_tokens: ["<|end_of_text|>", "<|eot_id|>"]
  alpaca_eval_temp: 0.9  # SimPO's
