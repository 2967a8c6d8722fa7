# @package _global_
# Mistral-Base of Section 3.2, prompted as SimPO prompts it. Its window is read from its config.
defaults:
  - override /setting: paper

model:
  name: HuggingFaceH4/mistral-7b-sft-beta
  recipe: mistral_7b
  stop_tokens: ["</s>"]
  bos: true
  empty_system: true
  alpaca_eval_temp: 0.7  # SimPO's, as is the length
  alpaca_eval_tokens: 2048
