# What scale=small puts in place of a sweep's choices. The small model brings the small setting.
model:
  gemma2_2b: smollm2_135m
  gemma2_9b: smollm2_135m
  llama3_8b: smollm2_135m
  mistral_7b: smollm2_135m
external:
  qwen2p5_72b: smollm2_360m
  athene_70b: smollm2_1p7b
  llama3p3_70b: smollm2_360m
dataset:
  ultrafeedback: checks
  infinity_preference: checks
  helpsteer2: checks
reward:
  armorm: checks
  skywork: checks
eval:
  paper: heldout
  alpaca_eval: heldout
  arena_hard: heldout
setting:
  paper: demo
