defaults:
  - /classifier_reward_schema

name: Skywork/Skywork-Reward-V2-Llama-3.1-8B
dtype: bfloat16
# As its makers advise.
system_turn: false
max_length: 16384
