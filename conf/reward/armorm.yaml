defaults:
  - /armorm_reward_schema

name: RLHFlow/ArmoRM-Llama3-8B-v0.1
dtype: bfloat16
